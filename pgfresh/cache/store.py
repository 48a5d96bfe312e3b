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


class Store(Generic[K, V]):
    """Holds entries and counts their use, for any thread. Whether one is outdated is not its business."""

    def __init__(self, *, max_entries: int, ttl: float, clock: Clock = system_clock) -> None:
        if not isinstance(max_entries, int) or max_entries < 1:
            raise InputError(f"max_entries must be a whole number of at least 1, not {max_entries!r}.")
        if not isinstance(ttl, int | float) or not ttl > 0:
            raise InputError(f"The TTL must be a positive number of seconds, not {ttl!r}.")
        self.max_entries = max_entries
        self.ttl = ttl
        self.clock = clock
        self.clears = 0
        self._entries: dict[K, Entry[V]] = {}
        # A hit has no time for a lock or a method call, so it uses these two directly. It marks its entry
        # with the next tick, which both counts the hit and records the order of use.
        self.glance: Callable[[Any], Entry[V] | None] = self._entries.get
        self.tick = itertools.count().__next__
        self._ticks_without_a_hit = 0
        self._by_use: list[tuple[int, K]] = []  # a heap, which learns of hits only when it evicts
        self._lock = threading.RLock()  # dropping an entry may run a finaliser that uses the cache
        self._misses = self._evictions = 0
        self._bypasses: Counter[str] = Counter()
        fork.register(self._after_fork)

    def _after_fork(self) -> None:
        self._lock = threading.RLock()

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __len__(self) -> int:
        return len(self._entries)

    def snapshot(self) -> dict[K, Entry[V]]:
        with self._lock:
            return self._entries.copy()

    def find(self, key: Any) -> Entry[V] | None:
        """The unexpired entry, without counting it as used."""
        with self._lock:
            entry = self._entries.get(key)
            if entry is not None and self.clock() >= entry.expires:
                del self._entries[key]
                return None
            return entry

    def put(self, key: K, entry: Entry[V], *, clears: int | None = None) -> None:
        """With `clears`, as read before the value was loaded, a `clear` since then drops the entry."""
        with self._lock:
            if clears not in (None, self.clears):
                return
            entry.used = self._tick_without_a_hit()
            self._entries[key] = entry
            heapq.heappush(self._by_use, (entry.used, key))
            while len(self._entries) > self.max_entries:
                self._evict_if_oldest(*heapq.heappop(self._by_use))
            if len(self._by_use) > 2 * len(self._entries):  # mostly replaced and expired entries
                self._by_use = sorted((kept.used, key) for key, kept in self._entries.items())

    def clear(self) -> None:
        with self._lock:
            self.clears += 1
            self._entries.clear()
            self._by_use.clear()

    def count_hit(self, entry: Entry[V]) -> None:
        entry.used = self.tick()

    def count_miss(self, *, bypassed: str | None = None) -> None:
        with self._lock:
            self._misses += 1
            if bypassed:
                self._bypasses[bypassed] += 1

    def stats(self) -> Stats:
        with self._lock:
            return Stats(
                hits=self._tick_without_a_hit() - self._ticks_without_a_hit + 1,
                misses=self._misses,
                evictions=self._evictions,
                bypasses=self._bypasses.total(),
                size=len(self._entries),
                max_entries=self.max_entries,
            )

    def bypasses(self) -> dict[str, int]:
        """The count for each reason."""
        with self._lock:
            return dict(self._bypasses)

    def _tick_without_a_hit(self) -> int:
        self._ticks_without_a_hit += 1
        return self.tick()

    def _evict_if_oldest(self, used: int, key: K) -> None:
        entry = self._entries.get(key)
        if entry is None:
            return
        if entry.used == used:
            del self._entries[key]
            self._evictions += 1
        else:
            heapq.heappush(self._by_use, (entry.used, key))
