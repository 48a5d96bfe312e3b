"""What a SQLAlchemy engine, connection or session stands for, when a function is given one."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from sqlalchemy import Connection, Engine, orm

from db_triggers.freshness import waiting
from db_triggers.freshness.rounds import Waiter
from pgfresh.connections.engines import (
    SET_PER_STATEMENT,
    EngineOrigin,
    has_hooks,
    has_spare,
    lend_connection,
    needs_vary,
    origin_of,
    runner,
    session_of,
    translation_of,
)
from pgfresh.connections.handles import NO_TRANSLATION, Handle, Repeat
from pgfresh.connections.identity_maps import has_unsent, held_by, notes_on
from pgfresh.connections.origins import Origin
from pgfresh.connections.session import Session
from pgfresh.core.refusals import UNUSABLE, RefusedError
from pgfresh.interruptions import raise_if_signalled


def _sessions(connections: Iterable[Connection]) -> list[Session]:
    live = [each for each in connections if _is_ours(each) and not each.closed and not each.invalidated]
    return [session for each in live if (session := session_of(each.connection, each.dialect))]


def _is_ours(bind: Engine | Connection) -> bool:
    return bind.dialect.name == "postgresql"


def _bind(bind: Engine | Connection) -> Handle:
    origin = origin_of(bind.dialect)
    handle = Handle(origins=[origin], translation=translation_of(bind.get_execution_options()))
    handle.late, handle.needs_vary = _is_late(bind, origin), origin.needs_vary
    handle.sessions = _sessions([bind]) if isinstance(bind, Connection) else ()
    handle.lend = lambda _, waiter: lend_connection(bind, waiter)
    if isinstance(bind, Connection) or not origin.hooked_by_orm:  # whose hooks only a session would run
        handle.borrow, handle.is_pool = partial(_borrow, bind), isinstance(bind, Engine)
    return handle


def _is_late(bind: Engine | Connection, origin: EngineOrigin) -> bool:
    origin.look_at(bind)
    if not (origin.sets_state_late() and _is_ours(bind)):
        return False
    return isinstance(bind, Engine) or (not bind.in_transaction() and has_hooks(bind.dispatch.begin))


@asynccontextmanager
async def _borrow(bind: Engine | Connection) -> AsyncIterator[list[Session]]:
    call = runner(bind, waiting.THREAD)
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
    """Every hit of a function that is given a session comes here, so it does nothing that can wait."""
    binds, used = binds_of(session), _connections(session)
    origins, translations, late, refusal = [], [], False, needs_vary(session)
    for bind in binds:
        origins.append(origin := origin_of(bind.dialect))
        translations.append(translation_of(bind.get_execution_options()))
        is_hooked = _is_late(bind, origin) or has_hooks(session.dispatch.after_begin)
        late |= is_hooked and bind not in used and _is_ours(bind)
        refusal = SET_PER_STATEMENT if origin.needs_vary is SET_PER_STATEMENT else refusal
    handle = Handle(_held(binds, used), origins, variant=tuple(translations), needs_vary=refusal, late=late)
    for options in (
        getattr(session, "execution_options", {}),
        *[c.get_execution_options() for c in used.values()],
    ):
        translations.append(translation_of(options))
    handle.translation = NO_TRANSLATION.union(*translations)
    handle.unsent = has_unsent(session)
    handle.borrow, handle.lend = partial(_borrow_from, session), partial(_lend_from, session)
    handle.objects, handle.notes = held_by(session), notes_on(session)
    return handle


def binds_of(session: orm.Session) -> list[Engine | Connection]:
    default = _default_bind(session)
    by_table = getattr(session, "binds", None) or getattr(session, "_Session__binds", None)
    if not by_table:
        return [] if default is None else [default]
    return [bind for bind in dict.fromkeys([default, *by_table.values()]) if bind is not None]


def _held(binds: Sequence[Engine | Connection], used: dict[Any, Connection]) -> list[Session]:
    connections = {*used.values(), *[bind for bind in binds if isinstance(bind, Connection)]}
    return _sessions(connections) if connections else []


@asynccontextmanager
async def _connected(
    session: orm.Session, binds: Sequence[Engine | Connection], waiter: Waiter = waiting.THREAD
) -> AsyncIterator[list[Connection]]:
    run, was_idle = runner(binds[0], waiter), not session.in_transaction()
    try:
        yield [await run(partial(session.connection, bind_arguments={"bind": bind})) for bind in binds]
    finally:
        if was_idle and (transaction := session.get_transaction()):
            await run(transaction.close)  # which, unlike a rollback, expires no objects


@asynccontextmanager
async def _borrow_from(session: orm.Session) -> AsyncIterator[list[Session]]:
    binds = [bind for bind in binds_of(session) if _is_ours(bind)]
    async with _connected(session, binds):
        yield _held(binds, _connections(session))


@asynccontextmanager
async def _lend_from(session: orm.Session, origin: Origin, waiter: Waiter) -> AsyncIterator[Repeat]:
    bind = next(bind for bind in binds_of(session) if origin_of(bind.dialect) is origin)
    if isinstance(bind, Engine) and bind not in _connections(session) and not has_spare(bind.pool):
        raise RefusedError(UNUSABLE)
    is_callers = session.in_transaction() or (isinstance(bind, Connection) and bind.in_transaction())
    async with (
        _connected(session, [bind], waiter) as [connection],
        lend_connection(connection, waiter, is_callers=is_callers) as repeat,
    ):
        yield repeat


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
