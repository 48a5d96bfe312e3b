"""A load under way: what it has read so far, who waits for it, and which load it is part of."""

import threading
from collections.abc import Awaitable, Callable, Collection, Hashable, Iterable, Mapping, Sequence
from types import TracebackType
from typing import Any, Literal, TypeVar

from db_triggers import fork
from db_triggers.freshness.generations import UNCHECKED, TableState
from db_triggers.freshness.rounds import Waiter, new_signal
from db_triggers.freshness.waiting import Feed
from db_triggers.names import TableName
from pgfresh.core import context as units
from pgfresh.core.context import PLAIN, context, tick
from pgfresh.core.stamp import Dependency, Stamp
from pgfresh.core.store import Entry

T = TypeVar("T")

# Limits a read to the rows in which each of these columns has one of its values.
Pins = Mapping[str, Collection[object]]

# How a cached function's tables are known: it names them, or they are learnt from its statements.
Naming = Literal["named", "learnt"]


def enclosing_load() -> "Load | None":
    """The load that the caller is part of. A task that one spawned may have outlived it."""
    load = (context.get() or PLAIN).load
    while load is not None and load.done.done():
        load = load.parent
    return load


def objection(table: TableState, *, varies: bool) -> str | None:
    """Why nothing read from the table may be cached just now: "triggers" or "row_security"."""
    verdict = table.verdict
    if verdict.problem:
        return "triggers"
    return "row_security" if verdict.row_security and not varies else None


class Load:
    def __init__(
        self,
        feed: Feed,
        *,
        ttl: float,
        strict: bool,
        varies: bool,
        name: str = "",
        naming: Naming | None = None,
    ) -> None:
        """`varies` says that the key tells apart the roles or tenants that row security does."""
        self.feed = feed
        self.name = name
        self.naming = naming
        self.parent = enclosing_load()
        self.ttl = ttl
        self.strict: bool = strict or (self.parent is not None and self.parent.strict)
        self.varies = varies
        self.caught_up: set[Feed] = set(self.parent.caught_up) if self.parent and not strict else set()
        self.thread = threading.get_ident()
        self.arrived = self.began = 0
        self.flight: Hashable = None
        self.done = new_signal()
        self._generation = feed.freshness.generation
        # Ordered sets, which threads add to without a lock.
        self.tables: dict[TableState, None] = {}  # those that it read itself, not through other caches
        self._dependencies: dict[Dependency, None] = {}

        # For the function that loads.
        self.previous: Entry[Any] | None = None  # the outdated entry that this load replaces
        self.vetted = False  # set if it read only through other caches, which have checked the connection
        self.store = True  # cleared for a sound result that waiters may share, but that is not kept

        # For those who waited.
        self.joined = False
        self.entry: Entry[Any] | None = None
        self.spoiled = False
        self.cancelled = False
        self.failure: tuple[Exception, TracebackType | None] | None = None

    def begin(self, previous: Entry[Any] | None) -> None:
        """Notes the generation. A change heard after this outdates whatever the load reads."""
        self.began = tick()
        self.previous = previous
        self._generation = self.feed.freshness.generation
        self._dependencies = {}

    def read(self, table: TableName | TableState, pins: Pins | None = None) -> None:
        """Says that this load reads a table, before or after it does so.

        The listener tracks the table from now on, and rule 4 covers it. Unless its triggers have been
        found sound and its row security is no objection, the load is spoiled.
        """
        state = table if isinstance(table, TableState) else self.feed.freshness.track(table)
        self.tables[state] = None
        if state.verdict is UNCHECKED:
            self.feed.request_round()  # so that the next load need not wait for a regular heartbeat
        # A verdict that changes from here on moves the generation, which outdates the dependency.
        if objection(state, varies=self.varies):
            self.spoil()
        scopes: Sequence[str | None] = (pins and state.scopes_of(pins)) or [None]
        self.inherit([Dependency(self.feed, state, scope, self._generation) for scope in scopes])

    def inherit(self, dependencies: Sequence[Dependency], ttl: float = float("inf")) -> None:
        """Takes on what another load or an entry has already checked. So do the loads around this one."""
        self.ttl = min(self.ttl, ttl)
        self._dependencies.update(dict.fromkeys(dependencies))
        if self.parent is not None:
            self.parent.inherit(dependencies, ttl)

    async def run(self, function: Callable[["Load"], Awaitable[T]]) -> T:
        if self.parent is not None:
            self.parent.inherit((), self.ttl)
        token = context.set((context.get() or PLAIN)._replace(load=self))
        try:
            return await function(self)
        finally:
            context.reset(token)
            units.saw(tick())  # whatever it read, and over whichever connection

    def reuse(self, entry: Entry[T]) -> T:
        """Answers with an entry that was shown to be right for this call, which makes it a hit."""
        self.entry = entry
        return entry.value

    def end(self) -> None:
        if self.flight is not None:
            flights.land(self)
        self.done.set_result(None)

    async def catch_up(self, feed: Feed, waiter: Waiter) -> None:
        await units.catch_up(feed, waiter)
        self.caught_up.add(feed)

    def may_wait_for(self, leader: "Load", waiter: Waiter) -> bool:
        """A recursive call must not wait for itself, nor a blocked thread for a task on its own loop."""
        return leader not in self.lineage() and not waiter.stalls(leader.thread)

    def may_take(self, leader: "Load") -> bool:
        """A load that began after this call did is as good as its own, whatever was written since.

        So a caller waits for two at most, and steady writes cannot form a queue. But the leader may have
        had hits from other listeners, with which a strict caller had not caught up by then.
        """
        return leader.began > self.arrived and not (self.strict and leader.stamp().feeds() - {self.feed})

    def worth_joining(self) -> bool:
        """Whether nothing so far keeps its result from being shared."""
        return not self.spoiled and (not self._dependencies or self.stamp().renewed() is not None)

    def lineage(self) -> Iterable["Load"]:
        load: Load | None = self
        while load is not None:
            yield load
            load = load.parent

    def spoil(self) -> None:
        """Keeps this result, and all that are made from it, from being stored or shared."""
        for load in self.lineage():
            load.spoiled = True

    def stamp(self) -> Stamp:
        return Stamp(list(self._dependencies), self.feed.freshness)


class Flights:
    """The loads that others may join, one for each key."""

    def __init__(self) -> None:
        self._after_fork()
        fork.register(self._after_fork)

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        self._loads: dict[Hashable, Load] = {}

    def __len__(self) -> int:
        return len(self._loads)

    def join_or_lead(self, key: Hashable, load: Load, stored: Callable[[], bool]) -> Load | None:
        """The load to wait for; or `load`, which others may then join; or `None` if one has just landed."""
        with self._lock:
            leader = self._loads.get(key)
            if leader is not None and leader.worth_joining():
                leader.joined = True
                return leader
            if stored():
                return None
            self._loads[key], load.flight = load, key
            return load

    def land(self, load: Load) -> None:
        with self._lock:
            if self._loads.get(load.flight) is load:
                del self._loads[load.flight]


flights = Flights()
