"""Notices a cache that is asked the same things again and again with no hit, and says why, once. No I/O."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from db_triggers import fork
from db_triggers.freshness.generations import Freshness, TableState
from db_triggers.listener.pacing import CLOSED
from db_triggers.listener.thread import TURNED_OFF
from pgfresh.core import hit, refusals
from pgfresh.core.loads import Load
from pgfresh.core.refusals import Refusal
from pgfresh.core.store import Store

# It warns once one read has been repeated this often, or all of them together, with no hit in between.
REPEATS_OF_ONE, REPEATS_OF_ALL = 100, 500
# A repeat in another request or transaction counts as this many. One that writes may well have no hits.
NEW_OCCASION = 5
MAX_REMEMBERED = 2000

_HELP = "See docs/how-to/cache/why-not-cached.md."
_CLOSED = Refusal("its listener is closed", "Call listener.start().")
_GOES_ROUND = Refusal(
    "it, or a call inside it, always bypasses the cache",
    "Look for a bypass= that is true, uncached(), an argument with no key, or a database that is left out.",
)
_SPOILED = Refusal(
    "it caught an error from the database or from a cached call, or read something that pgfresh cannot follow"
)
_NOT_KEPT = Refusal("its results are too large to keep, or incomplete", "Read fewer rows at a time.")
_OTHER_STATE = Refusal(
    "its key differs each time, as its session has other settings or loaders, or holds other objects, "
    "or it can read a context variable or a thread-local that changes",
    "Keep request ids out of the session's settings, and register loaders as a connection opens. "
    "Give a function vary= to say which variables matter to it.",
)
_ASSUMED = Refusal(
    "its results keep being invalidated by schema changes or by the listener reconnecting",
    "Run: pgfresh watch",
)
_EXPIRED = Refusal("each result expires before it is asked for again", "Raise ttl.")
_EVICTED = Refusal("each result is evicted before it is asked for again", "Raise max_entries or max_bytes.")
_FAR = Refusal(
    "catching up with the database takes longer than the read itself",
    "Give the listener as short a route to the database as the application has.",
)
_DROPPED = Refusal("each result is dropped by clear() or forget() before it is asked for again")


class _Last(NamedTuple):
    """The latest miss of one read."""

    repeats: int
    occasion: int
    key: int
    generation: int
    expires: float
    evictions: int


class Drought:
    """One cache's misses since its last hit. Threads share it with no lock, as a lost count does no harm."""

    def __init__(self, name: str, store: Store[Any, Any], freshness: Freshness) -> None:
        self._name = name
        self._store = store
        self._freshness = freshness
        self._hits = 0
        self._reads: dict[int, _Last] = {}
        self._causes = Counter[Refusal]()
        self._has_warned = False

    def note_load(self, subject: Hashable, key: Hashable, load: Load, named: Iterable[TableState]) -> None:
        """`subject` is what the caller asked for. `key` adds the state of its sessions."""
        if self._is_over() or self._is_turned_off():
            return
        refusal = load.refusal
        if refusal is refusals.REQUESTED and load.naming:
            refusal = _GOES_ROUND  # as with a bypass= that is true in every request
        cause = refusal and self._unless_known(refusal, [*named, *load.tables])
        if refusal and cause is None:
            return
        if last := self._reads.get(hash(subject)):
            cause = cause or self._cause_of_miss(load, hash(key), last)
        self._count(subject, cause, 0, hash(key), load.expires)

    def note_refusal(
        self, subject: Hashable, refusal: Refusal, transaction: int, tables: Collection[TableState] = ()
    ) -> None:
        """For a statement that runs uncached. With no `subject`, it counts only towards the total."""
        if self._is_over() or self._is_turned_off():
            return
        if cause := self._unless_known(refusal, tables):
            self._count(subject, cause, transaction)

    def _is_turned_off(self) -> bool:
        return hit.current().uncached or self._freshness.paused or self._freshness.outage == TURNED_OFF

    def _is_over(self) -> bool:
        if not self._has_warned and (hits := self._store.hits) != self._hits:
            self._hits, self._reads, self._causes = hits, {}, Counter()
            return True
        return self._has_warned

    def _unless_known(self, refusal: Refusal, tables: Collection[TableState]) -> Refusal | None:
        """`None` if someone asked for it, or the listener has warned of it."""
        if refusal in (refusals.REQUESTED, refusals.PAUSED) or any(table.has_warning for table in tables):
            return None
        if refusal.label == "listener":
            if outage := self._freshness.outage:
                return _CLOSED if outage == CLOSED and not fork.is_unsafe_to_start_threads() else None
            return Refusal(
                f"the database does not answer heartbeats within {self._freshness.max_staleness:g} s",
                "Raise max_staleness, or look for code that keeps the listener's thread from running.",
            )
        if refusal is refusals.UNHEARD and (problems := [table.problem for table in tables if table.problem]):
            return replace(refusal, remedy=problems[0])
        return refusal

    def _cause_of_miss(self, load: Load, key: int, last: _Last) -> Refusal:
        if load.spoiled or not load.keep:
            return _SPOILED if load.spoiled else _NOT_KEPT
        if key != last.key:
            return _OTHER_STATE
        own = [each for each in list(load.dependencies) if each.feed.freshness is self._freshness]
        if written := [each.table.full_name for each in own if each.written_since(last.generation)]:
            return Refusal(
                f"{written[0]} is written between any two reads",
                "If the writes concern other rows, give its watch a scope. If not, leave this uncached.",
            )
        if load.outdated() or not all(each.unchanged_since(last.generation) for each in own):
            return _ASSUMED
        if self._freshness.clock() >= last.expires:
            return _EXPIRED
        if self._store.evictions != last.evictions:
            return _EVICTED
        return _FAR if self._freshness.distance.is_far else _DROPPED

    def _count(
        self, subject: Hashable, cause: Refusal | None, transaction: int, key: int = 0, expires: float = 0
    ) -> None:
        unit, last = hit.current().open_unit(), self._reads.get(hash(subject))
        occasion, repeats = unit.began if unit else transaction, 0
        if last and cause:
            if subject is not None:
                repeats = last.repeats + (1 if occasion and occasion == last.occasion else NEW_OCCASION)
            self._causes[cause] += 1
        if last or len(self._reads) < MAX_REMEMBERED:
            generation, evictions = self._freshness.generation, self._store.evictions
            self._reads[hash(subject)] = _Last(repeats, occasion, key, generation, expires, evictions)
        if (causes := self._causes.copy()) and (
            repeats >= REPEATS_OF_ONE or causes.total() >= REPEATS_OF_ALL
        ):
            self._warn(causes.most_common(1)[0][0])

    def _warn(self, cause: Refusal) -> None:
        self._has_warned = True
        if not refusals.has_warned_of(self._name):
            reason = cause.reason.removesuffix(".")
            refusals.warn_once(f"No hits for {self._name} over many calls: {reason}. {cause.remedy or _HELP}")
