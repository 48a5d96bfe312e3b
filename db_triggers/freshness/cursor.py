"""How far the change log has been read.

The position is a snapshot, never a row number, since transactions commit in another order than they write.
"""

import json
from collections.abc import Iterable

from db_triggers.freshness.generations import Freshness
from db_triggers.threads import OsLock

# The log reports pruned rows under this relation.
_PRUNED = "0"
LOST = json.dumps({_PRUNED: ["*"]})


class LogCursor:
    """Several threads may read from the same position at once."""

    def __init__(self, freshness: Freshness) -> None:
        self.snapshot: str | None = None
        self._freshness = freshness
        self._lock = OsLock()
        self._in_doubt: set[int] = set()

    def doubt(self, prepared: Iterable[int]) -> None:
        """Takes the 32-bit ids of prepared transactions, which outlive a crash that their rows do not."""
        with self._lock:
            self._in_doubt.update(prepared)

    def advance(self, snapshot: str, changes: str | None) -> None:
        """Applies what the log's reader returned in `snapshot`, for a position that this cursor has had."""
        if snapshot == self.snapshot and changes is None:
            return
        with self._lock:
            if self.snapshot is not None and _progress(snapshot) <= _progress(self.snapshot):
                return
            for relation, scopes in json.loads(changes or "{}").items():
                if relation == _PRUNED:
                    self._freshness.log_lost()
                else:
                    self._freshness.logged(int(relation), scopes)
            if self._in_doubt and (ended := self._in_doubt - _running(snapshot)):
                self._freshness.log_lost()
                self._in_doubt -= ended
            self.snapshot = snapshot


def _running(snapshot: str) -> set[int]:
    return {int(xid) % 2**32 for xid in snapshot.split(":")[2].split(",") if xid}


def _progress(snapshot: str) -> tuple[int, int]:
    """Orders one server's snapshots: `xmax` only grows, and while it stands, transactions only end."""
    _, xmax, running = snapshot.split(":")
    return int(xmax), -len(running.split(",")) if running else 0
