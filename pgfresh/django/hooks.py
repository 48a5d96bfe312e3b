"""Reports all that one of Django's `DatabaseWrapper` objects does to the query cache.

The hooks are attributes of the object, so they come before the methods of any backend's subclass.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from django.db import connections, router
from django.db.backends.base.base import NO_DB_ALIAS

from db_triggers.tracers import unwrapped
from pgfresh.connections.handles import wire_for
from pgfresh.connections.reach import Reach
from pgfresh.connections.usage import Answer
from pgfresh.core.hit import enclosing_load, given
from pgfresh.core.refusals import Refusal, warn_once
from pgfresh.django import cursors
from pgfresh.django.databases import database_named, disconnect_all
from pgfresh.django.sessions import DjangoSession, is_standby
from pgfresh.queries import learning, refusals
from pgfresh.values.kinds import per_class

UNFOLLOWED = Refusal("it runs on a database whose queries pgfresh does not follow")


def on_connection(connection: Any, **_: object) -> None:
    if connection.alias == NO_DB_ALIAS:
        # Django opens this one to create, clone or drop a database, which a listener would block.
        disconnect_all()
    elif connection.alias in connections.settings:
        database_named(connection.alias).follow_settings()
        if "pgfresh_hooks" not in vars(connection):
            connection.pgfresh_hooks = WrapperHooks(connection)


def note_routes() -> None:
    """A router may choose each tenant's database, and a manager its rows. Both count in a function's key."""
    route = router.db_for_read

    def destination(model: type) -> Hashable:
        """A router may pick one of several replicas at random, which is no reason for another result."""
        alias = route(model)
        return database_named(alias).likeness() if alias in connections.settings else alias

    def db_for_read(model: type, **hints: Any) -> Any:
        if load := enclosing_load():
            if router.routers:
                load.note_inputs([Answer(destination, model, destination(model))])
            if not load.is_page:  # whose key has all that middleware read to find the tenant
                for reach in _managers_of(model):
                    reach.note(load)
        return route(model, **hints)

    router.db_for_read = db_for_read


@per_class
def _managers_of(model: Any) -> list[Reach]:
    return [Reach(manager.get_queryset) for manager in model._meta.managers]  # noqa: SLF001 - documented


class WrapperHooks:
    def __init__(self, wrapper: Any) -> None:
        self._wrapper = wrapper
        self._database = database_named(wrapper.alias)
        self._session: DjangoSession | None = None
        hook(wrapper, "create_cursor", self._create_cursor)
        if wrapper.vendor == "postgresql":
            hook(wrapper, "set_autocommit", self._set_autocommit)
            hook(wrapper, "commit", partial(self._end, True))
            hook(wrapper, "rollback", partial(self._end, False))
            hook(wrapper, "is_usable", self._is_usable)
            hook(wrapper, "close", self._close)
            hook(wrapper.ops, "last_executed_query", _last_executed_query)

    def session(self) -> DjangoSession | None:
        """That of the wrapper's present connection, if its queries are followed."""
        connection, database, session = self._wrapper.connection, self._database, self._session
        if not database.enabled:
            self._session = None
        elif session is None or session.connection is not connection:
            if session:
                session.released()
            self._session = (
                self._adopt(connection) if connection is not None and not connection.closed else None
            )
        return self._session

    def _adopt(self, connection: Any) -> DjangoSession | None:
        session: DjangoSession | None = getattr(connection, "pgfresh_session", None)
        if session is None:
            if (wire := wire_for(connection)) is None:
                alias, kind = self._wrapper.alias, type(connection).__name__
                warn_once(f"Not caching the queries of {alias!r}: a {kind} is not psycopg's connection.")
                return None
            if is_standby(connection):
                self._database.find_primary()
            session = DjangoSession(connection, wire, self._database.origin)
            factory = unwrapped(connection.cursor_factory)
            if not factory.__dictoffset__:  # psycopg's classes have no room for our state
                connection.cursor_factory = type("Cursor", (factory,), {"__module__": factory.__module__})
            if getattr(self._wrapper, "pool", None):  # what is known of it goes along to its next user
                connection.pgfresh_session = session
        return session

    def _create_cursor(self, create: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        session, cursor, cache = self.session(), create(*args, **kwargs), self._database.cache
        bare = cursor if type(cursor) is cursor.__class__ else unwrapped(cursor)  # a proxy poses as it
        if session and hasattr(bare, "__dict__"):
            cursors.follow(bare, cache, session, (self._wrapper.timezone, session.variant()))
        elif session:  # psycopg's own server-side cursor, whose traffic the session notices afterwards
            cursors.pass_on(cache, session, lambda: None, None, refusals.SERVER_SIDE)
        elif outer := enclosing_load():
            learning.tell_refusal(outer, UNFOLLOWED)
            wrapper = self._wrapper
            if wrapper.in_atomic_block or (wrapper.vendor == "postgresql" and is_standby(wrapper.connection)):
                outer.spoil()
        if not session and (request := given()):
            request.miss_something()
        return cursor

    def _set_autocommit(self, change: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        if (session := self._session) is None:
            return change(*args, **kwargs)
        with session.turn:
            session.began = 0  # an atomic block starts here, and must not pass for part of the last statement
            return change(*args, **kwargs)

    def _end(self, committed: bool, end: Callable[[], None]) -> None:
        session = self.session()
        if session is None or self._wrapper.in_atomic_block:  # there, Django only raises an error
            return end()
        with session.turn:
            return session.end_transaction(end, commits=committed)

    def _is_usable(self, ping: Callable[[], bool]) -> bool:
        if (session := self.session()) is None:
            return ping()
        with session.turn:
            return session.ping(ping)

    def _close(self, close: Callable[[], None]) -> None:
        # First, as a pool may hand the connection to another thread at once.
        session, self._session = self._session, None
        if session:
            session.released()
        close()


def _last_executed_query(describe: Callable[..., Any], cursor: Any, sql: str, params: Any) -> Any:
    """Django's query log asks the cursor what it sent, which for a hit is nothing."""
    if getattr(cursor, "pgfresh_replay", None) is None or not hasattr(cursor, "mogrify"):
        return describe(cursor, sql, params)
    text = cursor.mogrify(*cursor.pgfresh_statement)  # not `sql`, which an execute_wrapper may have changed
    return text if isinstance(text, str) else text.decode()


def hook(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """Calls `replacement` in place of a method, with that method as its first argument."""

    def inherited(*args: Any, **kwargs: Any) -> Any:
        # Looked up each time, since tests and tracers patch the class.
        method = getattr(type(owner), name)
        return (method.__get__(owner) if hasattr(method, "__get__") else method)(*args, **kwargs)

    setattr(owner, name, partial(replacement, vars(owner).get(name, inherited)))
