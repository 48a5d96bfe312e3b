"""Caches a Django project's queries, in one line: `INSTALLED_APPS += ["pgfresh.django"]`."""

from django.db import DEFAULT_DB_ALIAS

from pgfresh.django.databases import database_named
from pgfresh.django.functions import cached
from pgfresh.django.pages.decorators import cached_view, uncached_view
from pgfresh.django.pages.middleware import PageCacheMiddleware
from pgfresh.queries.cache import QueryCache, QueryStats

__all__ = ["PageCacheMiddleware", "cached", "cached_view", "get_cache", "stats", "uncached_view"]


def get_cache(using: str = DEFAULT_DB_ALIAS) -> QueryCache:
    """This process's cache of one database's queries."""
    return database_named(using).cache


def stats(using: str = DEFAULT_DB_ALIAS) -> QueryStats:
    """This process's counts of reads. `misses` includes `bypasses`, those that could not use the cache."""
    return get_cache(using).stats()
