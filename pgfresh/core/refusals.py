"""Why something runs uncached, and the warning that tells the application's developers."""

import logging
from dataclasses import dataclass

from db_triggers.freshness.generations import Freshness

logger = logging.getLogger("pgfresh")

_warned: set[str] = set()


@dataclass(frozen=True)
class Refusal:
    reason: str
    """A clause such as "it reads the clock". It holds no value from a statement."""
    remedy: str | None = None
    label: str = "statement"
    """The reason as the metrics name it."""
    passing: bool = False
    """It goes away by itself, or is reported elsewhere, so it is not worth a warning."""

    def warn(self, name: str) -> None:
        if not self.passing:
            warn_once(f"Not caching {name}: {self.reason}. {self.remedy or ''}".rstrip())


class RefusedError(Exception):
    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.reason)
        self.refusal = refusal


def warn_once(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        logger.warning("%s", message)


def has_warned_of(name: str) -> bool:
    return any(message.startswith(f"Not caching {name}:") for message in _warned.copy())


def without_lease(freshness: Freshness) -> Refusal:
    return PAUSED if freshness.paused and not freshness.outage else LISTENER_DOWN


REQUESTED = Refusal("it ran inside pgfresh.uncached()", label="requested", passing=True)
LISTENER_DOWN = Refusal(
    "the listener may not have heard every change", "listener.status() says why.", "listener", passing=True
)
PAUSED = Refusal("the cache is paused", "Run: pgfresh resume", "paused", passing=True)
UNREPEATED = Refusal("this process has not yet repeated a call", label="listener", passing=True)
UNHEARD = Refusal(
    "it reads a table whose watch is missing, broken or not yet checked", label="triggers", passing=True
)
WRITTEN = Refusal(
    "its transaction has written", "Read before writing, or after the commit.", "transaction", passing=True
)
FIXED_SNAPSHOT = Refusal(
    "its transaction is REPEATABLE READ or SERIALIZABLE",
    "Use READ COMMITTED where it is enough.",
    "transaction",
    passing=True,
)
UNUSABLE = Refusal(
    "its connection is closed, busy or in a failed transaction", label="transaction", passing=True
)
NO_POSITION = Refusal(
    "it runs on a standby that does not tell how far it has replayed",
    "Its role must be able to call pg_last_wal_replay_lsn() and the pg_control_*() functions.",
    "transaction",
)
OTHER_PRIMARY = Refusal(
    "it runs on a standby of another server, database or timeline than the listener's",
    "Give it the listener of its primary. In Django, name that alias in PGFRESH['REPLICAS'].",
    "transaction",
)
LAGGING = Refusal(
    "it read from a standby that is not known to have replayed the latest change",
    "Its results are stored again once the standby has caught up.",
)
OTHER_SERVER = Refusal(
    "it runs on another server or database than the listener's",
    "Give the listener the URL of this database's primary.",
    "transaction",
)
LOAD_BALANCED = Refusal(
    "it runs through Pgpool-II, which may send any read to a standby that lags",
    "Connect to the primary itself, or through a pooler that does not balance reads.",
    "transaction",
)
