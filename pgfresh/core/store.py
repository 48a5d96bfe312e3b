"""A bounded store that forgets the least recently used entry, and any that is too old."""

import heapq
import itertools
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Generic, TypedDict, TypeVar
from weakref import ref

from db_triggers import fork
from db_triggers.errors import InputError
from db_triggers.freshness.generations import Clock
from db_triggers.threads import OsLock, system_clock
from pgfresh.core.reports import Tally
from pgfresh.core.stamp import UNSTAMPED, Stamp
from pgfresh.core.traces import Read, Trace, has_changed

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_SWEEP_BATCH = 500


class Stats(TypedDict):
    hits: int
    misses: int
    evictions: int
    bypasses: int
    """The misses at which the cache could not be used at all, such as while the listener was down."""
    size: int
    max_entries: int


class SizedStats(Stats):
    bytes: int
    """An estimate of the memory that the entries and their keys hold."""
    max_bytes: int


class Entry(Generic[V]):
    __slots__ = ("_tally", "copy", "digest", "expires", "loaded", "size", "stamp", "trace", "used", "value")

    def __init__(
        self, value: V, expires: float, stamp: Stamp = UNSTAMPED, copy: Callable[[V], V] | None = None
    ) -> None:
        self.value = value
        self.expires = expires
        self.stamp = stamp
        self.copy = copy
        self.size = 0
        self.used = 0
        self.loaded = 0  # the moment at which its load ended, for the rule of units
        self.trace: Trace | None = None
        self.digest: bytes | None = None  # of a query's rows, once a trace has needed it
        self._tally: ref[Tally] | None = None

    @property
    def tally(self) -> Tally | None:
        """It is held weakly, since it has a statement's text, which the entry's size does not count."""
        return self._tally() if self._tally else None

    @tally.setter
    def tally(self, tally: Tally | None) -> None:
        self._tally = ref(tally) if tally else None

    def is_dead(self, read: Read | None = None) -> bool:
        """Whether it is outdated, with no trace that could yet show it to be right. If so, notes by what."""
        trace = self.trace if self.trace and self.trace.steps else None
        if is_dead := has_changed(trace.rest) if trace else self.stamp.outdated():
            self.blame(trace.rest if trace else read)
        return is_dead

    def blame(self, read: Read | None = None) -> None:
        """Notes, once, the tables whose writes ended it. `read` is the part that did, if that is known."""
        if (tally := self.tally) and tally.blame(self.stamp.read if read is None else read):
            self.tally = None

    def read(self) -> V:
        return self.value if self.copy is None else self.copy(self.value)


class Store(Generic[K, V]):
    """Holds entries and counts their use, for any thread. Whether one is outdated is not its business."""

    def __init__(
        self, *, max_entries: int, ttl: float, max_bytes: int = sys.maxsize, clock: Clock = system_clock
    ) -> None:
        """`max_bytes` bounds the sum of the entries' `size`, which is 0 unless whoever puts one sets it."""
        for name, bound in (("max_entries", max_entries), ("max_bytes", max_bytes)):
            if not isinstance(bound, int) or bound < 1:
                raise InputError(f"{name} must be a whole number of at least 1, not {bound!r}.")
        if not isinstance(ttl, int | float) or not ttl > 0:
            raise InputError(f"The TTL must be a positive number of seconds, not {ttl!r}.")
        self.max_entries = max_entries
        self.max_bytes = max_bytes
        self.ttl = ttl
        self.clock = clock
        self.clears = 0
        self.beside: list[Store[Any, Any]] = []
        """Other stores, whose bytes count towards the `max_bytes` of this one."""
        self._entries: dict[K, Entry[V]] = {}
        # A hit has no time for a lock or a method call, so it uses these two directly. It marks its entry
        # with the next tick, which both counts the hit and records the order of use.
        self.glance: Callable[[Any], Entry[V] | None] = self._entries.get
        self.ticks = itertools.count()
        self._ticks_without_a_hit = 0
        self._by_use: list[tuple[Any, K]] = []  # a heap, which learns of hits only when it evicts
        self._lock = OsLock()  # re-entrant, as dropping an entry may run a finaliser that uses the cache
        self.misses = self.evictions = self._bytes = 0
        self._bypasses: Counter[str] = Counter()
        fork.register(self._after_fork)

    def _after_fork(self) -> None:
        self._lock = OsLock()

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    @property
    def hits(self) -> int:
        return self.stats()["hits"]

    def get(self, key: K) -> V | None:
        """With `set`, makes this a plain cache, for values that do not depend on the database."""
        entry = self.find(key)
        if entry is None:
            self.count_miss()
            return None
        self.count_hit(entry)
        return entry.read()

    def set(self, key: K, value: V) -> None:
        self.put(key, Entry(value, self.clock() + self.ttl))

    def snapshot(self) -> dict[K, Entry[V]]:
        with self._lock:
            return self._entries.copy()

    def find(self, key: Any) -> Entry[V] | None:
        """The unexpired entry, without counting it as used."""
        with self._lock:
            entry = self._entries.get(key)
            if entry is not None and self.clock() >= entry.expires:
                self._remove(key)
                return None
            return entry

    def put(self, key: K, entry: Entry[V], *, clears: int | None = None) -> None:
        """With `clears`, as read before the value was loaded, a `clear` since then drops the entry."""
        with self._lock:
            if clears not in (None, self.clears):
                return
            if entry.size > self.max_bytes:  # it would push out every other entry, and then itself
                self._remove(key)
                return
            entry.used = self._tick_without_a_hit()
            replaced, self._entries[key] = self._entries.get(key), entry
            self._bytes += entry.size - (replaced.size if replaced else 0)
            self._enrol(key, entry, replaced)
            self.trim()

    @property
    def bytes(self) -> int:
        return self._bytes + sum(each.bytes for each in self.beside)

    def trim(self) -> None:
        with self._lock:
            while self._entries and (len(self._entries) > self.max_entries or self.bytes > self.max_bytes):
                self._evict_if_oldest(*heapq.heappop(self._by_use))
            self._compact()

    def sweep(self, is_dead: Callable[[Entry[V]], bool]) -> Iterator[None]:
        """Removes the entries that have expired or are dead, and yields after each batch of them."""
        entries = iter(self.snapshot().items())
        while batch := list(itertools.islice(entries, _SWEEP_BATCH)):
            now = self.clock()
            dead = [(key, entry) for key, entry in batch if now >= entry.expires or is_dead(entry)]
            with self._lock:
                for key, entry in dead:
                    if self._entries.get(key) is entry:
                        self._remove(key)
                self._compact()
            yield

    def clear(self) -> None:
        with self._lock:
            self.clears += 1
            # Kept until the books are straight, as dropping an entry may run a finaliser that uses the cache.
            dropped, self._by_use, self._bytes = (self.snapshot(), self._by_use), [], 0
            self._entries.clear()
            del dropped

    def count_hit(self, entry: Entry[V]) -> None:
        entry.used = next(self.ticks)

    def count_miss(self, *, bypassed: str | None = None) -> None:
        with self._lock:
            self.misses += 1
            if bypassed:
                self._bypasses[bypassed] += 1

    def stats(self) -> Stats:
        with self._lock:
            return Stats(
                hits=self._tick_without_a_hit() - self._ticks_without_a_hit + 1,
                misses=self.misses,
                evictions=self.evictions,
                bypasses=self._bypasses.total(),
                size=len(self._entries),
                max_entries=self.max_entries,
            )

    def sized_stats(self) -> SizedStats:
        with self._lock:
            return SizedStats(**self.stats(), bytes=self.bytes, max_bytes=self.max_bytes)

    def bypasses(self) -> dict[str, int]:
        """The count for each reason."""
        with self._lock:
            return dict(self._bypasses)

    def _tick_without_a_hit(self) -> int:
        self._ticks_without_a_hit += 1
        return next(self.ticks)

    def _remove(self, key: K) -> None:
        if entry := self._entries.pop(key, None):
            self._bytes -= entry.size

    def _compact(self) -> None:
        if len(self._by_use) > 2 * len(self._entries):  # mostly replaced and removed entries
            self._by_use = sorted((self._rank(kept), key) for key, kept in self._entries.items())

    def _enrol(self, key: K, entry: Entry[V], replaced: Entry[V] | None) -> None:
        """Makes a new entry one that can be evicted."""
        heapq.heappush(self._by_use, (self._rank(entry), key))

    def _rank(self, entry: Entry[V]) -> Any:
        """The lowest is evicted first. No two are equal, and an entry's never falls."""
        return entry.used

    def _evict(self, key: K) -> None:
        self._remove(key)
        self.evictions += 1

    def _evict_if_oldest(self, rank: object, key: K) -> None:
        entry = self._entries.get(key)
        if entry is None:
            return
        if self._rank(entry) == rank:
            self._evict(key)
        else:
            heapq.heappush(self._by_use, (self._rank(entry), key))
