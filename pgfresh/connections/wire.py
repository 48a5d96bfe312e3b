"""What every driver must offer, to speak over an application's connection beneath its ORM.

Whatever waits for the server is a coroutine. On a synchronous driver it never suspends.
"""

import asyncio
import enum
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Any, ClassVar, NoReturn

from db_triggers.freshness.rounds import Waiter
from db_triggers.routes import Route
from pgfresh.interruptions import suppress_own

INT8, INT4, TEXT, NUMERIC = 20, 23, 25, 1700
# What may come before a statement's first word. Datadog puts a comment there.
START = r"\s*+(?:/\*(?>[\s\S]*?\*/)\s*+)*+"
WRITE = re.compile(START + r"(?:insert|update|delete|merge)\b", re.IGNORECASE)

Row = tuple[str | None, ...]
# A notice's message and detail.
Notice = tuple[str, str]


class Status(enum.Enum):
    IDLE = enum.auto()
    """The server has no transaction open, though the ORM may think of one as begun."""
    OPEN = enum.auto()
    UNUSABLE = enum.auto()
    """Closed, busy, or in a transaction that has failed."""


class Effect(enum.Enum):
    """What a statement may have done to its session."""

    NOTHING = enum.auto()  # a savepoint, whose reply tells the application nothing
    READ = enum.auto()
    UNKNOWN = enum.auto()
    WRITE = enum.auto()
    COMMIT = enum.auto()  # perhaps with a new transaction behind it, so that the status shows no end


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
    KNOWN: ClassVar[bool] = True
    """If not, its status and its traffic are guesses at the worst, and it can do nothing but give rows."""
    OWES_TRANSACTIONS: ClassVar[bool] = False
    waiter: Waiter
    is_in_our_transaction = False
    tells_position: bool | None = None
    """Whether its standby says how far it has replayed. `None` until one has been asked."""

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

    def route(self) -> Route:
        raise NotImplementedError

    def fileno(self) -> int:
        raise NotImplementedError

    def traffic(self) -> int:
        """Grows when anyone sends anything but a commit or a rollback, even behind the ORM's back."""
        raise NotImplementedError

    def conversions(self) -> int:
        """How often the connection has been given a loader or codec of its own. Grows from 0."""
        raise NotImplementedError

    def binding(self, cursor: Any) -> Binding:
        raise NotImplementedError

    def types(self, cursor: Any, values: Sequence[object]) -> list[int]:
        """The oid that the server will take each value to have, or 0 where it infers one."""
        raise NotImplementedError

    async def rows(self, sql: str) -> list[Row]:
        """Runs a query whose columns are text or integers. An idle connection stays idle."""
        raise NotImplementedError

    async def run(self, sql: str) -> None:
        """Runs commands, which may be several."""
        raise NotImplementedError

    async def rows_after(self, command: str, sql: str) -> list[Row]:
        """As `run` and then `rows`, in one round trip if the driver can."""
        return await self.rows(f"{command}; {sql}")

    async def parse(self, sql: str, types: Sequence[int]) -> list[Notice]:
        """Has the server parse a statement without running it, and gives the notices that this brought."""
        raise NotImplementedError

    def plain_rows(self, rows: list[Any]) -> list[Any]:
        """The application's rows, in the form that is cheapest to keep."""
        return rows

    def owe_transaction(self, owed: bool) -> None:
        """Says whether a hit took the place of a statement that would have opened a transaction.

        Only for a driver that `OWES_TRANSACTIONS`: it would not open one when it is next used directly.
        """
        raise NotImplementedError

    def fail(self, error: Exception) -> NoReturn:
        """Raises an error of `rows` as the application's own cursor would have."""
        raise error

    async def begin(self, commands: str = "") -> None:
        self.is_in_our_transaction = True
        await self.run(f"BEGIN; {commands}" if commands else "BEGIN")

    async def rollback(self) -> None:
        try:
            await self.run("ROLLBACK")
        except asyncio.CancelledError:
            with suppress_own():  # it may not have been sent
                await self.run("ROLLBACK")
                self.is_in_our_transaction = False
            raise
        self.is_in_our_transaction = False

    @asynccontextmanager
    async def scratch(self, commands: str = "") -> AsyncIterator[None]:
        """Runs `commands`, and undoes them with all that happens inside: settings, locks and any error."""
        idle, traffic = self.status() is Status.IDLE, self.traffic()

        async def undo() -> None:
            await (self.rollback() if idle else self.run("ROLLBACK TO SAVEPOINT pgfresh; RELEASE pgfresh"))

        try:
            # In here, as an interruption may come with the reply.
            await (self.begin(commands) if idle else self.run(f"SAVEPOINT pgfresh; {commands}"))
            yield
        except BaseException:
            with suppress_own():  # an interruption can leave the connection busy, and must not be hidden
                if self.traffic() != traffic or idle:  # or else there is no savepoint
                    await undo()
            raise
        await undo()


def as_text(row: Iterable[object]) -> Row:
    return tuple(None if value is None else str(value) for value in row)


def sqlstate(error: Exception) -> str | None:
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)


def number_type(value: object) -> int | None:
    """The type that PostgreSQL gives a number which a driver writes into a statement, else `None`."""
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None
    if isinstance(value, float) or (isinstance(value, Decimal) and value.as_tuple().exponent != 0):
        return NUMERIC
    return INT4 if -(2**31) <= value < 2**31 else INT8 if -(2**63) <= value < 2**63 else NUMERIC
