"""What an ingest did."""

from collections import Counter
from dataclasses import dataclass, field

from retrieval.ingest.document import Problem


@dataclass(kw_only=True)
class IngestReport:
    """Counts of documents, except `embedded` and `summarized`, which count model calls' texts."""

    added: int = 0
    changed: int = 0
    unchanged: int = 0
    removed: int = 0
    failed: int = 0
    published: int = 0
    embedded: int = 0
    summarized: int = 0
    problems: list[Problem] = field(default_factory=list)
    """Input that was not stored. Each prints as one line with its file, line, cause and remedy."""
    partly_read: list[Problem] = field(default_factory=list)
    """What was left out of files that are stored, such as a PDF's scanned pages. Each prints as one line."""
    skipped: Counter[str] = field(default_factory=Counter)
    """By suffix, the files in a folder that no reader took."""
    errors: list[str] = field(default_factory=list)
    """Steps that were left undone, such as embedding when the model failed. Running again resumes them."""
    notes: list[str] = field(default_factory=list)
    """What was guessed or may surprise, such as the encoding that a file was read in."""
    summary_misses: Counter[str] = field(default_factory=Counter)
    """Why summaries had to be made."""
    plan: list[tuple[str, str]] = field(default_factory=list)
    """In a dry run: each action, with the key that it would apply to."""

    @property
    def ok(self) -> bool:
        return not self.failed and not self.errors
