"""A query over the catalogs that the listener repeats."""

from collections.abc import Iterable

from db_triggers.freshness.tables import TableState


class Witness:
    """The latest answer to a query over the catalogs, which the listener repeats with its heartbeats."""

    def __init__(self, sql: str) -> None:
        self.sql = sql
        self.value: str | None = None  # also after an error, and while disconnected
        self.outdates = False  # whether a new answer outdates everything
        self.exact = False  # whether every catch-up repeats it, not only the regular heartbeats

    def hear(self, answer: str | None) -> Iterable[TableState]:
        """Takes an answer. A subclass may return what that outdates, and change `sql` for the next time."""
        self.value = answer
        return ()
