"""From files and folders to documents, one at a time."""

from retrieval.ingest.readers.entry import Entry, ReadOptions
from retrieval.ingest.readers.walk import SUFFIXES, read, total_bytes

__all__ = ["SUFFIXES", "Entry", "ReadOptions", "read", "total_bytes"]
