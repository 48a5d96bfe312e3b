"""The statements that a function ran, in order, so that they can be asked again in its place. No I/O."""

from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

from db_triggers.freshness.rounds import Waiter
from pgfresh.core.stamp import Dependency
from pgfresh.values.sizes import size_of

_BYTES_OF_A_STEP, _BYTES_OF_A_READ = 900, 120

# Each with the generation at which it was read.
Read = Mapping[Dependency, int]


def has_changed(read: Read) -> bool:
    return not all(each.unchanged_since(generation) for each, generation in read.items())


def as_outdated(read: Read) -> Read:
    """For rows that may be older than a change which has been heard already."""
    return dict.fromkeys(read, -1)


class Reply(NamedTuple):
    digest: bytes
    """Of the columns' names and the rows. Order and types count."""
    at: int
    """The moment at which the database gave them."""
    read: Read


# Finds a statement's reply in the query cache, with no connection, given what it reads and the moment due.
LookUp = Callable[[Read, float, Waiter], Awaitable[Reply | None]]


@dataclass(frozen=True, slots=True)
class Step:
    sql: str
    parameters: Any
    origin: Any
    """The engine or alias that it ran on."""
    state: Hashable
    """All else that decides its rows and how they look."""
    reply: Reply
    is_followed: bool
    """If not, nothing would tell us that its rows had changed, so it is always in doubt."""
    look_up: LookUp | None = None
    clocks: Mapping[Any, Callable[[], object]] | None = None
    """Its parameters that are the present time. `None` until its function has decided which are."""
    variant: Hashable = None
    """The part of its state that says how the driver was asked, as for all rows or only the first."""

    def in_doubt(self) -> bool:
        return not self.is_followed or has_changed(self.reply.read)


class Trace(NamedTuple):
    steps: tuple[Step, ...] = ()
    rest: Read = MappingProxyType({})
    """What was read with no statement to show for it, such as a search. A change there forces a run."""


# That of a query's own entry, for which a step in its caller's trace answers.
OF_A_STATEMENT = Trace()


def size_of_steps(steps: Sequence[Step]) -> int:
    if not steps:
        return 0
    reads = sum(len(step.reply.read) for step in steps)
    texts = sum(map(len, {step.sql for step in steps}))
    return (
        _BYTES_OF_A_STEP * len(steps)
        + _BYTES_OF_A_READ * reads
        + texts
        + size_of([each.parameters for each in steps])
    )
