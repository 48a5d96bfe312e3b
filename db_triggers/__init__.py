"""What changed in PostgreSQL, and whether this process is sure to have heard it."""

from db_triggers.errors import PgfreshError
from db_triggers.listening.listener import Listener, ListenerStatus, TableStatus
from db_triggers.watches.ddl import install_sql, uninstall_sql
from db_triggers.watches.watch import Watch

__all__ = [
    "Listener",
    "ListenerStatus",
    "PgfreshError",
    "TableStatus",
    "Watch",
    "install_sql",
    "uninstall_sql",
]
