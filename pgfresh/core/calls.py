"""What a caller brings to a cache."""

from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from db_triggers.freshness import waiting
from db_triggers.freshness.generations import TableState, tick
from db_triggers.freshness.rounds import Waiter
from pgfresh.core import hit, patience
from pgfresh.core.loads import Load
from pgfresh.core.reports import Tally
from pgfresh.core.store import Entry

V = TypeVar("V")


class Checks(Protocol):
    """Knows the database sessions of one call. Either method may raise `RefusedError`."""

    in_transaction: bool
    """Whether the caller has one open, once `complete` has looked."""

    async def complete(self, key: Hashable, tables: Sequence[TableState]) -> Hashable:
        """Adds the sessions' state to the key."""

    async def approve(self, load: Load) -> Hashable:
        """The key to store the result under, if the load read only committed data, in that key's state."""


@dataclass(slots=True)
class Call(Generic[V]):
    """One caller's request."""

    key: Hashable
    load: Callable[[Load], Awaitable[V]]
    waiter: Waiter = waiting.ASYNCIO
    guard: Checks | None = None
    scope: tuple[str, object] | None = None
    """A column and its value."""
    strict: bool = False
    bypass: bool = False
    is_statement: bool = False
    is_page: bool = False
    is_audit: bool = False
    """It repeats a call that was counted as a hit, and so is no miss."""
    varies: bool = False
    """Whether its own key has `vary=`, in a cache where not every key does."""
    joins: bool = True
    """Whether it may wait for another caller's load."""
    pace: patience.Pace | None = None
    """That of its own statement, where a cache has many."""
    tally: Tally | None = None
    """Likewise."""
    subject: Hashable = None
    """What it asks for, if `key` also has the state of its session."""
    due: float | None = None
    """The moment after which a hit's catch-up must have begun, if not the one that its context sets."""
    revalidate: Callable[[Entry[V], Load], Awaitable[bool]] | None = None
    """Tries to show that an outdated entry is right after all. It runs as a load, ahead of `load`."""


async def run_as(load: Load, function: Callable[[Load], Awaitable[V]]) -> V:
    """Whatever the function reads meanwhile counts towards the load."""
    outer = hit.current()
    if not (load.is_statement or load.naming == "learnt") and (given := hit.given()):
        given.miss_something()  # it may use a connection that we cannot see
    token = hit.context.set(type(outer)(load, outer.unit, outer.uncached))
    try:
        return await function(load)
    finally:
        hit.context.reset(token)
        outer.saw(tick())  # whatever it read, and over whichever connection
