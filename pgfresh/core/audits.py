"""Counts the hits that were checked against the database, and what shadow mode would have saved."""

import logging
import random
from contextvars import ContextVar
from typing import Any, TypedDict
from weakref import WeakKeyDictionary, WeakSet

from db_triggers.errors import InputError
from db_triggers.freshness.waiting import Feed
from pgfresh.core.loads import Load
from pgfresh.core.store import Store

logger = logging.getLogger("pgfresh.shadow")

# Shadow mode logs its totals after this many seconds, and then at intervals that double up to the second.
FIRST_SUMMARY, LONGEST_SILENCE = 10.0, 600.0

# The query caches that keep the functions and pages of each listener in shadow mode with them.
_shadowing = WeakKeyDictionary[Feed, WeakSet["Auditor"]]()
# The moment that was due for this caller after its last would-be hit, and the one that was before it.
_excused: ContextVar[tuple[float, float]] = ContextVar("pgfresh_excused", default=(0, 0))


class AuditStats(TypedDict):
    hit_rate: float
    """The share of all calls that were hits, or in shadow mode would have been."""
    audited: int
    """The hits that were checked against the database."""
    mismatches: int
    """Those of them that turned out to be wrong."""
    unjudged: int
    """Further hits that were checked, but for which another result would have proved nothing."""
    would_save: float
    """In shadow mode, the seconds that serving the hits would have saved."""


class Auditor:
    """That of one cache. In shadow mode every hit is checked, and the caller gets the database's answer."""

    def __init__(self, name: str, store: Store[Any, Any], *, share: float = 0, shadow: bool = False) -> None:
        if not isinstance(share, int | float) or not 0 <= share <= 1:
            raise InputError(f"audit is the share of hits to check, from 0 to 1, not {share!r}.")
        if not isinstance(shadow, bool):
            raise InputError(f"shadow must be True or False, not {shadow!r}.")
        self._name = name
        self._store = store
        self.shadow = shadow
        self.share = 1 if shadow else share
        self._audited = self._mismatches = self._unjudged = 0
        self._would_save = 0.0
        self._silence, self._summed_up_at = FIRST_SUMMARY, store.clock()

    def is_due(self) -> bool:
        return random.random() < self.share

    def count(self, *, is_wrong: bool | None) -> None:
        """`None` is for a hit that could not be judged."""
        self._audited += is_wrong is not None
        self._mismatches += is_wrong is True
        self._unjudged += is_wrong is None

    def count_saving(self, outer: Load | None, *, ran: float, looked_up: float) -> None:
        """Takes the seconds that a would-be hit took to run after all, and those in which it was found."""
        if outer and (audits := [load for load in outer.lineage() if load.is_audit]):
            # Nobody would have asked for it, and the function that did counts the whole of its own time.
            audits[-1].overhead += looked_up
        else:
            self._would_save += ran - looked_up
        if (now := self._store.clock()) >= self._summed_up_at + self._silence:
            self._silence, self._summed_up_at = min(2 * self._silence, LONGEST_SILENCE), now
            logger.warning("%s", self._summary())

    def stats(self) -> AuditStats:
        hits = self._store.hits
        return AuditStats(
            hit_rate=hits / max(1, hits + self._store.misses),
            audited=self._audited,
            mismatches=self._mismatches,
            unjudged=self._unjudged,
            would_save=self._would_save,
        )

    def stats_with(self, other: "Auditor") -> AuditStats:
        """The hit rate stays this one's own."""
        stats, more = self.stats(), other.stats()
        stats["audited"] += more["audited"]
        stats["mismatches"] += more["mismatches"]
        stats["unjudged"] += more["unjudged"]
        stats["would_save"] += more["would_save"]
        return stats

    def _summary(self) -> str:
        stats, calls = self.stats(), self._store.hits + self._store.misses
        return (
            f"Shadow mode: {stats['hit_rate']:.0%} of {calls:,} {self._name} in this process would have hit, "
            f"saving {stats['would_save']:,.1f} s. Wrong: {stats['mismatches']:,} of {stats['audited']:,} "
            f"checked. Not judged: {stats['unjudged']:,}."
        )

    def extend_to(self, feed: Feed) -> None:
        """If this is in shadow mode, so are the listener's functions and pages, until `withdraw_from`."""
        if self.shadow:
            _shadowing.setdefault(feed, WeakSet()).add(self)
            feed.freshness.changed(None)  # what they have stored so far would be served

    def withdraw_from(self, feed: Feed) -> None:
        if self in _shadowing.get(feed, ()):
            _shadowing[feed].discard(self)
            feed.freshness.changed(None)


def excuse_reply(*, before: float, after: float) -> None:
    """Running a would-be hit brings a reply from the database, which moves the moment that is due."""
    _excused.set((after, before))


def due_if_served(due: float) -> float:
    """The moment that would be due had the hits been served. It is only for a hit that will not be.

    Otherwise each would wait for a catch-up of its own, where real hits share one.
    """
    after, before = _excused.get()
    return before if due == after else due


def is_shadowed(feed: Feed) -> bool:
    return bool(_shadowing.get(feed))
