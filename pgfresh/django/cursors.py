"""Makes a driver's cursor ask the cache first.

The cursor changes its class, and is not wrapped, since psycopg2's C functions accept only a real one.
Django's own wrapper stays on top, so its query log and `execute_wrapper` see a hit as they see any query.
"""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from pgfresh.core.loads import enclosing_load
from pgfresh.django.sessions import DjangoSession
from pgfresh.queries import refusals
from pgfresh.queries.discovery import Uncacheable

SERVER_SIDE = Uncacheable("it uses a server-side cursor", "Leave out iterator() if the result is small.")
DRIVER_FEATURE = Uncacheable("it is not sent as plain text and parameters")
# The other methods that send a statement, in either driver.
_SENDING = ("executemany", "callproc", "copy", "stream", "copy_from", "copy_to", "copy_expert")

_Driver: Any = Any if TYPE_CHECKING else object


class Answer:
    """A result in memory, and how far it has been read."""

    __slots__ = ("description", "position", "rows", "statement")

    def __init__(self, statement: tuple[Any, ...], description: Any, rows: list[Any]) -> None:
        self.statement = statement
        self.description = description
        self.rows = rows
        self.position = 0

    def take(self, count: int) -> list[Any]:
        rows = self.rows[self.position : self.position + count]
        self.position += len(rows)
        return rows

    def __iter__(self) -> "Answer":
        return self

    def __next__(self) -> Any:
        return next(iter(self.take(1)))


class CachingCursor(_Driver):  # type: ignore[misc]
    """Comes before the driver's class. With no `pgfresh_answer`, the rows are in the driver's cursor."""

    pgfresh_session: DjangoSession
    pgfresh_variant: Hashable
    pgfresh_answer: Answer | None = None

    def execute(self, query: Any, *args: Any, **kwargs: Any) -> Any:
        session, run = self.pgfresh_session, partial(super().execute, query, *args, **kwargs)
        self.pgfresh_answer = None
        if session.refusal or getattr(self, "name", None):
            return session.pass_on(run, query, session.refusal or SERVER_SIDE)
        if self.closed:
            return session.pass_on(run, query, refusals.UNUSABLE)
        if kwargs or len(args) > 1 or type(query) is not str:
            return session.pass_on(run, query, DRIVER_FEATURE)

        modern = hasattr(self, "format")  # psycopg 3
        # Its cursors keep the loaders that they were made with, while psycopg2's follow the connection.
        variant = self.pgfresh_variant, (self.row_factory, self.format) if modern else session.variant()
        with session.turn:
            session.vet(enclosing_load())
            replay = session.cache.execute(session, query, args[0] if args else None, self, run, variant)
        if replay:
            self.pgfresh_answer = Answer((query, *args), replay.description, replay.fetchall())
        return self if modern else None

    def fetchone(self) -> Any:
        if (answer := self.pgfresh_answer) is None:
            return super().fetchone()
        return next(answer, None)

    def fetchmany(self, size: int | None = None) -> Any:
        size = size or self.arraysize
        return super().fetchmany(size) if (answer := self.pgfresh_answer) is None else answer.take(size)

    def fetchall(self) -> Any:
        return (
            super().fetchall() if (answer := self.pgfresh_answer) is None else answer.take(len(answer.rows))
        )

    def __iter__(self) -> Iterator[Any]:
        rows: Iterator[Any] = self.pgfresh_answer or super().__iter__()
        return rows

    def __next__(self) -> Any:
        return next(self.pgfresh_answer) if self.pgfresh_answer else super().__next__()

    def scroll(self, value: int, mode: str = "relative") -> Any:
        if (answer := self.pgfresh_answer) is None:
            return super().scroll(value, mode)
        position = value if mode == "absolute" else answer.position + value
        if not 0 <= position < len(answer.rows):
            raise IndexError("position out of bound")
        answer.position = position
        return None

    def nextset(self) -> Any:
        return None if self.pgfresh_answer else super().nextset()

    def results(self) -> Any:
        return iter([self]) if self.pgfresh_answer else super().results()

    def close(self) -> None:
        self.pgfresh_answer = None
        super().close()

    @property
    def description(self) -> Any:
        return self.pgfresh_answer.description if self.pgfresh_answer else super().description

    @property
    def rowcount(self) -> Any:
        return len(self.pgfresh_answer.rows) if self.pgfresh_answer else super().rowcount

    @property
    def rownumber(self) -> Any:
        return self.pgfresh_answer.position if self.pgfresh_answer else super().rownumber

    @property
    def statusmessage(self) -> Any:
        return f"SELECT {self.rowcount}" if self.pgfresh_answer else super().statusmessage


def follow(cursor: Any, session: DjangoSession, variant: Hashable) -> None:
    """`variant` is whatever else decides how the cursor turns rows into Python values."""
    base = type(cursor)
    # Kept on the class, which with psycopg2 lives only as long as its connection.
    if "pgfresh_caching" not in vars(base):
        base.pgfresh_caching = _caching(base)
    cursor.__class__ = base.pgfresh_caching
    cursor.pgfresh_session, cursor.pgfresh_variant = session, variant


def _caching(base: type) -> type:
    def passed_on(method: Callable[..., Any]) -> Callable[..., Any]:
        def send(cursor: CachingCursor, *args: Any, **kwargs: Any) -> Any:
            cursor.pgfresh_answer = None
            run = partial(method, cursor, *args, **kwargs)
            return cursor.pgfresh_session.pass_on(run, args[0] if args else None, refusals.NOT_A_READ)

        return send

    def query(cursor: Any) -> Any:
        answer = cursor.pgfresh_answer
        return cursor.mogrify(*answer.statement) if answer else super(CachingCursor, cursor).query

    members: dict[str, Any] = {
        name: passed_on(getattr(base, name)) for name in _SENDING if hasattr(base, name)
    }
    if hasattr(base, "query"):  # psycopg2's record of what it sent
        members["query"] = property(query)
    return type(base.__name__, (CachingCursor, base), members)
