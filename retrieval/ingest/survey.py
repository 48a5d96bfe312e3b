"""Decides whether a source was read well enough that what it lacks may be pruned."""

from collections.abc import Iterable, Sequence

from retrieval.ingest.document import Problem
from retrieval.ingest.readers import SUFFIXES, Found, Skipped, UnparsedDocument
from retrieval.ingest.readers.formats import INSTALL_EXTRA, RECORD_READERS


class Survey:
    """What one run came across in one source."""

    def __init__(self) -> None:
        self.has_documents = False
        self._has_records = False
        self._damaged_file: str | None = None
        self._unread_workbook: str | None = None

    def add(self, batch: Iterable[Found]) -> None:
        for item in batch:
            match item:
                case UnparsedDocument():
                    self.has_documents = True
                    self._has_records |= item.file.lower().endswith(tuple(RECORD_READERS))
                case Problem() if not item.key:
                    self._damaged_file = self._damaged_file or item.file
                case Skipped(suffix=".xlsx"):
                    self._unread_workbook = item.key

    def doubt(self, gone: Sequence[str], *, allow_empty: bool) -> str | None:
        """Why the keys in `gone` may still be in the source, with the remedy."""
        if self._damaged_file:
            return f"they may be in {self._damaged_file}. Mend that first."
        # Beside a CSV, a workbook is most likely its original, and must not stop the CSV from being pruned.
        lacks_records = not self._has_records and any(not k.lower().endswith(tuple(SUFFIXES)) for k in gone)
        if self._unread_workbook and lacks_records:
            return f"they may be in {self._unread_workbook}. To read it, run: {INSTALL_EXTRA}"
        if not self.has_documents and not allow_empty:
            return "it looks empty. If it is meant to be, add --allow-empty."
        return None
