"""The public face of a query cache."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

from db_triggers.listener.api import Listener
from pgfresh.queries.cache import QueryCache, QueryStats
from pgfresh.queries.statements import StatementReport

# Kept apart from the class, as an attribute would make all of `QueryCache` public.
_caches: WeakKeyDictionary["AttachedCache", QueryCache] = WeakKeyDictionary()


class AttachedCache:
    """The cache of one engine's queries in this process."""

    listener: Listener
    """Pass it to `@cached`."""

    def __init__(self, cache: QueryCache, listener: Listener, detach: Callable[[], None]) -> None:
        self.listener = listener
        self._cache = _caches[self] = cache
        self._detach = detach

    def stats(self) -> QueryStats:
        """Counts of reads. `misses` includes `bypasses`, the reads that could not use the cache."""
        return self._cache.stats()

    def report(self, limit: int = 20) -> list[StatementReport]:
        """The busiest statements, with the reason and the remedy for each that ran uncached."""
        return self._cache.statements.busiest(limit)

    def clear(self) -> None:
        self._cache.store.clear()

    def detach(self) -> None:
        """Leaves the engine as it was, and closes the listener unless it was passed in."""
        self._detach()


def cache_of(attached: AttachedCache) -> QueryCache:
    return _caches[attached]
