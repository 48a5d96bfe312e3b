"""Puts a query cache between a SQLAlchemy engine and its driver.

The hooks replace methods of the engine's own dialect object. Events would not do: SQLAlchemy has none for
after a commit, nor for a ping.
"""

import asyncio
import math
import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from sqlalchemy import Engine, event

from db_triggers.errors import InputError
from db_triggers.freshness import waiting
from pgfresh.core import context as units
from pgfresh.drivers.sqlalchemy import GREENLET, PROBE, SESSION
from pgfresh.queries import refusals
from pgfresh.queries.cache import QueryCache
from pgfresh.queries.session import Effect, Session
from pgfresh.queries.wires import wire_for
from pgfresh.queries.wires.unknown import UnknownWire


class _GreenletLock:
    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    def __enter__(self) -> None:
        GREENLET.run(self._lock.acquire())

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class _Session(Session):
    def __init__(self, pooled: Any, cache: QueryCache, *, is_async: bool) -> None:
        try:
            wire = wire_for(pooled.driver_connection, pooled.dbapi_connection)
        except InputError:
            wire = UnknownWire(GREENLET if is_async else waiting.THREAD)
        super().__init__(wire, cache.planner.epoch)
        if isinstance(wire, UnknownWire):
            self.bar(refusals.WRAPPED, until=math.inf)
        self.turn = _GreenletLock() if is_async else threading.RLock()
        """Drivers let callers share a connection. One's write must not land in another's discovery."""
        self._number = units.tick()

    def variant(self) -> Hashable:
        """A connection that converts values in a way of its own shares no results."""
        conversions = self.wire.conversions()
        return (self._number, conversions) if conversions else None


class Hooks:
    def __init__(self, engine: Engine, cache: QueryCache) -> None:
        self._engine = engine
        self._cache = cache
        # By the DB-API connection's id. The pool's record owns a session, and drops it with the connection.
        self._sessions = WeakValueDictionary[int, _Session]()
        self._hooks: dict[str, Callable[..., Any]] = {
            "do_execute": self._execute,
            "do_execute_no_params": self._execute_without_parameters,
            "do_executemany": self._execute_many,
            "do_commit": partial(self._end, True),
            "do_rollback": partial(self._end, False),
            "do_commit_twophase": partial(self._end_two_phase, True),
            "do_rollback_twophase": partial(self._end_two_phase, False),
            "do_ping": self._ping,
        }
        if engine.dialect.driver == "psycopg2":
            from pgfresh.queries.wires.psycopg2 import connect_observed  # the driver is optional

            self._hooks["connect"] = connect_observed
        self._replaced: dict[str, Any] = {}

    def install(self) -> None:
        dialect = self._engine.dialect
        self._replaced = {name: vars(dialect)[name] for name in self._hooks.keys() & vars(dialect).keys()}
        for name, hook in self._hooks.items():
            setattr(dialect, name, partial(hook, getattr(dialect, name)))
        event.listen(self._engine, "checkout", self._checkout)
        event.listen(self._engine, "checkin", self._checkin)

    def remove(self) -> bool:
        """Returns whether the hooks were still there."""
        if not self._hooks:
            return False
        event.remove(self._engine, "checkout", self._checkout)
        event.remove(self._engine, "checkin", self._checkin)
        for name in self._hooks:
            delattr(self._engine.dialect, name)
        vars(self._engine.dialect).update(self._replaced)
        for session in list(self._sessions.values()):
            session.abandon()
        self._hooks = {}
        return True

    def _session(self, context: Any) -> _Session | None:
        return None if context is None else self._follow(context.root_connection.connection)

    def _follow(self, pooled: Any) -> _Session | None:
        session = self._sessions.get(id(pooled.dbapi_connection))
        if session is None:
            try:
                info = pooled.info
            except NotImplementedError:  # the dialect is inspecting its first connection
                return None
            session = _Session(pooled, self._cache, is_async=self._engine.dialect.is_async)
            # With the connection, so that its id is not used again while the session lives.
            info[SESSION] = session, pooled.dbapi_connection
            self._sessions[id(pooled.dbapi_connection)] = session
        return session

    def _execute(self, execute: Any, cursor: Any, sql: str, parameters: Any, context: Any = None) -> None:
        self._answer(partial(execute, cursor, sql, parameters, context), cursor, sql, parameters, context)

    def _execute_without_parameters(self, execute: Any, cursor: Any, sql: str, context: Any = None) -> None:
        self._answer(partial(execute, cursor, sql, context), cursor, sql, None, context)

    def _answer(self, run: Callable[[], None], cursor: Any, sql: str, parameters: Any, context: Any) -> None:
        session = self._session(context)
        if session is None:
            run()
            return
        with session.turn:
            session.wire.owe_transaction(False)
            if context.execution_options.get(PROBE):
                session.notice_other_traffic()
                session.run(run, Effect.NOTHING)
            elif context.is_crud or context.isddl:
                self._cache.pass_through(session, run, Effect.WRITE)
            elif cursor is not context.cursor or _is_server_side(cursor):
                self._cache.pass_through(session, run)
            elif replay := self._cache.execute(session, sql, parameters, cursor, run, session.variant()):
                context.cursor = replay
                session.wire.owe_transaction(True)

    def _execute_many(
        self, execute: Any, cursor: Any, sql: str, parameters: Any, context: Any = None
    ) -> None:
        run = partial(execute, cursor, sql, parameters, context)
        if session := self._session(context):
            with session.turn:
                session.wire.owe_transaction(False)
                self._cache.pass_through(session, run, Effect.WRITE)
        else:
            run()

    def _end(self, committed: bool, end: Any, connection: Any) -> None:
        session = self._sessions.get(id(getattr(connection, "dbapi_connection", connection)))
        if session is None:
            try:
                end(connection)
            finally:
                if committed:
                    units.committed()
            return
        with session.turn:
            session.wire.owe_transaction(False)
            session.notice_other_traffic()
            try:
                end(connection)
            finally:
                session.after_transaction(committed=committed)

    def _end_two_phase(self, committed: bool, end: Any, connection: Any, *args: Any, **kwargs: Any) -> None:
        """It takes no turn, as the dialect may do the work through the other hooks."""
        session = self._sessions.get(id(connection.connection.dbapi_connection))
        if session:
            session.notice_other_traffic()
        try:
            end(connection, *args, **kwargs)
        finally:
            if session:
                session.after_transaction(committed=committed)
            if committed:  # perhaps what another connection prepared
                units.committed()

    def _ping(self, ping: Any, connection: Any) -> Any:
        session = self._sessions.get(id(connection))
        if session is None:
            return ping(connection)
        session.notice_other_traffic()
        return session.run(partial(ping, connection), Effect.NOTHING)

    def _checkout(self, _connection: Any, _record: object, pooled: Any) -> None:
        self._follow(pooled)  # after the setup that all connections get, and before the application's own

    def _checkin(self, connection: Any, _record: object) -> None:
        if session := self._sessions.get(id(connection)):
            session.released()
        else:  # it was taken before `install`, or was lost, perhaps in the middle of a commit
            units.committed()


def _is_server_side(cursor: Any) -> bool:
    return bool(getattr(cursor, "server_side", False) or getattr(cursor, "name", None))
