"""SQLAlchemy's engines, connections and sessions, and how to wait inside its greenlets."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import asyncpg
from psycopg.pq import TransactionStatus
from sqlalchemy.orm import Session
from sqlalchemy.util import await_only, greenlet_spawn

from db_triggers.freshness import waiting
from db_triggers.freshness.rounds import Signal
from pgfresh.drivers.base import Driver, Rows
from pgfresh.drivers.followed import Followed

T = TypeVar("T")

# The execution option that marks our probes, and the key of a followed connection in the pool's `info`.
PROBE = "pgfresh_probe"
SESSION = "pgfresh_session"


class _Greenlet:
    """Under an async engine, synchronous code runs in a greenlet, which can yield to the event loop."""

    async def wait(self, signal: Signal, timeout: float) -> bool:
        return self.run(waiting.ASYNCIO.wait(signal, timeout))

    def run(self, awaitable: Awaitable[T]) -> T:
        return await_only(awaitable)

    async def ready(self, socket: int, timeout: float, *, write: bool) -> bool:
        return await_only(waiting.ASYNCIO.ready(socket, timeout, write=write))

    def stalls(self, thread: int) -> bool:
        return False


GREENLET = _Greenlet()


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

    def followed(self, handle: Any) -> list[Followed] | None:
        if handle is None or handle.closed or handle.invalidated or SESSION not in handle.info:
            return None
        return [handle.info[SESSION][0]]

    def query(self, handle: Any, sql: str) -> Rows:
        idle = self.idle(handle)
        rows: Rows = handle.exec_driver_sql(sql, execution_options={PROBE: True}).all()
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
        routes = type(handle).get_bind is not Session.get_bind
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

    def followed(self, handle: Any) -> list[Followed] | None:
        held = [_Connection().followed(each) for each in self._used(handle).union(self._borrowed(handle))]
        return None if None in held else [connection for each in held for connection in each or ()]

    def _used(self, handle: Any) -> set[Any]:
        transaction = handle.get_transaction()
        if transaction is None:
            return set()
        connections = transaction._connections  # noqa: SLF001 - nothing public lists those in use
        return {entry[0] for entry in connections.values()}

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

    def followed(self, handle: Any) -> list[Followed] | None:
        return self.driver.followed(self.unwrap(handle))

    async def ask(self, handle: Any, sql: str) -> Rows:
        return await self.driver.ask(self.unwrap(handle), sql)


class _Async(_Wrapper):
    async def ask(self, handle: Any, sql: str) -> Rows:
        assert isinstance(self.driver, _Engine)
        rows: Rows = await greenlet_spawn(self.driver.query, self.unwrap(handle), sql)
        return rows


_ASYNC_SESSION = _Async(lambda session: session.sync_session, _Session())
DRIVERS = {
    "Engine": _Engine(),
    "Connection": _Connection(),
    "Session": _Session(),
    "scoped_session": _Wrapper(lambda scoped: scoped(), _Session()),
    "AsyncEngine": _Async(lambda engine: engine.sync_engine, _Engine()),
    "AsyncConnection": _Async(lambda connection: connection.sync_connection, _Connection()),
    "AsyncSession": _ASYNC_SESSION,
    "async_scoped_session": _Wrapper(lambda scoped: scoped(), _ASYNC_SESSION),
}
