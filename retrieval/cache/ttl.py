"""A bounded store that forgets the least recently used entry, and any that is too old."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypedDict, TypeVar

from db_triggers import fork
from db_triggers.errors import InputError
from db_triggers.freshness import Clock, system_clock
from retrieval.cache.stamp import UNSTAMPED, Stamp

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
    __slots__ = ("copy", "expires", "stamp", "value")

    def __init__(
        self, value: V, expires: float, stamp: Stamp = UNSTAMPED, copy: Callable[[V], V] | None = None
    ) -> None:
        self.value = value
        self.expires = expires
        self.stamp = stamp
        self.copy = copy

    def read(self) -> V:
        return self.value if self.copy is None else self.copy(self.value)


class TtlCache(Generic[K, V]):
    """A thread-safe LRU cache. An entry expires `ttl_seconds` after it was set, however often it is read.

    `evictions` counts the entries pushed out by `max_entries`, not those that expired.
    """

    def __init__(self, *, max_entries: int, ttl_seconds: float, clock: Clock = system_clock) -> None:
        if not isinstance(max_entries, int) or max_entries < 1:
            raise InputError(f"max_entries must be a whole number of at least 1, not {max_entries!r}.")
        if not isinstance(ttl_seconds, int | float) or not ttl_seconds > 0:
            raise InputError(f"The TTL must be a positive number of seconds, not {ttl_seconds!r}.")
        self.hits = self.misses = self.evictions = 0
        # The rest of this package reads these directly: a hit has no time for further calls.
        self._max_entries = max_entries
        self._ttl = ttl_seconds
        self._clock = clock
        self._entries: OrderedDict[K, Entry[V]] = OrderedDict()
        self._lock = threading.RLock()  # dropping an entry may run a finaliser that uses the cache
        self._bypasses = 0
        self._clears = 0
        fork.register(self)

    def _after_fork(self) -> None:
        self._lock = threading.RLock()

    def get(self, key: K) -> V | None:
        with self._lock:
            entry = self._find(key)
            if entry is None:
                self.misses += 1
                return None
            self._hit(key)
        return entry.read()

    def set(self, key: K, value: V) -> None:
        self._put(key, Entry(value, self._clock() + self._ttl))

    def clear(self) -> None:
        with self._lock:
            self._clears += 1
            self._entries.clear()

    def stats(self) -> Stats:
        with self._lock:
            return Stats(
                hits=self.hits,
                misses=self.misses,
                evictions=self.evictions,
                bypasses=self._bypasses,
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

    def _hit(self, key: Any) -> None:
        with self._lock:
            self.hits += 1
            if key in self._entries:
                self._entries.move_to_end(key)

    def _miss(self, *, bypassed: bool = False) -> None:
        with self._lock:
            self.misses += 1
            self._bypasses += bypassed

    def _put(self, key: K, entry: Entry[V]) -> None:
        with self._lock:
            self._entries[key] = entry
            self._entries.move_to_end(key)
            if len(self._entries) > self._max_entries:
                self._entries.popitem(last=False)
                self.evictions += 1
