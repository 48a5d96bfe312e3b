"""An asyncpg connection whose `fetch`, `fetchrow` and `fetchval` ask the cache first."""

import asyncio
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import asyncpg
from asyncpg.prepared_stmt import PreparedStatement

from db_triggers.errors import InputError
from db_triggers.freshness.rounds import Waiter
from db_triggers.tracers import unwrapped
from pgfresh.connections.asyncpg import make_wire, observed, origin_of
from pgfresh.connections.wire import Effect
from pgfresh.core import hit
from pgfresh.core.refusals import UNUSABLE, Refusal, RefusedError
from pgfresh.queries.execution import MAX_ROWS, AwaitedExecution, Fetched
from pgfresh.queries.plain.sessions import Origins, PlainSession
from pgfresh.queries.statements import effect_of

_OPEN_RECORDS = Refusal(
    "its record_class takes attributes, so rows cannot be shared", "Add __slots__ = () to the class."
)
_WRITING = ("executemany", "copy_to_table", "copy_records_to_table")
_READING = ("fetchmany", "copy_from_query", "copy_from_table")

_Driver: Any = Any if TYPE_CHECKING else observed(asyncpg.Connection)
_Prepared: Any = Any if TYPE_CHECKING else PreparedStatement


class _Execution(AwaitedExecution):
    __slots__ = ()

    async def fetch(self) -> Fetched | None:
        return Fetched(None, self.result) if len(self.result) <= MAX_ROWS else None


class _Session(PlainSession):
    def __init__(self, connection: Any, origins: Origins, address: Any, record_class: type) -> None:
        super().__init__(make_wire(connection), origins, address)
        self._connection = weakref.ref(connection)
        self.record_class = record_class
        self.pool: Any = None
        self.is_reset = False
        """Whether it has run nothing but pure reads since its pool last reset it."""

    def ran(self, effect: Effect) -> None:
        self.is_reset &= effect is Effect.READ or effect is Effect.NOTHING
        super().ran(effect)

    def take_turn(self) -> bool:
        """False if what the caller sends is to go straight to the driver."""
        task = asyncio.current_task()
        if self.turn is task or not self.followed:
            return False
        if self.turn is not None:  # as the driver would, had the other been waiting for it
            raise asyncpg.InterfaceError("cannot perform operation: another operation is in progress")
        self.turn = task
        return True

    async def read(self, sql: str, values: Any, only_first: bool, kind: Any, timeout: float | None) -> Any:
        run = self.execution(sql, values, (only_first, kind), timeout)
        if type(sql) is not str:
            return await self.send(run.send, sql, Effect.UNKNOWN)
        if not self.take_turn():
            return await run.send()
        try:
            if timeout is None:
                replay = await self.answer(run)
            else:
                async with asyncio.timeout(timeout):
                    replay = await self.answer(run)
        finally:
            self.end_turn()
        return replay.rows if replay else run.result

    async def send(
        self, send: Callable[[], Any], sql: object, effect: Effect, *, gives_rows: bool = True
    ) -> Any:
        if not self.take_turn():
            return await send()
        try:
            await self.pass_on(run := _Execution(self, send, sql, gives_rows=gives_rows), effect)
        finally:
            self.end_turn()
        return run.result

    def execution(self, sql: str, parameters: Any, manner: Any, timeout: float | None = None) -> _Execution:
        only_first, chosen = manner
        kind = chosen or self.record_class

        send = partial(self._fetch, sql, parameters, only_first, chosen, timeout)
        run = _Execution(self, send, sql, parameters, None, self.variant_for((only_first, kind)))
        if getattr(kind, "__dictoffset__", 0):
            run.refusal = _OPEN_RECORDS
        return run

    async def _fetch(self, sql: str, values: Any, only_first: bool, kind: Any, timeout: float | None) -> Any:
        # Not `fetch` for both, as the server stops after the first row if that is all that is asked for.
        fetch = _Driver.fetchrow if only_first else _Driver.fetch
        found = await fetch(self._connection(), sql, *values, timeout=timeout, record_class=kind)
        return ([] if found is None else [found]) if only_first else found

    def abort(self) -> None:
        if connection := self._connection():
            connection.terminate()

    async def in_turn(self, work: Callable[[], Coroutine[Any, Any, None]], waiter: Waiter) -> None:
        if not self.take_turn():
            raise RefusedError(UNUSABLE)
        try:
            await work()
        finally:
            self.end_turn()

    @asynccontextmanager
    async def spare(self) -> AsyncIterator[PlainSession]:
        if self.pool._queue.empty():  # noqa: SLF001 - nothing public says whether `acquire` would wait
            raise RefusedError(UNUSABLE)
        async with self.pool.acquire() as proxy:
            yield proxy.pgfresh_plain


class _Statement(_Prepared):  # type: ignore[misc]
    """A prepared statement runs uncached. The session has to hear of it, as it may write."""

    __slots__ = ()

    def cursor(self, *args: Any, **kwargs: Any) -> Any:
        self._connection.pgfresh_plain.goes_unseen(self._query)
        return super().cursor(*args, **kwargs)


def _running(name: str) -> Callable[..., Any]:
    async def run(statement: Any, /, *args: Any, **kwargs: Any) -> Any:
        send = partial(getattr(PreparedStatement, name), statement, *args, **kwargs)
        session, sql = statement._connection.pgfresh_plain, statement._query  # noqa: SLF001 - it is our subclass
        return await session.send(send, sql, effect_of(sql) or Effect.UNKNOWN)

    return run


for _name in ("fetch", "fetchrow", "fetchval", "fetchmany", "executemany", "explain"):
    setattr(_Statement, _name, _running(_name))


class CachingConnection(_Driver):  # type: ignore[misc]
    pgfresh_origins: Origins

    def __init_subclass__(cls) -> None:
        """Beneath the cache, a class could change a statement after its key was made."""
        if (beneath := cls.__mro__[cls.__mro__.index(_Driver) + 1]) is not asyncpg.Connection:
            raise InputError(
                f"List {beneath.__name__} before asyncpg_class among the bases of {cls.__name__}."
            )

    def __init__(self, protocol: Any, transport: Any, loop: Any, addr: Any, config: Any, params: Any) -> None:
        super().__init__(protocol, transport, loop, addr, config, params)
        address = "asyncpg", addr, params.user, params.database
        self.pgfresh_plain = _Session(self, self.pgfresh_origins, address, protocol.get_record_class())

    async def fetch(self, query: str, *args: Any, timeout: Any = None, record_class: Any = None) -> Any:
        return await self.pgfresh_plain.read(query, args, False, record_class, timeout)

    async def fetchrow(self, query: str, *args: Any, timeout: Any = None, record_class: Any = None) -> Any:
        rows = await self.pgfresh_plain.read(query, args, True, record_class, timeout)
        return rows[0] if rows else None

    async def fetchval(self, query: str, *args: Any, column: Any = 0, timeout: Any = None) -> Any:
        rows = await self.pgfresh_plain.read(query, args, True, None, timeout)
        return rows[0][column] if rows else None

    async def execute(self, query: str, *args: Any, timeout: Any = None) -> Any:
        send = partial(super().execute, query, *args, timeout=timeout)
        session = self.pgfresh_plain
        if query != super().get_reset_query() or not session.take_turn():
            status = await session.send(send, query, effect_of(query) or Effect.UNKNOWN, gives_rows=False)
            if status and status.startswith("SELECT") and (given := hit.given()) and given.is_collecting:
                given.note_reply(status)  # which counts the rows
            return status
        try:  # this is the pool's doing, and no part of the function that gives the connection back
            session.notice_other_traffic()
            if session.is_reset:  # with nothing to undo, the round trip would cost more than hits save
                return "RESET"
            await (run := _Execution(session, send)).run(Effect.UNKNOWN)
        finally:
            session.end_turn()
        session.is_reset = True
        return run.result

    async def prepare(self, query: str, **options: Any) -> Any:
        send = partial(super().prepare, query, **options)
        statement = await self.pgfresh_plain.send(send, f"PREPARE {query}", Effect.NOTHING, gives_rows=False)
        if type(bare := unwrapped(statement)) is PreparedStatement:
            bare.__class__ = _Statement
        if (
            not bare.get_name()
        ):  # our own queries take its place on the server, so each run must send it again
            bare._state.mark_unprepared()  # noqa: SLF001 - as the driver does when it keeps no statements
        return statement

    def cursor(self, query: str, *args: Any, **kwargs: Any) -> Any:
        self.pgfresh_plain.goes_unseen(query)
        return super().cursor(query, *args, **kwargs)

    def _set_proxy(self, proxy: Any) -> None:
        """A pool calls this as it hands the connection out and takes it back, and has no public hook."""
        super()._set_proxy(proxy)
        session = self.pgfresh_plain
        if proxy is None:
            session.released()
            return
        if session.pool is None:
            session.released()
            session.pool = proxy._holder._pool  # noqa: SLF001
            session.join(origin_of(session.pool))
            session.was_set_up()
        session.taken()

    def _cleanup(self) -> None:
        """Each way of closing it ends here."""
        super()._cleanup()
        self.pgfresh_plain.released()


def _passing_on(name: str, effect: Effect) -> Callable[..., Any]:
    async def run(connection: Any, /, *args: Any, **kwargs: Any) -> Any:
        send = partial(getattr(_Driver, name), connection, *args, **kwargs)
        sql = args[0] if args and not name.endswith("_table") else name  # a table's name is no statement
        return await connection.pgfresh_plain.send(send, sql, effect)

    return run


for _name in (*_WRITING, *_READING):
    setattr(
        CachingConnection, _name, _passing_on(_name, Effect.WRITE if _name in _WRITING else Effect.UNKNOWN)
    )
