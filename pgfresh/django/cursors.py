"""Makes a driver's cursor ask the cache first.

The cursor changes its class, and is not wrapped, since psycopg2's C functions accept only a real one.
Django's own wrapper stays on top, so its query log and `execute_wrapper` see a hit as they see any query.
"""

import logging
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

from pgfresh.connections.guard import notice_statement
from pgfresh.connections.session import complete
from pgfresh.core.hit import enclosing_load
from pgfresh.core.refusals import UNUSABLE, Refusal
from pgfresh.django.sessions import DjangoSession
from pgfresh.queries import learning, refusals
from pgfresh.queries.cache import QueryCache, Replay
from pgfresh.queries.execution import Execution

logger = logging.getLogger("pgfresh.queries")

DRIVER_FEATURE = Refusal("it is not sent as plain text and parameters", "Pass a str, as from as_string().")
# The other methods that send a statement, in either driver.
_SENDING = ("executemany", "callproc", "copy", "stream", "copy_from", "copy_to", "copy_expert")
# What a `Replay` answers in the cursor's place.
_READING = ("fetchone", "fetchmany", "fetchall", "__iter__", "__next__")
_DESCRIBING = ("description", "rowcount", "rownumber")

# Set while `iterator()` sends its query, which DISABLE_SERVER_SIDE_CURSORS makes look like any other.
iterating = ContextVar("pgfresh_iterating", default=False)

_Driver: Any = Any if TYPE_CHECKING else object


class CachingCursor(_Driver):  # type: ignore[misc]
    """Comes before the driver's class. With no `pgfresh_replay`, the rows are in the driver's cursor."""

    pgfresh_cache: QueryCache
    pgfresh_session: DjangoSession
    pgfresh_variant: Hashable
    pgfresh_statement: tuple[Any, ...]
    pgfresh_replay: Replay | None = None

    def execute(self, query: Any, *args: Any, **kwargs: Any) -> Any:
        cache, session = self.pgfresh_cache, self.pgfresh_session
        send, self.pgfresh_replay = partial(super().execute, query, *args, **kwargs), None
        if session.never or getattr(self, "name", None) or iterating.get():
            return pass_on(cache, session, send, query, session.never or refusals.SERVER_SIDE)
        if self.closed:
            return pass_on(cache, session, send, query, UNUSABLE)
        if kwargs or len(args) > 1 or type(query) is not str:
            return pass_on(cache, session, send, query, DRIVER_FEATURE)

        modern = hasattr(self, "format")  # psycopg 3
        # Its cursors keep the loaders that they were made with, while psycopg2's follow the connection.
        variant = self.pgfresh_variant, (self.row_factory, self.format) if modern else session.variant()
        with session.turn:
            if load := enclosing_load():
                session.before_statement()
                complete(notice_statement(load, session, query))
            run = Execution(session, send, query, args[0] if args else None, self, variant)
            self.pgfresh_statement, self.pgfresh_replay = (query, *args), complete(cache.answer(run))
        return self if modern else None

    def scroll(self, value: int, mode: str = "relative") -> Any:
        if (replay := self.pgfresh_replay) is None:
            return super().scroll(value, mode)
        position = value if mode == "absolute" else replay.rownumber + value
        if not 0 <= position < replay.rowcount:
            raise IndexError("position out of bound")
        replay.rownumber = position
        return None

    def nextset(self) -> Any:
        return None if self.pgfresh_replay else super().nextset()

    def results(self) -> Any:
        return iter([self]) if self.pgfresh_replay else super().results()

    def close(self) -> None:
        self.pgfresh_replay = None
        super().close()

    @property
    def statusmessage(self) -> Any:
        return f"SELECT {self.rowcount}" if self.pgfresh_replay else super().statusmessage


def pass_on(
    cache: QueryCache, session: DjangoSession, send: Callable[[], Any], sql: object, refusal: Refusal
) -> Any:
    """Runs what the cache is not even asked about."""
    logger.debug("uncached, as %s: %s", refusal.reason, sql if isinstance(sql, str) else "(not text)")
    with session.turn:
        if not session.never:
            cache.note_uncached(Execution(session, send, sql), refusal)
        if load := enclosing_load():
            learning.tell_refusal(load, refusal)
            if session.never:  # naming a function's tables does not vouch for a migration's rows
                load.spoil()
            session.before_statement()
            complete(notice_statement(load, session, str(sql)))
        return complete(cache.pass_through(Execution(session, send)))


def follow(cursor: Any, cache: QueryCache, session: DjangoSession, variant: Hashable) -> None:
    """`variant` is whatever else decides how the cursor turns rows into Python values."""
    base = type(cursor)
    # Kept on the class, which with psycopg2 lives only as long as its connection.
    if "pgfresh_caching" not in vars(base):
        base.pgfresh_caching = _caching(base)
    cursor.__class__ = base.pgfresh_caching
    cursor.pgfresh_cache, cursor.pgfresh_session, cursor.pgfresh_variant = cache, session, variant


def _caching(base: type) -> type:
    def passed_on(method: Callable[..., Any]) -> Callable[..., Any]:
        def send(cursor: CachingCursor, *args: Any, **kwargs: Any) -> Any:
            cursor.pgfresh_replay = None
            run, sql = partial(method, cursor, *args, **kwargs), args[0] if args else None
            return pass_on(cursor.pgfresh_cache, cursor.pgfresh_session, run, sql, refusals.NOT_A_READ)

        return send

    def member(cursor: Any, name: str) -> Any:
        return getattr(cursor.pgfresh_replay or super(CachingCursor, cursor), name)

    def reading(name: str) -> Callable[..., Any]:
        return lambda cursor, *args, **kwargs: member(cursor, name)(*args, **kwargs)

    def query(cursor: Any) -> Any:
        hit = cursor.pgfresh_replay
        return cursor.mogrify(*cursor.pgfresh_statement) if hit else super(CachingCursor, cursor).query

    members: dict[str, Any] = {
        name: passed_on(getattr(base, name)) for name in _SENDING if hasattr(base, name)
    }
    members |= {name: reading(name) for name in _READING}
    members |= {name: property(partial(member, name=name)) for name in _DESCRIBING}
    if hasattr(base, "query"):  # psycopg2's record of what it sent
        members["query"] = property(query)
    return type(base.__name__, (CachingCursor, base), members | {"__module__": base.__module__})
