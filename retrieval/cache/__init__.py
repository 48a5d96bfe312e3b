"""The caches of search. `cached` and `invalidate_cache` are the same as in `pgfresh`."""

from pgfresh.cache.decorator import cached
from pgfresh.cache.stamp import invalidate_cache
from pgfresh.cache.ttl_cache import TtlCache
from retrieval.cache.search_key import CacheKey

__all__ = ["CacheKey", "TtlCache", "cached", "invalidate_cache"]
