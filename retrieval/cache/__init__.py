"""In-process caches that follow PostgreSQL."""

from retrieval.cache.decorator import cached
from retrieval.cache.search_key import CacheKey
from retrieval.cache.stamp import invalidate_cache
from retrieval.cache.ttl import TtlCache

__all__ = ["CacheKey", "TtlCache", "cached", "invalidate_cache"]
