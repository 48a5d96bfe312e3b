"""From files and folders to documents, one at a time."""

from retrieval.ingest.readers.unparsed import ReadOptions, UnparsedDocument
from retrieval.ingest.readers.walk import SUFFIXES, read, total_bytes

__all__ = ["SUFFIXES", "ReadOptions", "UnparsedDocument", "read", "total_bytes"]
