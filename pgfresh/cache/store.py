"""A bounded store that forgets the least recently used entry, and any that is too old."""

import heapq
import itertools
import threading
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypedDict, TypeVar

from db_triggers import fork
from db_triggers.errors import InputError
from db_triggers.state.freshness import Clock, system_clock
from pgfresh.cache.stamp import UNSTAMPED, Stamp

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Stats(TypedDict):
    hits: int
    misses: int
    evictions: int
    bypasses: int
    """The misses at which the cache could not be used at all, such as while the listener was down."""
    size: int
    max_entries: int


class Entry(Generic[V]):
    __slots__ = ("copy", "expires", "stamp", "used", "value")

    def __init__(
        self, value: V, expires: float, stamp: Stamp = UNSTAMPED, copy: Callable[[V], V] | None = None
    ) -> None:
        self.value = value
        self.expires = expires
        self.stamp = stamp
        self.copy = copy
        self.used = 0

    def read(self) -> V:
        return self.value if self.copy is None else self.copy(self.value)


class TtlCache(Generic[K, V]):
    """A thread-safe LRU cache. An entry expires `ttl_seconds` after it was set, however often it is read.

    `evictions` counts the entries pushed out by `max_entries`, not those that expired.
    """

    misses: int
    evictions: int

    def __init__(self, *, max_entries: int, ttl_seconds: float, clock: Clock = system_clock) -> None:
        if not isinstance(max_entries, int) or max_entries < 1:
            raise InputError(f"max_entries must be a whole number of at least 1, not {max_entries!r}.")
        if not isinstance(ttl_seconds, int | float) or not ttl_seconds > 0:
            raise InputError(f"The TTL must be a positive number of seconds, not {ttl_seconds!r}.")
        self.misses = self.evictions = 0
        # The rest of this package reads these directly: a hit has no time for further calls.
        self._max_entries = max_entries
        self._ttl = ttl_seconds
        self._clock = clock
        self._entries: dict[K, Entry[V]] = {}
        # A hit takes no lock. It only draws the next tick, atomically, and marks its entry with it.
        # That both counts the hit and keeps the order of use, which the heap learns when it evicts.
        self._tick = itertools.count().__next__
        self._other_ticks = 0
        self._by_use: list[tuple[int, K]] = []
        self._lock = threading.RLock()  # dropping an entry may run a finaliser that uses the cache
        self._bypasses: Counter[str] = Counter()
        self._clears = 0
        fork.register(self)

    def _after_fork(self) -> None:
        self._lock = threading.RLock()

    @property
    def hits(self) -> int:
        with self._lock:
            return self._other_tick() - self._other_ticks + 1

    def get(self, key: K) -> V | None:
        entry = self._find(key)
        if entry is None:
            self._miss()
            return None
        self._hit(entry)
        return entry.read()

    def set(self, key: K, value: V) -> None:
        self._put(key, Entry(value, self._clock() + self._ttl))

    def clear(self) -> None:
        with self._lock:
            self._clears += 1
            self._entries.clear()
            self._by_use.clear()

    def stats(self) -> Stats:
        with self._lock:
            return Stats(
                hits=self.hits,
                misses=self.misses,
                evictions=self.evictions,
                bypasses=self._bypasses.total(),
                size=len(self._entries),
                max_entries=self._max_entries,
            )

    def _find(self, key: Any) -> Entry[V] | None:
        """The unexpired entry, without counting it as used."""
        with self._lock:
            entry = self._entries.get(key)
            if entry is not None and self._clock() >= entry.expires:
                del self._entries[key]
                return None
            return entry

    def _hit(self, entry: Entry[V]) -> None:
        entry.used = self._tick()

    def _other_tick(self) -> int:
        self._other_ticks += 1
        return self._tick()

    def _miss(self, *, bypassed: str | None = None) -> None:
        with self._lock:
            self.misses += 1
            if bypassed:
                self._bypasses[bypassed] += 1

    def _put(self, key: K, entry: Entry[V]) -> None:
        with self._lock:
            entry.used = self._other_tick()
            self._entries[key] = entry
            heapq.heappush(self._by_use, (entry.used, key))
            while len(self._entries) > self._max_entries:
                self._evict_if_oldest(*heapq.heappop(self._by_use))
            if len(self._by_use) > 2 * len(self._entries):  # mostly replaced and expired entries
                self._by_use = sorted((kept.used, key) for key, kept in self._entries.items())

    def _evict_if_oldest(self, used: int, key: K) -> None:
        entry = self._entries.get(key)
        if entry is None:
            return
        if entry.used == used:
            del self._entries[key]
            self.evictions += 1
        else:
            heapq.heappush(self._by_use, (entry.used, key))
