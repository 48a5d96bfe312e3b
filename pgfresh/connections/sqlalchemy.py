"""SQLAlchemy's engines, connections and sessions."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine, Pool, event, orm
from sqlalchemy.util import greenlet_spawn

from db_triggers.freshness import waiting
from db_triggers.freshness.generations import tick
from pgfresh.connections import settings
from pgfresh.connections.guard import notice_statement
from pgfresh.connections.handles import NO_TRANSLATION, Handle, Translation, wire_for
from pgfresh.connections.session import WRITE, Origin, Session, complete
from pgfresh.connections.wire import Row, Status, Wire, as_text
from pgfresh.core.hit import enclosing_load
from pgfresh.core.refusals import Refusal
from pgfresh.interruptions import raise_if_signalled

T = TypeVar("T")

# The key of a connection's `Session` in its pool's `info`.
SESSION = "pgfresh_session"

# Hooks from these packages only watch.
_WATCHERS = ("pgfresh.", "sqlalchemy.engine.default", "ddtrace.", "opentelemetry.", "sentry_sdk.")
_FILTERED = Refusal(
    "its session has a do_orm_execute hook, which may add a tenant's filter to any query",
    "Give vary= whatever the hook depends on.",
)
_SET_PER_STATEMENT = Refusal(
    "a hook of its engine changes the session as each statement is sent",
    "Give vary= whatever the hook depends on.",
)


def _has_hooks(*collections: Iterable[Any]) -> bool:
    for collection in collections:
        for hook in collection:
            if not str(getattr(getattr(hook, "func", hook), "__module__", "")).startswith(_WATCHERS):
                return True
    return False


class EngineOrigin(Origin):
    """Shared by an engine and the copies that `execution_options` makes of it."""

    def __init__(self) -> None:
        super().__init__()
        self.hooked = False
        """Whether a connection or an ORM session of it was seen to have hooks at checkout or begin."""
        self.needs_vary: Refusal | None = None

    def sets_state_late(self, held: Sequence[Session] = ()) -> bool:
        return (self.hooked or self.varies) and not any(each.wire.status() is Status.OPEN for each in held)

    def refusal(self) -> Refusal | None:
        return self.needs_vary

    def look_at(self, bind: Engine | Connection) -> None:
        dispatch: Any = bind.dispatch
        pool: Any = bind.engine.pool.dispatch
        self.hooked |= _has_hooks(pool.checkout, dispatch.engine_connect, dispatch.begin)
        # Most hooks on statements only count or log them. Those of an engine whose sessions differ may not.
        if self.varies and _has_hooks(dispatch.before_execute, dispatch.before_cursor_execute):
            self.needs_vary = _SET_PER_STATEMENT


def origin_of(dialect: Any) -> EngineOrigin:
    origin: EngineOrigin = vars(dialect).get("pgfresh_origin") or vars(dialect).setdefault(
        "pgfresh_origin", EngineOrigin()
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


def checked_in(_connection: object, record: Any) -> None:
    if record is not None and (session := record.info.get(SESSION)):
        session.released()


@cache
def notice_all_engines() -> None:
    """Lets a cached function see which connections its load uses, though it was not told of them."""
    event.listen(Pool, "checkout", checked_out)
    event.listen(Pool, "checkin", checked_in)
    event.listen(orm.Session, "after_begin", _began)
    for name in ("do_execute", "do_execute_no_params", "do_executemany"):
        event.listen(Engine, name, _executing)


def _began(session: orm.Session, _transaction: object, connection: Connection) -> None:
    origin, dispatch = origin_of(connection.dialect), session.dispatch
    origin.hooked |= _has_hooks(dispatch.after_begin)
    if _has_hooks(dispatch.do_orm_execute):
        origin.needs_vary = _FILTERED


def _executing(_cursor: object, sql: str, *parameters_and_context: Any) -> None:
    """The last event before a statement is sent, so the application's hooks have had their turn."""
    context = parameters_and_context[-1]
    if context is None or context.dialect.name != "postgresql":
        return
    connection, origin = context.root_connection, origin_of(context.dialect)
    if (session := session_of(connection.connection, context.dialect)) is None:
        return
    may_set = "set" in sql[:24].lower() or "set_config" in sql  # a quick look, as every statement comes here
    if (may_set and settings.changed_by(sql) == "session") or (
        session.untouched
        and session.wire.KNOWN
        and session.has_other_traffic()
        and _has_hooks(connection.dispatch.before_cursor_execute)
    ):
        origin.varies = True
    session.before_statement()
    if origin.server and not session.followed and WRITE.match(sql):
        complete(session.identify_server())
    if load := enclosing_load():
        origin.look_at(connection)
        translation = NO_TRANSLATION if context.is_text else _translation(context.execution_options)
        complete(notice_statement(load, session, sql, translation))


def _translation(options: Any) -> Translation:
    schemas = options.get("schema_translate_map")
    # SQLAlchemy adds this key to the application's own dictionary, as another spelling of `None`.
    return frozenset(pair for pair in schemas.items() if pair[0] != "_none") if schemas else NO_TRANSLATION


def _sessions(connections: Iterable[Connection]) -> list[Session]:
    live = [each for each in connections if not each.closed and not each.invalidated]
    return [session for each in live if (session := session_of(each.connection, each.dialect))]


def _bind(bind: Engine | Connection) -> Handle:
    origin = origin_of(bind.dialect)
    origin.look_at(bind)
    handle = Handle(origins=[origin], translation=_translation(bind.get_execution_options()))
    handle.needs_vary, handle.late = origin.refusal(), origin.sets_state_late()
    if isinstance(bind, Connection):
        handle.sessions = _sessions([bind])
        handle.late &= not bind.in_transaction() and _has_hooks(bind.dispatch.begin)
        handle.prepare = partial(_call, bind.begin, is_async=bind.dialect.is_async)
    return handle


def _session(session: orm.Session) -> Handle:
    by_table = getattr(session, "binds", None) or getattr(session, "_Session__binds", {})
    binds = [bind for bind in dict.fromkeys([_default_bind(session), *by_table.values()]) if bind is not None]
    each = [_bind(bind) for bind in binds]
    transaction = session.get_transaction()
    used = {entry[0] for entry in transaction._connections.values()} if transaction else set()  # noqa: SLF001 - nothing public lists them
    unconnected = [bind for bind in binds if bind not in transaction._connections] if transaction else binds  # noqa: SLF001
    dispatch = session.dispatch

    async def prepare() -> None:
        for bind in unconnected:
            connect = partial(session.connection, bind_arguments={"bind": bind})
            await _call(connect, is_async=bind.dialect.is_async)

    def remembered() -> set[str]:
        states = session.identity_map.all_states()
        return {table.name for state in states if not state.expired for table in state.mapper.tables}

    translations = [_translation(connection.get_execution_options()) for connection in used]
    translations += [_translation(getattr(session, "execution_options", {}))]
    return Handle(
        sessions=_sessions(used.union(bind for bind in binds if isinstance(bind, Connection))),
        origins=[origin for handle in each for origin in handle.origins],
        translation=NO_TRANSLATION.union(*translations, *[handle.translation for handle in each]),
        unsent=transaction is not None and bool(session.new or session.deleted or session.dirty),
        needs_vary=_FILTERED
        if _has_hooks(dispatch.do_orm_execute)
        else next((handle.needs_vary for handle in each if handle.needs_vary is _SET_PER_STATEMENT), None),
        late=bool(unconnected) and (any(handle.late for handle in each) or _has_hooks(dispatch.after_begin)),
        prepare=prepare,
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
