"""An in-process cache that follows PostgreSQL."""

from db_triggers import Listener, ListenerStatus, TableStatus, Watch, install_sql, uninstall_sql
from db_triggers.errors import InputError, PgfreshError, UnavailableError
from pgfresh.cache.decorator import cached
from pgfresh.cache.stamp import invalidate_cache

__all__ = [
    "InputError",
    "Listener",
    "ListenerStatus",
    "PgfreshError",
    "TableStatus",
    "UnavailableError",
    "Watch",
    "cached",
    "install_sql",
    "invalidate_cache",
    "uninstall_sql",
]
