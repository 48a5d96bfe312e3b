"""The public face of a store: a plain cache with `get` and `set`."""

from collections.abc import Hashable
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary, ref

from db_triggers.freshness.generations import Clock, system_clock
from pgfresh.core.store import Entry, Stats, Store

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

# Kept apart from the class, as an attribute would make all of `Store` public.
# The values are weak too, since a cached value may refer to its cache.
_stores: WeakKeyDictionary["TtlCache[Any, Any]", ref[Store[Any, Any]]] = WeakKeyDictionary()


class TtlCache(Generic[K, V]):
    """A thread-safe LRU cache. An entry expires `ttl_seconds` after it was set, however often it is read.

    `evictions` counts the entries pushed out by `max_entries`, not those that expired.
    """

    def __init__(self, *, max_entries: int, ttl_seconds: float, clock: Clock = system_clock) -> None:
        self._store: Store[K, V] = Store(max_entries=max_entries, ttl=ttl_seconds, clock=clock)
        _stores[self] = ref(self._store)

    @property
    def hits(self) -> int:
        return self._store.stats()["hits"]

    @property
    def misses(self) -> int:
        return self._store.stats()["misses"]

    @property
    def evictions(self) -> int:
        return self._store.stats()["evictions"]

    def get(self, key: K) -> V | None:
        entry = self._store.find(key)
        if entry is None:
            self._store.count_miss()
            return None
        self._store.count_hit(entry)
        return entry.read()

    def set(self, key: K, value: V) -> None:
        self._store.put(key, Entry(value, self._store.clock() + self._store.ttl))

    def clear(self) -> None:
        self._store.clear()

    def stats(self) -> Stats:
        return self._store.stats()


def store_of(cache: TtlCache[K, V]) -> Store[K, V]:
    store = _stores[cache]()
    assert store is not None  # the cache holds it
    return store
