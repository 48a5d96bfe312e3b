"""SQLAlchemy's engines, connections and sessions."""

import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import cache, partial
from itertools import chain
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine, NullPool, Pool, event, orm
from sqlalchemy.exc import DisconnectionError
from sqlalchemy.util import greenlet_spawn

from db_triggers.freshness import waiting
from db_triggers.freshness.generations import tick
from pgfresh.connections import settings
from pgfresh.connections.guard import notice_statement
from pgfresh.connections.handles import NO_TRANSLATION, Handle, Translation, wire_for
from pgfresh.connections.session import Origin, Session, complete
from pgfresh.connections.wire import WRITE, Row, Status, Wire, as_text
from pgfresh.core.hit import enclosing_load
from pgfresh.core.refusals import Refusal
from pgfresh.interruptions import raise_if_signalled

T = TypeVar("T")

# The key of a connection's `Session` in its pool's `info`.
SESSION = "pgfresh_session"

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
_SET_PER_STATEMENT = Refusal(
    "a hook of its engine changes the session as each statement is sent",
    "Give vary= whatever the hook depends on.",
)


def _has_hooks(*collections: Iterable[Any], besides: tuple[str, ...] = ()) -> bool:
    modules = [getattr(getattr(hook, "func", hook), "__module__", "") for hook in chain(*collections)]
    return not all(str(module).startswith(_WATCHERS + besides) for module in modules)


def _needs_vary(session: orm.Session) -> Refusal | None:
    if _has_hooks(session.dispatch.do_orm_execute):
        return _FILTERED
    return _ROUTED if _has_hooks([session.get_bind], besides=_FIXED_ROUTES) else None


class EngineOrigin(Origin):
    """Shared by an engine and the copies that `execution_options` makes of it."""

    def __init__(self, dialect: Any) -> None:
        super().__init__()
        self._dialect = weakref.ref(dialect)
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

    def look_at(self, bind: Engine | Connection) -> None:
        dispatch: Any = bind.dispatch
        pool: Any = bind.engine.pool
        self.hooked |= _has_hooks(pool.dispatch.checkout, dispatch.engine_connect, dispatch.begin)
        if isinstance(pool, NullPool):  # each checkout connects anew
            connecting = [pool._creator], pool.dispatch.connect, bind.dialect.dispatch.do_connect  # noqa: SLF001
            self.hooked |= _has_hooks(*connecting, besides=_SET_UP)
        # Most hooks on statements only count or log them. Those of an engine whose sessions differ may not.
        if self.uneven and _has_hooks(dispatch.before_execute, dispatch.before_cursor_execute):
            self.needs_vary = _SET_PER_STATEMENT


def origin_of(dialect: Any) -> EngineOrigin:
    own = vars(dialect)
    origin: EngineOrigin = own.get("pgfresh_origin") or own.setdefault(
        "pgfresh_origin", EngineOrigin(dialect)
    )
    return origin


class _UnknownWire(Wire):
    """Another driver, or a tracer's proxy. Anything may have been sent, and committed, at any time."""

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

        return await _call(fetch, is_async=self.waiter is waiting.ASYNCIO)


async def _call(function: Callable[[], T], *, is_async: bool) -> T:
    return await greenlet_spawn(function) if is_async else function()


def session_of(pooled: Any, dialect: Any) -> Session | None:
    """`None` while the dialect inspects its first connection."""
    try:
        info = pooled.info
    except NotImplementedError:
        return None
    if SESSION not in info:
        adapter = pooled.dbapi_connection
        wire = wire_for(pooled.driver_connection, adapter) or _UnknownWire(adapter, is_async=dialect.is_async)
        info[SESSION] = Session(wire, origin_of(dialect))
        info[SESSION].untouched = wire.status() is Status.IDLE
    session: Session = info[SESSION]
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
    for name in ("set_connection_execution_options", "set_engine_execution_options"):
        event.listen(Engine, name, _given_options)
    for name in ("do_execute", "do_execute_no_params", "do_executemany"):
        event.listen(Engine, name, _executing)


def _began(session: orm.Session, _transaction: object, connection: Connection) -> None:
    origin = origin_of(connection.dialect)
    origin.hooked_by_orm |= _has_hooks(session.dispatch.after_begin)
    origin.needs_vary = origin.needs_vary or _needs_vary(session)


def _given_options(bind: Engine | Connection, options: Any) -> None:
    origin = origin_of(bind.dialect)
    is_being_made = type(bind) is Engine and origin.initial is None
    origin.translated |= "schema_translate_map" in options and not is_being_made


def _executing(_cursor: object, sql: str, *parameters_and_context: Any) -> None:
    """The last event before a statement is sent, so the application's hooks have had their turn."""
    context = parameters_and_context[-1]
    if context is None or context.dialect.name != "postgresql":
        return
    connection, origin = context.root_connection, origin_of(context.dialect)
    if (session := session_of(connection.connection, context.dialect)) is None:
        return
    may_set = "set" in sql[:24].lower() or "set_config" in sql  # a quick look, as every statement comes here
    if may_set and (change := settings.changed_by(sql)):
        origin.altered.setdefault(session, set()).add(sql)
        origin.uneven |= change == "session"
    if session.untouched and session.wire.KNOWN and session.has_other_traffic():
        origin.uneven |= _has_hooks(connection.dispatch.before_cursor_execute)
    session.before_statement()
    if origin.server and not session.followed and WRITE.match(sql):
        complete(session.identify_server())
    if load := enclosing_load():
        origin.look_at(connection)
        translation = NO_TRANSLATION if context.is_text else _translation(context.execution_options)
        own = connection.engine.get_execution_options() if type(connection.engine) is Engine else {}
        origin.translated |= bool(translation) and translation != _translation(own)
        complete(notice_statement(load, session, sql, translation))


def _translation(options: Any) -> Translation:
    schemas = options.get("schema_translate_map")
    # SQLAlchemy adds this key to the application's own dictionary, as another spelling of `None`.
    return frozenset(pair for pair in schemas.items() if pair[0] != "_none") if schemas else NO_TRANSLATION


def _sessions(connections: Iterable[Connection]) -> list[Session]:
    live = [each for each in connections if _is_ours(each) and not each.closed and not each.invalidated]
    return [session for each in live if (session := session_of(each.connection, each.dialect))]


def _is_ours(bind: Engine | Connection) -> bool:
    return bind.dialect.name == "postgresql"


def _bind(bind: Engine | Connection) -> Handle:
    origin = origin_of(bind.dialect)
    origin.look_at(bind)
    handle = Handle(origins=[origin], translation=_translation(bind.get_execution_options()))
    handle.needs_vary, handle.late = origin.needs_vary, origin.sets_state_late() and _is_ours(bind)
    if isinstance(bind, Connection):
        handle.sessions = _sessions([bind])
        handle.late &= not bind.in_transaction() and _has_hooks(bind.dispatch.begin)
    if isinstance(bind, Connection) or not origin.hooked_by_orm:  # whose hooks only a session would run
        handle.borrow, handle.is_pool = partial(_borrow, bind), isinstance(bind, Engine)
    return handle


@asynccontextmanager
async def _borrow(bind: Engine | Connection) -> AsyncIterator[list[Session]]:
    call = partial(_call, is_async=bind.dialect.is_async)
    connection: Any = await call(bind.connect) if isinstance(bind, Engine) else bind
    try:
        await call(connection.begin)
        yield _sessions([connection])
    finally:
        await call(connection.close if isinstance(bind, Engine) else bind.rollback)


def _connections(session: orm.Session) -> dict[Any, Connection]:
    """Those of its transaction, under each bind that led to them."""
    transaction = session.get_transaction()
    return {bind: entry[0] for bind, entry in transaction._connections.items()} if transaction else {}  # noqa: SLF001 - nothing public lists them


def _session(session: orm.Session) -> Handle:
    by_table = getattr(session, "binds", None) or getattr(session, "_Session__binds", {})
    binds = [bind for bind in dict.fromkeys([_default_bind(session), *by_table.values()]) if bind is not None]
    each, used = [_bind(bind) for bind in binds], _connections(session)
    unconnected = [bind for bind in binds if bind not in used and _is_ours(bind)]

    def held() -> list[Session]:
        return _sessions({*_connections(session).values(), *[b for b in binds if isinstance(b, Connection)]})

    @asynccontextmanager
    async def borrow() -> AsyncIterator[list[Session]]:
        call, was_idle = (
            partial(_call, is_async=unconnected[0].dialect.is_async),
            not session.in_transaction(),
        )
        try:
            for bind in unconnected:
                await call(partial(session.connection, bind_arguments={"bind": bind}))
            yield held()
        finally:
            if was_idle and (transaction := session.get_transaction()):
                await call(transaction.close)  # which, unlike a rollback, expires no objects

    def remembered() -> set[str]:
        states = session.identity_map.all_states()
        return {table.name for state in states if not state.expired for table in state.mapper.tables}

    translations = [_translation(connection.get_execution_options()) for connection in used.values()]
    translations += [_translation(getattr(session, "execution_options", {}))]
    per_statement = any(handle.needs_vary is _SET_PER_STATEMENT for handle in each)
    hooked = any(handle.late for handle in each) or _has_hooks(session.dispatch.after_begin)
    return Handle(
        sessions=held(),
        origins=[origin for handle in each for origin in handle.origins],
        translation=NO_TRANSLATION.union(*translations, *[handle.translation for handle in each]),
        variant=tuple(handle.translation for handle in each),
        unsent=session.in_transaction() and bool(session.new or session.deleted or session.dirty),
        needs_vary=_SET_PER_STATEMENT if per_statement else _needs_vary(session),
        late=hooked and bool(unconnected),
        borrow=borrow,
        remembered=remembered,
    )


def _default_bind(session: orm.Session) -> Engine | Connection | None:
    if type(session).get_bind is orm.Session.get_bind:
        return session.bind
    try:
        return session.get_bind()
    except Exception as error:  # a session that routes may need a model to decide by
        raise_if_signalled(error)
        return session.bind


HANDLES: dict[str, Callable[[Any], Handle]] = {
    "Engine": _bind,
    "Connection": _bind,
    "Session": _session,
    "scoped_session": lambda scoped: _session(scoped()),
    "AsyncEngine": lambda engine: _bind(engine.sync_engine),
    "AsyncConnection": lambda connection: _bind(connection.sync_connection),
    "AsyncSession": lambda session: _session(session.sync_session),
    "async_scoped_session": lambda scoped: _session(scoped().sync_session),
}
