"""An in-process cache that follows PostgreSQL."""

from db_triggers.errors import InputError, PgfreshError, UnavailableError
from db_triggers.listener.api import Listener, ListenerStatus, TableStatus
from db_triggers.listener.thread import set_enabled
from db_triggers.watches.ddl import install_sql, uninstall_sql
from db_triggers.watches.watch import Watch
from pgfresh.core.blocks import fresh, uncached
from pgfresh.core.stamp import invalidate_cache
from pgfresh.functions.decorator import cached
from pgfresh.middleware import ASGIMiddleware, WSGIMiddleware
from pgfresh.queries.cache import QueryCache

__all__ = [
    "ASGIMiddleware",
    "InputError",
    "Listener",
    "ListenerStatus",
    "PgfreshError",
    "QueryCache",
    "TableStatus",
    "UnavailableError",
    "WSGIMiddleware",
    "Watch",
    "cached",
    "fresh",
    "install_sql",
    "invalidate_cache",
    "set_enabled",
    "uncached",
    "uninstall_sql",
]
