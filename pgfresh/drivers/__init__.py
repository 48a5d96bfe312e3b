"""Finds the driver for a connection, a pool or a session.

Each library has a file here, which is imported only when the application passes an object of that library.
"""

import sys
from collections.abc import Hashable
from functools import cache
from importlib import import_module

from db_triggers.errors import InputError
from db_triggers.freshness import waiting
from db_triggers.freshness.rounds import Waiter
from pgfresh.drivers.base import Driver
from pgfresh.drivers.followed import in_use

# For each top-level package, the module whose DRIVERS maps that package's class names to drivers.
LIBRARIES = {
    "asyncpg": "pgfresh.drivers.asyncpg",
    "psycopg": "pgfresh.drivers.psycopg",
    "psycopg_pool": "pgfresh.drivers.psycopg",
    "sqlalchemy": "pgfresh.drivers.sqlalchemy",
}


@cache
def _find_driver(kind: type) -> Driver | None:
    for base in kind.__mro__:
        if module := LIBRARIES.get(base.__module__.partition(".")[0]):
            drivers: dict[str, Driver] = import_module(module).DRIVERS
            if base.__name__ in drivers:
                return drivers[base.__name__]
    return None


@cache
def _driver_for(kind: type) -> Driver:
    if driver := _find_driver(kind):
        return driver
    raise InputError(
        f"connection= got a {kind.__name__}, not a connection, pool or session of asyncpg, psycopg 3 or "
        "SQLAlchemy. For another library, use ignore=, with a bypass= that is true inside a transaction."
    )


def driver_for(handle: object) -> Driver:
    return _driver_for(type(handle))  # type: ignore[arg-type]


def idle(handle: object) -> bool:
    return handle is None or _driver_for(type(handle)).idle(handle)  # type: ignore[arg-type]


def first_handle(*arguments: object) -> object:
    """The first that is a connection, a pool or a session, or else `None`."""
    for argument in arguments:
        if _find_driver(type(argument)):  # type: ignore[arg-type]
            return argument
    return None


def session_states(handle: object) -> frozenset[Hashable] | None:
    """The states of the followed connections that a call may use, or `None` if it must not be cached."""
    connections = in_use()
    if handle is not None:
        connections += driver_for(handle).followed(handle) or ()
    states = frozenset([connection.settled() for connection in connections])
    return None if None in states else states


def sync_waiter() -> Waiter:
    """How synchronous code should wait here: in a greenlet of SQLAlchemy's, without blocking the loop."""
    concurrency = sys.modules.get("sqlalchemy.util.concurrency")
    if concurrency is None or "greenlet" not in sys.modules or not concurrency.in_greenlet():
        return waiting.THREAD
    from pgfresh.drivers.sqlalchemy import GREENLET

    return GREENLET
