"""The session of a plain psycopg connection. It hears of all that is sent, as all goes through `wait`."""

import asyncio
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any

import psycopg

from db_triggers.freshness import waiting
from db_triggers.freshness.rounds import Waiter
from pgfresh.connections.psycopg import make_wire, origin_of
from pgfresh.connections.wire import Binding, Effect, Status
from pgfresh.core.refusals import UNUSABLE, RefusedError
from pgfresh.queries.plain.psycopg_results import RawExecution
from pgfresh.queries.plain.sessions import Origins, PlainSession

# Another caller may take the pool's last connection first.
SPARE_TIMEOUT = 0.05
_QUERYING = ("_execute_gen", "_stream_send_gen", "_declare_gen")
_CURSORS: dict[Binding, tuple[Any, Any]] = {
    Binding.SERVER: (psycopg.Cursor, psycopg.AsyncCursor),
    Binding.CLIENT: (psycopg.ClientCursor, psycopg.AsyncClientCursor),
    Binding.NUMBERED: (psycopg.RawCursor, psycopg.AsyncRawCursor),
}


class _Lock:
    """Takes the place of the connection's own, which whoever has the session's turn holds already."""

    def __init__(self, session: "PsycopgSession", lock: Any) -> None:
        self._session, self._lock = weakref.proxy(session), lock

    def __enter__(self) -> None:
        if not self._session.is_callers_turn():
            self._lock.acquire()

    async def __aenter__(self) -> None:
        if not self._session.is_callers_turn():
            await self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        if not self._session.is_callers_turn():
            self._lock.release()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lock, name)


class PsycopgSession(PlainSession):
    def __init__(self, connection: Any, origins: Origins) -> None:
        info = connection.info
        super().__init__(
            make_wire(connection), origins, ("psycopg", info.host, info.port, info.user, info.dbname)
        )
        self._connection = weakref.ref(connection)
        self._pool: Callable[[], Any] | None = None
        self._is_async = self.wire.waiter is waiting.ASYNCIO
        self._lock, connection.lock = connection.lock, _Lock(self, connection.lock)
        self.owes_transaction = False
        """Whether a hit has taken the place of the statement with which the driver would have begun one."""

    def is_callers_turn(self) -> bool:
        return self.turn is not None and self.turn == self._caller()

    async def in_turn(self, work: Callable[[], Coroutine[Any, Any, None]], waiter: Waiter) -> None:
        if waiter is not self.wire.waiter:  # an async function's recheck must not block its event loop
            await asyncio.to_thread(waiting.run_blocking, self.in_turn(work, self.wire.waiter))
            return
        if self._is_async:
            await self._lock.acquire()
        else:
            self._lock.acquire()
        try:
            self.turn = id(asyncio.current_task()) if self._is_async else threading.get_ident()
            await work()
        finally:
            self.end_turn()
            self._lock.release()

    def abort(self) -> None:
        if connection := self._connection():
            connection.pgconn.finish()

    async def execute(
        self, cursor: Any, send: Callable[[], Any], sql: str, parameters: Any, binary: bool
    ) -> None:
        """Leaves the result in the cursor. Call it in the session's turn."""
        variant = self.variant_for((self.wire.binding(cursor), binary))
        self.owes_transaction = False
        if replay := await self.answer(RawExecution(self, send, sql, parameters, cursor, variant)):
            self.owes_transaction = not self.wire.autocommit() and self.is_idle()
            replay.rows.put_in(cursor)  # type: ignore[attr-defined]

    def execution(self, sql: str, parameters: Any, manner: Any) -> RawExecution:
        binding, binary = manner
        cursor = _CURSORS[binding][self._is_async](self._connection())
        send = partial(cursor.execute, sql, parameters, binary=binary)
        return RawExecution(self, send, sql, parameters, cursor, self.variant_for(manner))

    @contextmanager
    def noticing(self, work: Any) -> Iterator[None]:
        """Around whatever the driver does by itself, such as a commit or a COPY. Its generator says what."""
        owner, _, name = getattr(work, "__qualname__", "").rpartition(".")
        is_ours = owner.startswith("_Wire.")  # and then its sender vouches for it
        # All else either begins the transaction or ends it.
        self.owes_transaction &= is_ours or owner == "BasePipeline" or name == "notifies"
        if is_ours or not self.followed:
            yield
            return
        is_block, was_idle = owner == "BaseTransaction", self.is_idle()
        is_end, is_setting = name in ("_commit_gen", "_rollback_gen"), name.startswith("_set_")
        if not (is_block or is_end or is_setting):
            self.goes_unseen(work.gi_frame.f_locals.get("query") if name in _QUERYING else None)
        try:
            yield
        except BaseException:
            self.ran(Effect.COMMIT)
            raise
        if is_end or (self.is_idle() and (is_block or is_setting)):
            self.after_transaction(committed=name != "_rollback_gen")
            return
        if is_block:  # a rollback to a savepoint undoes SET
            self.ran(Effect.UNKNOWN if self.tainted else Effect.NOTHING)
        else:  # a pipeline may have committed, though its status does not show that
            self.ran(Effect.COMMIT if self.wire.status() is Status.UNUSABLE else Effect.UNKNOWN)
        self.began = 0 if was_idle else self.began
        self.before_statement()

    def lent_by(self, pool: Any) -> None:
        """A pool takes a new connection, has it configured, and then hands it out or, as `None`, keeps it."""
        self.owes_transaction = False
        if self._pool is None and pool is not None:
            self._pool, self.is_being_set_up = weakref.ref(pool), True
            self.join(origin_of(pool))
            return
        if self.is_being_set_up:
            self.is_being_set_up = False
            self.was_set_up()
        if pool is None:
            self.released()
        else:
            self.taken()

    @asynccontextmanager
    async def spare(self) -> AsyncIterator[PlainSession]:
        pool: Any = self._pool and self._pool()
        if pool is None or not pool.get_stats()["pool_available"]:
            raise RefusedError(UNUSABLE)
        if self._is_async:
            async with pool.connection(SPARE_TIMEOUT) as connection:
                yield connection.pgfresh_plain
        else:
            with pool.connection(SPARE_TIMEOUT) as connection:
                yield connection.pgfresh_plain
