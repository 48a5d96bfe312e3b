"""What each database library can say about a connection, and how to ask the server through it.

No library is imported here: an object of one can only exist if the application has imported it.
"""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import asyncpg
import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from db_triggers.errors import InputError

Rows = list[Sequence[Any]]


class Driver:
    """The defaults suit a pool or an engine, which is never inside a transaction."""

    def idle(self, handle: Any) -> bool:
        """Whether it is provably outside a transaction, with no round trip."""
        return True

    def pending(self, handle: Any) -> bool:
        """Whether it may hold writes that a probe cannot ask about."""
        return False

    def remembered_tables(self, handle: Any) -> set[str]:
        """The tables whose rows it may return from memory, as they were."""
        return set()

    def untraceable(self, handle: Any) -> bool:
        """Whether it may have read from a server that `ask` can no longer find."""
        return False

    async def ask(self, handle: Any, sql: str) -> Rows:
        """Runs `sql` on each server connection in use, and leaves the transaction state as it was."""
        raise NotImplementedError


class _AsyncpgPool(Driver):
    async def ask(self, handle: Any, sql: str) -> Rows:
        return [await handle.fetchrow(sql)]


class _Asyncpg(_AsyncpgPool):
    def idle(self, handle: Any) -> bool:
        return not handle.is_in_transaction()


class _Psycopg(Driver):
    def idle(self, handle: Any) -> bool:
        return bool(handle.pgconn.transaction_status == TransactionStatus.IDLE)

    async def ask(self, handle: Any, sql: str) -> Rows:
        idle = self.idle(handle)
        with handle.cursor(row_factory=tuple_row) as cursor:
            rows: Rows = cursor.execute(sql).fetchall()
        if idle:
            handle.rollback()
        return rows


class _AsyncPsycopg(_Psycopg):
    async def ask(self, handle: Any, sql: str) -> Rows:
        idle = self.idle(handle)
        async with handle.cursor(row_factory=tuple_row) as cursor:
            rows: Rows = await (await cursor.execute(sql)).fetchall()
        if idle:
            await handle.rollback()
        return rows


class _PsycopgPool(Driver):
    async def ask(self, handle: Any, sql: str) -> Rows:
        with handle.connection() as connection:
            return await _Psycopg().ask(connection, sql)


class _AsyncPsycopgPool(Driver):
    async def ask(self, handle: Any, sql: str) -> Rows:
        async with handle.connection() as connection:
            return await _AsyncPsycopg().ask(connection, sql)


class _Engine(Driver):
    async def ask(self, handle: Any, sql: str) -> Rows:
        return self.query(handle, sql)

    def query(self, handle: Any, sql: str) -> Rows:
        with handle.connect() as connection:
            return _Connection().query(connection, sql)


class _Connection(_Engine):
    def idle(self, handle: Any) -> bool:
        return not handle.in_transaction() and not self.pending(handle)

    def pending(self, handle: Any) -> bool:
        """A transaction begun through the raw connection, as for COPY. The probe's rollback would end it."""
        if handle.in_transaction() or handle.closed or handle.invalidated:
            return False
        raw = handle.connection.driver_connection
        if isinstance(raw, asyncpg.Connection):
            return raw.is_in_transaction()
        return bool(getattr(getattr(raw, "info", None), "transaction_status", TransactionStatus.IDLE))

    def query(self, handle: Any, sql: str) -> Rows:
        idle = self.idle(handle)
        rows: Rows = handle.exec_driver_sql(sql).all()
        if idle:
            handle.rollback()
        return rows


class _Session(_Engine):
    def idle(self, handle: Any) -> bool:
        return not handle.in_transaction() and not self._borrowed(handle)

    def pending(self, handle: Any) -> bool:
        unsent = handle.new or handle.deleted or handle.dirty
        return bool(unsent) or any(map(_Connection().pending, self._borrowed(handle)))

    def remembered_tables(self, handle: Any) -> set[str]:
        states = handle.identity_map.all_states()
        return {table.name for state in states if not state.expired for table in state.mapper.tables}

    def untraceable(self, handle: Any) -> bool:
        routes = type(handle).get_bind is not sys.modules["sqlalchemy.orm"].Session.get_bind
        return routes and not self._used(handle)

    def query(self, handle: Any, sql: str) -> Rows:
        # A session may route its reads to a replica, so ask the connections that it really used.
        targets = (
            self._used(handle).union(self._borrowed(handle)) or self._binds(handle) or [handle.get_bind()]
        )
        return [
            row
            for target in targets
            for row in (_Connection() if hasattr(target, "in_transaction") else _Engine()).query(target, sql)
        ]

    def _used(self, handle: Any) -> set[Any]:
        transaction = handle.get_transaction()
        return {entry[0] for entry in transaction._connections.values()} if transaction else set()

    def _binds(self, handle: Any) -> list[Any]:
        binds = getattr(handle, "binds", None) or getattr(handle, "_Session__binds", {})
        return [bind for bind in (handle.bind, *binds.values()) if bind is not None]

    def _borrowed(self, handle: Any) -> list[Any]:
        """A session that is bound to a connection does not show that connection's transaction."""
        return [b for b in self._binds(handle) if hasattr(b, "in_transaction") and not _Connection().idle(b)]


class _Wrapper(Driver):
    """SQLAlchemy's async and scoped objects, which stand in for one of the above."""

    def __init__(self, unwrap: Callable[[Any], Any], driver: Driver) -> None:
        self.unwrap = unwrap
        self.driver = driver

    def idle(self, handle: Any) -> bool:
        return self.driver.idle(self.unwrap(handle))

    def pending(self, handle: Any) -> bool:
        return self.driver.pending(self.unwrap(handle))

    def remembered_tables(self, handle: Any) -> set[str]:
        return self.driver.remembered_tables(self.unwrap(handle))

    def untraceable(self, handle: Any) -> bool:
        return self.driver.untraceable(self.unwrap(handle))

    async def ask(self, handle: Any, sql: str) -> Rows:
        return await self.driver.ask(self.unwrap(handle), sql)


class _Async(_Wrapper):
    async def ask(self, handle: Any, sql: str) -> Rows:
        assert isinstance(self.driver, _Engine)
        spawn = sys.modules["sqlalchemy.util"].greenlet_spawn
        rows: Rows = await spawn(self.driver.query, self.unwrap(handle), sql)
        return rows


_ASYNC_SESSION = _Async(lambda session: session.sync_session, _Session())
_OPTIONAL: dict[tuple[str, str], Driver] = {
    ("psycopg_pool", "ConnectionPool"): _PsycopgPool(),
    ("psycopg_pool", "AsyncConnectionPool"): _AsyncPsycopgPool(),
    ("sqlalchemy", "Engine"): _Engine(),
    ("sqlalchemy", "Connection"): _Connection(),
    ("sqlalchemy.orm", "Session"): _Session(),
    ("sqlalchemy.orm", "scoped_session"): _Wrapper(lambda scoped: scoped(), _Session()),
    ("sqlalchemy.ext.asyncio", "AsyncEngine"): _Async(lambda engine: engine.sync_engine, _Engine()),
    ("sqlalchemy.ext.asyncio", "AsyncConnection"): _Async(lambda c: c.sync_connection, _Connection()),
    ("sqlalchemy.ext.asyncio", "AsyncSession"): _ASYNC_SESSION,
    ("sqlalchemy.ext.asyncio", "async_scoped_session"): _Wrapper(lambda scoped: scoped(), _ASYNC_SESSION),
}


@cache
def _driver_for(kind: type) -> Driver:
    known: list[tuple[type, Driver]] = [
        (asyncpg.Connection, _Asyncpg()),
        (asyncpg.pool.PoolConnectionProxy, _Asyncpg()),
        (asyncpg.Pool, _AsyncpgPool()),
        (psycopg.Connection, _Psycopg()),
        (psycopg.AsyncConnection, _AsyncPsycopg()),
        *((getattr(sys.modules[m], name), d) for (m, name), d in _OPTIONAL.items() if m in sys.modules),
    ]
    for base, driver in known:
        if issubclass(kind, base):
            return driver
    raise InputError(
        f"connection= got a {kind.__name__}, not a connection, pool or session of asyncpg, psycopg 3 or "
        "SQLAlchemy. For another library, use ignore=, with a bypass= that is true inside a transaction."
    )


def driver_for(handle: object) -> Driver:
    return _driver_for(type(handle))  # type: ignore[arg-type]


def idle(handle: object) -> bool:
    return handle is None or _driver_for(type(handle)).idle(handle)  # type: ignore[arg-type]
