"""How the query cache speaks over an application's connection, beneath the ORM. One file for each driver."""

import enum
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Any, ClassVar, NoReturn

from db_triggers.errors import InputError
from db_triggers.freshness.rounds import Waiter
from pgfresh.queries.discovery import Parsed


class Status(enum.Enum):
    IDLE = enum.auto()
    """The server has no transaction open, though the ORM may think of one as begun."""
    OPEN = enum.auto()
    UNUSABLE = enum.auto()
    """Closed, busy, or in a transaction that has failed."""


class Binding(enum.IntEnum):  # which hashes faster than an Enum, and every hit looks one up
    """How a statement's values reach the server."""

    NUMBERED = enum.auto()  # $1
    SERVER = enum.auto()  # %s, sent as parameters
    CLIENT = enum.auto()  # %s, written into the text as literals


class UnknownAdapterError(Exception):
    """The application adapts a value in a way of its own, which may put anything into the statement."""


class Wire:
    """Nothing here runs the application's statements, and none of it shows in the ORM's logs or events."""

    EMPTY_PARAMETERS_ARE_NONE: ClassVar[bool] = False
    waiter: Waiter

    def status(self) -> Status:
        raise NotImplementedError

    def autocommit(self) -> bool:
        raise NotImplementedError

    def isolation(self) -> str | None:
        """The level that the driver asks for when it begins, as SQL spells it in lower case."""
        raise NotImplementedError

    def backend_pid(self) -> int:
        """As announced at login, which a pooler makes up."""
        raise NotImplementedError

    def traffic(self) -> int:
        """Changes whenever anyone uses the connection, so that use behind the ORM's back shows."""
        raise NotImplementedError

    def conversions(self) -> int:
        """How often the connection has been given a loader or codec of its own. Grows from 0."""
        raise NotImplementedError

    def binding(self, cursor: Any) -> Binding:
        raise NotImplementedError

    def types(self, cursor: Any, values: Sequence[object]) -> list[int]:
        """The oid that the server will take each value to have, or 0 where it infers one."""
        raise NotImplementedError

    def rows(self, sql: str) -> list[tuple[str | None, ...]]:
        """Runs a query whose columns are text or integers. An idle connection stays idle."""
        raise NotImplementedError

    def run(self, sql: str) -> None:
        """Runs commands, which may be several."""
        raise NotImplementedError

    def parse(self, sql: str, types: Sequence[int]) -> Parsed:
        raise NotImplementedError

    def plain_rows(self, rows: list[Any]) -> list[Any]:
        """The application's rows, in the form that is cheapest to keep."""
        return rows

    def owe_transaction(self, owed: bool) -> None:
        """Says whether a hit took the place of a statement that would have opened a transaction.

        Only for a driver that would not open it by itself when the application next uses it directly.
        """

    def fail(self, error: Exception) -> NoReturn:
        """Raises an error of `rows` as the application's own cursor would have."""
        raise error

    def begin(self) -> None:
        self.run("BEGIN")

    def rollback(self) -> None:
        self.run("ROLLBACK")


def as_text(row: Iterable[object]) -> tuple[str | None, ...]:
    return tuple(None if value is None else str(value) for value in row)


def wire_for(connection: Any, adapter: Any = None) -> Wire:
    """`adapter` is what SQLAlchemy wraps an async driver's connection in."""
    for base in type(connection).__mro__:
        library = base.__module__.partition(".")[0]
        if library in ("psycopg", "psycopg2", "asyncpg"):
            wire: Wire = import_module(f"{__name__}.{library}").make_wire(connection, adapter)
            return wire
    raise InputError(f"A {type(connection).__name__} is not a connection of psycopg, psycopg2 or asyncpg.")
