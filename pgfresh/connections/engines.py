"""Follows SQLAlchemy's engines through its events: their connections, hooks and statements."""

import asyncio
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import cache, partial
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine, NullPool, Pool, QueuePool, event, orm
from sqlalchemy.exc import DisconnectionError
from sqlalchemy.util import greenlet_spawn

from db_triggers.freshness import waiting
from db_triggers.freshness.generations import tick
from db_triggers.freshness.rounds import Waiter
from pgfresh.connections.guard import notice_statement
from pgfresh.connections.handles import NO_TRANSLATION, Repeat, Translation, wire_for
from pgfresh.connections.identity_maps import describe_callers, held_by, note_use
from pgfresh.connections.origins import Origin
from pgfresh.connections.session import Session, complete
from pgfresh.connections.statement_hooks import EVENTS, may_send
from pgfresh.connections.usage import orm_sessions
from pgfresh.connections.wire import WRITE, Row, Status, Wire, as_text
from pgfresh.core.hit import enclosing_load, given
from pgfresh.core.refusals import UNUSABLE, Refusal, RefusedError

T = TypeVar("T")

# The key of a connection's `Session` in its pool's `info`.
SESSION = "pgfresh_session"
# An execution option: the statement and parameters to send, as hooks have rewritten them once already.
AS_TRACED = "pgfresh_as_traced"

# Hooks from these packages only watch.
_WATCHERS = ("pgfresh.", "sqlalchemy.engine.default", "ddtrace.", "opentelemetry.", "sentry_sdk.")
# What every engine does as it connects, and sessions that choose a bind by the model alone.
_SET_UP = ("sqlalchemy.engine.create", "sqlalchemy.util.langhelpers")
_FIXED_ROUTES = ("sqlalchemy.orm.", "flask_sqlalchemy.")
_ROUTED = Refusal("its session chooses an engine in get_bind()", "Give vary= whatever that depends on.")
_TRANSLATED = Refusal(
    "its engine is used with a schema_translate_map, and it is not given the session",
    "Pass it the session, or give vary= the tenant.",
)
_FILTERED = Refusal(
    "its session has a do_orm_execute hook, which may add a tenant's filter to any query",
    "Give vary= whatever the hook depends on.",
)
SET_PER_STATEMENT = Refusal(
    "a hook of its engine may change the session as each statement is sent",
    "Give vary= whatever the hook depends on.",
)


def has_hooks(*collections: Iterable[Any], besides: tuple[str, ...] = ()) -> bool:
    for collection in filter(None, collections):
        for hook in collection:
            module = getattr(getattr(hook, "func", hook), "__module__", None) or ""
            if not (module.startswith(_WATCHERS) or module.startswith(besides)):
                return True
    return False


def needs_vary(session: orm.Session) -> Refusal | None:
    if has_hooks(session.dispatch.do_orm_execute):
        return _FILTERED
    return None if getattr(session.get_bind, "__module__", "").startswith(_FIXED_ROUTES) else _ROUTED


class EngineSession(Session):
    """Knows, weakly, the `Connection` and the ORM's session through which it was last used."""

    connection: Callable[[], Connection | None] = type(None)
    orm_session: Callable[[], orm.Session | None] = type(None)

    def objects(self) -> tuple[int, list[object]]:
        return id(session := self.orm_session()), held_by(session)

    def released(self) -> None:
        self.orm_session = type(None)
        super().released()


class EngineOrigin(Origin):
    """Shared by an engine and the copies that `execution_options` makes of it."""

    def __init__(self, dialect: Any) -> None:
        super().__init__()
        self._dialect = weakref.ref(dialect)
        self._engine: Callable[[], Engine | None] = type(None)
        self.hooked = self.hooked_by_orm = False
        """Whether it, or an ORM session of it, was seen to have hooks at checkout or begin."""
        self.translated = False
        """Whether anyone has used it with another `schema_translate_map` than the engine's own."""
        self.needs_vary: Refusal | None = None

    def is_gone(self) -> bool:
        return self._dialect() is None

    def sets_state_late(self, held: Sequence[Session] = ()) -> bool:
        late = self.hooked or self.hooked_by_orm or self.uneven
        return late and not any(each.wire.status() is Status.OPEN for each in held)

    def refusal(self) -> Refusal | None:
        return self.needs_vary or (_TRANSLATED if self.translated else None)

    def lend(self, shares: bool, waiter: Waiter) -> AbstractAsyncContextManager[Repeat]:
        held = [each for each in self.sessions() if shares and each.is_callers()]
        bind = held[0].connection() if held and isinstance(held[0], EngineSession) else self._engine()
        if bind is None:
            raise RefusedError(UNUSABLE)
        return lend_connection(bind, waiter)

    def look_at(self, bind: Engine | Connection) -> None:
        if self._engine() is None:  # the original, as a copy may not last
            self._engine = weakref.ref(getattr(bind.engine, "_proxied", bind.engine))
        dispatch: Any = bind.dispatch
        pool: Any = bind.engine.pool
        self.hooked |= has_hooks(pool.dispatch.checkout, dispatch.engine_connect, dispatch.begin)
        if isinstance(pool, NullPool):  # each checkout connects anew
            connecting = [pool._creator], pool.dispatch.connect, bind.dialect.dispatch.do_connect  # noqa: SLF001
            self.hooked |= has_hooks(*connecting, besides=_SET_UP)
        for name, positions in EVENTS.items():
            # Most only count or log statements. Those of an engine whose sessions differ may not.
            hooks = getattr(dispatch, name)
            is_suspect = self.uneven and has_hooks(hooks)
            if is_suspect or (hooks and any(may_send(hook, positions, _WATCHERS) for hook in hooks)):
                self.needs_vary = SET_PER_STATEMENT


def origin_of(dialect: Any) -> EngineOrigin:
    origin: EngineOrigin | None = dialect.__dict__.get("pgfresh_origin")
    return origin or dialect.__dict__.setdefault("pgfresh_origin", EngineOrigin(dialect))


class _UnknownWire(Wire):
    """Another driver, or a proxy that hides it. Anything may have been sent, and committed, at any time."""

    KNOWN = False

    def __init__(self, connection: Any, *, is_async: bool) -> None:
        self._connection = connection
        self.waiter = waiting.ASYNCIO if is_async else waiting.THREAD

    def status(self) -> Status:
        return Status.IDLE

    def autocommit(self) -> bool:
        return True

    def isolation(self) -> str | None:
        return None

    def traffic(self) -> int:
        return tick()

    def conversions(self) -> int:
        return 0

    async def rows(self, sql: str) -> list[Row]:
        def fetch() -> list[Row]:
            cursor = self._connection.cursor()
            cursor.execute(sql)
            return [as_text(row) for row in cursor.fetchall()]

        return await _call_sync(fetch, is_async=self.waiter is waiting.ASYNCIO)


async def _call_sync(function: Callable[[], T], *, is_async: bool) -> T:
    return await greenlet_spawn(function) if is_async else function()


def session_of(pooled: Any, dialect: Any) -> EngineSession | None:
    """`None` while the dialect inspects its first connection."""
    try:
        info = pooled.info
    except NotImplementedError:
        return None
    if SESSION not in info:
        adapter = pooled.dbapi_connection
        wire = wire_for(pooled.driver_connection, adapter) or _UnknownWire(adapter, is_async=dialect.is_async)
        info[SESSION] = EngineSession(wire, origin_of(dialect))
        info[SESSION].untouched = wire.status() is Status.IDLE
        info[SESSION].was_set_up()
    session: EngineSession = info[SESSION]
    return session


def checked_out(_connection: object, _record: object, pooled: Any) -> None:
    """This comes after the set-up that all connections get, and before the application's own hooks."""
    dialect = pooled._pool._dialect  # noqa: SLF001 - nothing public leads from a pool to its engine
    if getattr(dialect, "name", None) == "postgresql" and (session := session_of(pooled, dialect)):
        session.taken()
        if session.may_have_timed_out():  # a function's hits leave its connections in the pool
            raise DisconnectionError("It has been idle for as long as idle_session_timeout allows.")


def checked_in(_connection: object, record: Any) -> None:
    if record is not None and (session := record.info.get(SESSION)):
        session.released()


@cache
def notice_all_engines() -> None:
    """Lets a cached function see which connections its load uses, though it was not told of them."""
    event.listen(Pool, "checkout", checked_out)
    event.listen(Pool, "checkin", checked_in)
    event.listen(orm.Session, "after_begin", _began)
    event.listen(orm.Session, "after_transaction_create", note_use)
    orm_sessions.append(describe_callers)
    for name in ("set_connection_execution_options", "set_engine_execution_options"):
        event.listen(Engine, name, _given_options)
    for name in ("do_execute", "do_execute_no_params", "do_executemany"):
        event.listen(Engine, name, _executing)


def _began(session: orm.Session, _transaction: object, connection: Connection) -> None:
    origin = origin_of(connection.dialect)
    if connection.dialect.name == "postgresql" and (
        ours := session_of(connection.connection, connection.dialect)
    ):
        ours.orm_session = weakref.ref(session)
    origin.hooked_by_orm |= has_hooks(session.dispatch.after_begin)
    origin.needs_vary = origin.needs_vary or needs_vary(session)


def _given_options(bind: Engine | Connection, options: Any) -> None:
    origin = origin_of(bind.dialect)
    is_being_made = type(bind) is Engine and origin.initial is None
    origin.translated |= "schema_translate_map" in options and not is_being_made


def _executing(_cursor: object, sql: str, *parameters_and_context: Any) -> None:
    """The last event before a statement is sent, so the application's hooks have had their turn."""
    context = parameters_and_context[-1]
    if context is None:
        return
    if (request := given()) and not (context.is_crud or origin_of(context.dialect).feed):
        request.miss_something()
    if context.dialect.name != "postgresql":
        return
    connection, origin = context.root_connection, origin_of(context.dialect)
    if (session := session_of(connection.connection, context.dialect)) is None:
        return
    session.note_change(sql)
    if session.untouched and session.wire.KNOWN and session.has_other_traffic():
        origin.uneven |= has_hooks(connection.dispatch.before_cursor_execute)
    session.before_statement()
    session.connection = weakref.ref(connection)
    if origin.server and not session.followed and WRITE.match(sql):
        complete(session.identify_server())
    if load := enclosing_load():
        origin.look_at(connection)
        translation = NO_TRANSLATION if context.is_text else translation_of(context.execution_options)
        own = connection.engine.get_execution_options() if type(connection.engine) is Engine else {}
        origin.translated |= bool(translation) and translation != translation_of(own)
        complete(notice_statement(load, session, sql, translation))


def translation_of(options: Any) -> Translation:
    schemas = options.get("schema_translate_map")
    # SQLAlchemy adds this key to the application's own dictionary, as another spelling of `None`.
    return frozenset(pair for pair in schemas.items() if pair[0] != "_none") if schemas else NO_TRANSLATION


@asynccontextmanager
async def lend_connection(
    bind: Engine | Connection, waiter: Waiter, *, is_callers: bool | None = None
) -> AsyncIterator[Repeat]:
    """`is_callers` says whether a connection's transaction goes on afterwards. By default, if it has one."""
    run = runner(bind, waiter)
    if isinstance(bind, Engine) and not has_spare(bind.pool):
        raise RefusedError(UNUSABLE)
    connection: Connection = await run(bind.connect) if isinstance(bind, Engine) else bind
    was_begun = connection.in_transaction()
    wire = session_of(connection.connection, bind.dialect).wire  # type: ignore[union-attr]

    def repeat(sql: str, parameters: Any) -> None:
        must_survive = was_begun if is_callers is None else is_callers
        can_nest = not wire.autocommit() or wire.status() is Status.OPEN
        with connection.begin_nested() if must_survive and can_nest else nullcontext():
            options = {"no_parameters": parameters is None, AS_TRACED: (sql, parameters)}
            connection.exec_driver_sql(sql, parameters, options).close()

    try:
        yield lambda sql, parameters, _: run(partial(repeat, sql, parameters))
    finally:
        if not was_begun:
            await run(connection.rollback if connection is bind else connection.close)


def runner(bind: Engine | Connection, waiter: Waiter) -> Callable[[Callable[[], Any]], Awaitable[Any]]:
    """Calls SQLAlchemy's synchronous side, without blocking an event loop."""
    if waiter is waiting.ASYNCIO and not bind.dialect.is_async:
        return asyncio.to_thread
    return partial(_call_sync, is_async=bind.dialect.is_async)


def has_spare(pool: Pool) -> bool:
    """If not, a checkout might wait for the connection that our own caller holds, or share it."""
    if not isinstance(pool, QueuePool):
        return isinstance(pool, NullPool)
    most: int = pool._max_overflow  # noqa: SLF001 - nothing public gives it
    return pool.checkedin() > 0 or most < 0 or pool.overflow() < most
