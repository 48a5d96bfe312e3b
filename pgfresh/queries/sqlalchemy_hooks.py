"""Puts a query cache between a SQLAlchemy engine and its driver.

The hooks replace methods of the engine's own dialect object. Events would not do: SQLAlchemy has none for
after a commit, nor for a ping.
"""

import asyncio
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from sqlalchemy import Engine, event
from sqlalchemy.util import await_only

from db_triggers.tracers import HIT
from pgfresh.connections.engines import AS_TRACED, origin_of, session_of
from pgfresh.connections.session import Session, complete
from pgfresh.connections.wire import Effect
from pgfresh.core import hit
from pgfresh.queries import refusals
from pgfresh.queries.cache import QueryCache
from pgfresh.queries.execution import Execution


class _GreenletLock:
    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    def __enter__(self) -> None:
        await_only(self._lock.acquire())

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class _Followed:
    """A connection's session, with a lock. Callers may share it, and one's write must not land in another's
    discovery, which is rolled back."""

    def __init__(self, session: Session, connection: object, *, is_async: bool) -> None:
        self.session = session
        self._connection = connection  # so that its id is not used again while this lives
        self._lock: AbstractContextManager[Any] = _GreenletLock() if is_async else threading.RLock()

    def __enter__(self) -> Session:
        self._lock.__enter__()
        if self.session.wire.OWES_TRANSACTIONS:
            self.session.wire.owe_transaction(False)
        return self.session

    def __exit__(self, *exception: Any) -> None:
        self._lock.__exit__(*exception)


class EngineHooks:
    def __init__(self, engine: Engine, cache: QueryCache) -> None:
        self._engine, self._dialect = engine, engine.dialect
        self._cache = cache
        # By the DB-API connection's id. The pool's record owns each, and drops it with the connection.
        self._followed = WeakValueDictionary[int, _Followed]()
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
            from pgfresh.connections.psycopg2 import connect_observed  # the driver is optional

            self._hooks["connect"] = connect_observed
        self._replaced: dict[str, Any] = {}

    def install(self) -> None:
        dialect = self._dialect
        self._replaced = {name: vars(dialect)[name] for name in self._hooks.keys() & vars(dialect).keys()}
        for name, hook in self._hooks.items():
            setattr(dialect, name, partial(hook, getattr(dialect, name)))
        event.listen(self._engine, "checkout", self._checkout)
        event.listen(self._engine, "checkin", self._checkin)
        self._cache.follow(origin_of(dialect))

    def remove(self) -> bool:
        """Returns whether the hooks were still there."""
        if not self._hooks:
            return False
        origin_of(self._dialect).feed = None
        event.remove(self._engine, "checkout", self._checkout)
        event.remove(self._engine, "checkin", self._checkin)
        for name in self._hooks:
            delattr(self._dialect, name)
        vars(self._dialect).update(self._replaced)
        self._hooks = {}
        return True

    def _follow(self, pooled: Any) -> _Followed | None:
        followed = self._followed.get(id(pooled.dbapi_connection))
        if followed is None and (session := session_of(pooled, self._dialect)):
            followed = _Followed(session, pooled.dbapi_connection, is_async=self._dialect.is_async)
            self._followed[id(pooled.dbapi_connection)] = pooled.info["pgfresh_followed"] = followed
        return followed

    def _execute(self, execute: Any, cursor: Any, sql: str, parameters: Any, context: Any = None) -> None:
        if context is not None and AS_TRACED in context.execution_options:
            sql, parameters = context.execution_options[AS_TRACED]
        self._answer(partial(execute, cursor, sql, parameters, context), cursor, sql, parameters, context)

    def _execute_without_parameters(self, execute: Any, cursor: Any, sql: str, context: Any = None) -> None:
        if context is not None and AS_TRACED in context.execution_options:
            sql, _ = context.execution_options[AS_TRACED]
        self._answer(partial(execute, cursor, sql, context), cursor, sql, None, context)

    def _execute_many(
        self, execute: Any, cursor: Any, sql: str, parameters: Any, context: Any = None
    ) -> None:
        self._answer(
            partial(execute, cursor, sql, parameters, context), cursor, sql, None, context, many=True
        )

    def _answer(
        self,
        send: Callable[[], None],
        cursor: Any,
        sql: str,
        parameters: Any,
        context: Any,
        many: bool = False,
    ) -> None:
        if context is None or (followed := self._follow(context.root_connection.connection)) is None:
            return send()
        with followed as session:
            run = Execution(session, send, sql, parameters, cursor, session.variant())
            if many or context.is_crud or context.isddl:
                complete(self._cache.pass_through(run, Effect.WRITE))
            elif cursor is not context.cursor or _is_server_side(cursor):
                self._cache.note_uncached(run, refusals.SERVER_SIDE)
                complete(self._cache.pass_through(run))
            elif replay := complete(self._cache.answer(run)):
                context.cursor = replay
                # OpenTelemetry does not make this span the current one, and offers no other way to it.
                if run.was_hit and (span := getattr(context, "_otel_span", None)):
                    span.set_attribute(HIT, True)
                if session.wire.OWES_TRANSACTIONS:
                    session.wire.owe_transaction(True)
        return None

    def _end(self, commits: bool, end: Any, connection: Any) -> None:
        if followed := self._followed.get(id(getattr(connection, "dbapi_connection", connection))):
            with followed as session:
                session.end_transaction(partial(end, connection), commits=commits)
            return
        try:
            end(connection)
        finally:
            if commits:
                hit.committed()

    def _end_two_phase(self, commits: bool, end: Any, connection: Any, *args: Any, **kwargs: Any) -> None:
        """It takes no lock, as the dialect may do the work through the other hooks."""
        followed, end = self._follow(connection.connection), partial(end, connection, *args, **kwargs)
        try:
            followed.session.end_transaction(end, commits=commits) if followed else end()
        finally:
            if commits:  # perhaps what another connection prepared
                hit.committed()

    def _ping(self, ping: Any, connection: Any) -> Any:
        followed = self._followed.get(id(connection))
        return followed.session.ping(partial(ping, connection)) if followed else ping(connection)

    def _checkout(self, _connection: Any, _record: object, pooled: Any) -> None:
        if followed := self._follow(pooled):
            followed.session.taken()

    def _checkin(self, connection: Any, _record: object) -> None:
        if followed := self._followed.get(id(connection)):
            followed.session.released()
        else:  # it was taken before `install`, or was lost, perhaps in the middle of a commit
            hit.committed()


def _is_server_side(cursor: Any) -> bool:
    return bool(getattr(cursor, "server_side", False) or getattr(cursor, "name", None))
