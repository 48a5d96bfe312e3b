"""psycopg 3, sync and async. It talks to libpq directly, so that the driver begins no transaction for us."""

import weakref
from collections.abc import AsyncIterator, Callable, Generator, Hashable, Sequence
from contextlib import asynccontextmanager
from functools import lru_cache, partial
from typing import Any

import psycopg
from psycopg import errors, generators
from psycopg.abc import PQGen
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from db_triggers.freshness import waiting
from db_triggers.routes import Route
from db_triggers.tracers import unwrapped
from pgfresh.connections import settings
from pgfresh.connections.handles import Handle, pooled_session, session_of
from pgfresh.connections.origins import Origin
from pgfresh.connections.pools import PlainOrigin, handle_of
from pgfresh.connections.session import Session
from pgfresh.connections.wire import Binding, Notice, Row, Status, UnknownAdapterError, Wire, number_type

_STATUSES: dict[int, Status] = {TransactionStatus.IDLE: Status.IDLE, TransactionStatus.INTRANS: Status.OPEN}
# These pass through `wait` too, but only end a transaction, or note a setting for the next BEGIN.
_SILENT = {"_commit_gen", "_rollback_gen"}
_SILENT |= {"_set_autocommit_gen", "_set_isolation_level_gen", "_set_read_only_gen", "_set_deferrable_gen"}


@lru_cache(maxsize=32)
def _binding_of(cursor_factory: Hashable) -> Binding:
    if hasattr(cursor_factory, "mogrify"):
        return Binding.CLIENT
    raw = psycopg.RawCursor | psycopg.AsyncRawCursor
    is_raw = isinstance(cursor_factory, type) and issubclass(cursor_factory, raw)
    return Binding.NUMBERED if is_raw else Binding.SERVER


class _CountingWait:
    """Stands in for a connection's `wait`, through which all its traffic goes."""

    def __init__(self, connection: Any) -> None:
        self.count = 0
        self._connection = weakref.ref(connection)
        self._wait = type(connection).wait

    def __call__(self, generator: Any, *args: Any, **kwargs: Any) -> Any:
        name = getattr(generator, "__name__", None)
        if name not in _SILENT:
            self.count += 1
        if name == "_execute_gen":
            settings.note_statement(generator.gi_frame.f_locals.get("query"))
        return self._wait(self._connection(), generator, *args, **kwargs)


class _CountingRegister:
    """Stands in for the method with which a connection's adapters take a loader, or a dumper."""

    def __init__(self, register: Callable[..., None]) -> None:
        self.count = 0
        self._register = register

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        self.count += 1
        self._register(*args, **kwargs)


class _Wire(Wire):
    waiter = waiting.THREAD

    def __init__(self, connection: Any) -> None:
        self._connection = weakref.proxy(connection)
        self._pgconn = connection.pgconn
        if not isinstance(connection.wait, _CountingWait):
            connection.wait = _CountingWait(connection)
        self._counter: _CountingWait = connection.wait
        adapters = connection.adapters
        if not isinstance(adapters.register_loader, _CountingRegister):
            adapters.register_loader = _CountingRegister(adapters.register_loader)
            adapters.register_dumper = _CountingRegister(adapters.register_dumper)
        self._loaders: _CountingRegister = adapters.register_loader
        self._dumpers: _CountingRegister = adapters.register_dumper

    def status(self) -> Status:
        if self._pgconn.pipeline_status:
            return Status.UNUSABLE
        return _STATUSES.get(self._pgconn.transaction_status, Status.UNUSABLE)

    def autocommit(self) -> bool:
        return bool(self._connection.autocommit)

    def isolation(self) -> str | None:
        level = self._connection.isolation_level
        return None if level is None else str(level.name).lower().replace("_", " ")

    def backend_pid(self) -> int:
        return int(self._pgconn.backend_pid)

    def route(self) -> Route:
        return Route.of_libpq(self._connection.info)

    def fileno(self) -> int:
        return int(self._pgconn.socket)

    def traffic(self) -> int:
        return self._counter.count

    def conversions(self) -> int:
        return self._loaders.count + self._dumpers.count

    def binding(self, cursor: Any) -> Binding:
        # SQLAlchemy's stand-in for an async cursor does not show its class, but the connection made it.
        # A tracer's proxy shows it as `__class__`.
        is_shown = isinstance(cursor, psycopg.Cursor)
        kind: Any = cursor.__class__ if is_shown else self._connection.cursor_factory
        return _binding_of(kind)

    def types(self, cursor: Any, values: Sequence[object]) -> list[int]:
        transformer = Transformer(cursor if isinstance(cursor, psycopg.Cursor) else self._connection)
        literals = self.binding(cursor) is Binding.CLIENT
        types = []
        for value in values:
            dumper = transformer.get_dumper(value, PyFormat.AUTO)
            if literals and not type(dumper).__module__.startswith(("psycopg", "django.db.backends.")):
                raise UnknownAdapterError
            types.append((literals and number_type(value)) or dumper.oid)
        return types

    async def rows(self, sql: str) -> list[Row]:
        result, encoding = await self._query(sql), self._connection.info.encoding
        values = [[result.get_value(r, c) for c in range(result.nfields)] for r in range(result.ntuples)]
        return [tuple(None if v is None else bytes(v).decode(encoding) for v in row) for row in values]

    async def run(self, sql: str) -> None:
        await self._query(sql)

    async def parse(self, sql: str, types: Sequence[int]) -> list[Notice]:
        encoding = self._connection.info.encoding
        notices: list[Notice] = []
        interruptions: list[Exception] = []
        collector = _collect(notices, interruptions, encoding)
        next(collector)
        theirs, self._pgconn.notice_handler = self._pgconn.notice_handler, collector.send
        try:
            await self._exchange(partial(self._pgconn.send_prepare, b"", sql.encode(encoding), types))
        finally:
            self._pgconn.notice_handler = theirs
        if interruptions:
            raise interruptions[0]
        return notices

    async def _query(self, sql: str) -> PGresult:
        return await self._exchange(
            partial(self._pgconn.send_query, sql.encode(self._connection.info.encoding))
        )

    async def _exchange(self, send: Callable[[], None]) -> PGresult:
        def exchange() -> PQGen[list[PGresult]]:
            send()
            results: list[PGresult] = yield from generators.execute(self._pgconn)
            return results

        result = (await self._wait(exchange()))[-1]
        if result.status == ExecStatus.FATAL_ERROR:
            raise errors.error_from_result(result, self._connection.info.encoding)
        return result

    async def _wait(self, exchange: PQGen[list[PGresult]]) -> list[PGresult]:
        with self._connection.lock:
            results: list[PGresult] = self._connection.wait(exchange)
        return results


class _AsyncWire(_Wire):
    waiter = waiting.ASYNCIO

    async def _wait(self, exchange: PQGen[list[PGresult]]) -> list[PGresult]:
        async with self._connection.lock:
            results: list[PGresult] = await self._connection.wait(exchange)
        return results


def _collect(
    notices: list[Notice], interruptions: list[Exception], encoding: str
) -> Generator[None, PGresult]:
    """The driver swallows what a notice handler raises, and a signal's handler may run in one.

    A function could be interrupted on its way in. A generator resumes inside its `try`.
    """
    fields = DiagnosticField.MESSAGE_PRIMARY, DiagnosticField.MESSAGE_DETAIL
    while True:
        try:
            while True:
                result = yield
                message, detail = [(result.error_field(field) or b"").decode(encoding) for field in fields]
                notices.append((message, detail))
        except Exception as error:
            interruptions.append(error)


def make_wire(connection: Any, _adapter: object = None) -> Wire:
    connection = unwrapped(connection)
    return _AsyncWire(connection) if isinstance(connection, psycopg.AsyncConnection) else _Wire(connection)


def _connection(connection: Any) -> Handle:
    return handle_of(session_of(connection, make_wire), connection.row_factory)


def origin_of(pool: Any) -> PlainOrigin:
    if "pgfresh_origin" not in vars(pool):
        check = getattr(pool, "_check", None)  # it runs at each checkout
        has_hook = check not in (None, type(pool).check_connection)
        vars(pool).setdefault("pgfresh_origin", PlainOrigin(has_hook=has_hook))  # its workers connect at once
    origin: PlainOrigin = pool.pgfresh_origin
    return origin


def _pool(borrow: Callable[[Any, Origin], Any], pool: Any) -> Handle:
    origin = origin_of(pool)
    late = origin.sets_state_late()
    return Handle(origins=[origin], late=late, is_pool=True, borrow=partial(borrow, pool, origin))


@asynccontextmanager
async def _borrow(pool: Any, origin: Origin) -> AsyncIterator[list[Session]]:
    with pool.connection() as connection:
        yield [pooled_session(connection, make_wire(connection), origin)]


@asynccontextmanager
async def _borrow_async(pool: Any, origin: Origin) -> AsyncIterator[list[Session]]:
    async with pool.connection() as connection:
        yield [pooled_session(connection, make_wire(connection), origin)]


HANDLES = {
    "Connection": _connection,
    "AsyncConnection": _connection,
    "ConnectionPool": partial(_pool, _borrow),
    "AsyncConnectionPool": partial(_pool, _borrow_async),
}
