"""An in-process cache that follows PostgreSQL."""

from db_triggers import Listener, ListenerStatus, TableStatus, Watch, install_sql, uninstall_sql
from db_triggers.errors import InputError, PgfreshError, UnavailableError
from pgfresh.cache.decorator import cached
from pgfresh.cache.stamp import invalidate_cache
from pgfresh.cache.units import fresh, uncached
from pgfresh.middleware import ASGIMiddleware, WSGIMiddleware

__all__ = [
    "ASGIMiddleware",
    "InputError",
    "Listener",
    "ListenerStatus",
    "PgfreshError",
    "TableStatus",
    "UnavailableError",
    "WSGIMiddleware",
    "Watch",
    "cached",
    "fresh",
    "install_sql",
    "invalidate_cache",
    "uncached",
    "uninstall_sql",
]
