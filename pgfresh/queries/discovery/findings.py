"""What discovery says about a statement."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from uuid import UUID

from db_triggers.names import TableName
from pgfresh.core.refusals import Refusal, RefusedError


@dataclass(frozen=True)
class Param:
    """The value of a parameter, counted from 0, or each of its elements."""

    index: int
    is_array: bool = False


Value = Param | int | str | UUID


@dataclass(frozen=True)
class Occurrence:
    """One place where a table or materialized view is read, with its partitions and children."""

    table: TableName
    pins: Mapping[str, tuple[Value, ...]]
    """A row can matter here only if each of these columns equals one of its values. NULL equals none."""


class Fixed(Enum):
    """What every correct run of a statement over the same data agrees in."""

    NOTHING = auto()
    COUNT = auto()
    """The number of rows. The server may choose which, as with a LIMIT that has no ORDER BY."""
    ROWS = auto()
    ORDER = auto()
    """The rows and their order."""


@dataclass(frozen=True)
class Reads:
    """The statement is a pure function of these tables, its parameters and the session's state."""

    occurrences: tuple[Occurrence, ...]
    """Empty for a statement such as `SELECT 1`, which is pure but usually asks if the server is there."""
    views: tuple[TableName, ...]
    settings: frozenset[str]
    """Those that it reads by name or through an extension's operators, in lower case."""
    clock_parameters: frozenset[int]
    """Parameters that may be read as a date or time, so that a value such as "now" reads the clock."""
    fixed: Fixed
    limit: Param | int | None = None
    """Where only the count is fixed, a result with fewer rows than this has fixed rows too."""
    keys: tuple[str, ...] = ()
    """The oids of the unique indexes that `fixed` may rest on."""


@dataclass(frozen=True)
class Uncacheable(Refusal):
    """A refusal that lies in the statement itself."""

    harmless: bool = False
    """Proven to write nothing, take no row or advisory lock, and leave the session's state alone."""
    repeatable: bool = False
    """Harmless, and decided by rows, the session's state and the clock, so it can be asked again."""
    settings: frozenset[str] = frozenset()


def unfollowable(reason: str, remedy: str | None = None) -> Uncacheable:
    """For a pure read whose result can change with no write that anyone would report."""
    return Uncacheable(reason, remedy, harmless=True, repeatable=True)


class UnreadableError(RefusedError):
    """The statement cannot be judged at all."""

    def __init__(self, reason: str) -> None:
        super().__init__(Refusal(reason))
