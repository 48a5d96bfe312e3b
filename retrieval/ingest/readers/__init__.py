"""From files and folders to documents, one at a time."""

from retrieval.ingest.readers.files import FileReader
from retrieval.ingest.readers.formats import SUFFIXES
from retrieval.ingest.readers.unparsed import Found, Note, Omission, ReadOptions, Skipped, UnparsedDocument
from retrieval.ingest.readers.walk import total_bytes

__all__ = [
    "SUFFIXES",
    "FileReader",
    "Found",
    "Note",
    "Omission",
    "ReadOptions",
    "Skipped",
    "UnparsedDocument",
    "total_bytes",
]
