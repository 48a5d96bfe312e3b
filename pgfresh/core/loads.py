"""A load under way: what it has read so far, which load it is part of, and who waits for it. No I/O."""

import math
import threading
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from types import TracebackType
from typing import Any, Literal, NamedTuple

from db_triggers import fork
from db_triggers.freshness.generations import UNCHECKED, TableState, tick
from db_triggers.freshness.rounds import Waiter, new_signal
from db_triggers.freshness.waiting import Feed
from db_triggers.names import TableName
from pgfresh.core import refusals
from pgfresh.core.refusals import Refusal
from pgfresh.core.stamp import Dependency, Premise, Stamp
from pgfresh.core.store import Entry

# Limits a read to the rows in which each of these columns has one of its values.
Pins = Mapping[str, Collection[object]]

# How a cached function's tables are known: it names them, or they are learnt from its statements.
Naming = Literal["named", "learnt"]


class Varied(NamedTuple):
    """The input that a function's `vary=` stands for."""

    function: str


def refusal_for(table: TableState, *, varies: bool) -> Refusal | None:
    """Why nothing read from the table may be cached just now."""
    if table.problem:
        return refusals.UNHEARD
    if table.verdict.row_security and not varies:
        return Refusal(
            f"{table.name} has row-level security", "Give vary= the tenant or role.", "row_security"
        )
    return None


class Load:
    def __init__(
        self,
        feed: Feed,
        parent: "Load | None",
        *,
        name: str,
        varies: bool,
        naming: Naming | None,
        guard: object,
    ) -> None:
        """`varies` says that the key tells apart the roles or tenants that row security does."""
        self.feed = feed
        self.parent = parent
        self.name = name
        self.varies = varies
        self.keyed_by: object = None
        """Something in its key, for inner calls that may be cached only under a key that has it."""
        self.naming = naming
        self.guard = guard
        self.expires = math.inf
        self.arrived = self.began = tick()
        self.due = 0.0
        """The moment after which the catch-up for a hit of this call must have begun."""
        self.strict = False
        self.thread = threading.get_ident()

        # What it has read. Threads add to these without a lock.
        self.tables: dict[TableState, None] = {}  # those that it read itself, not through other caches
        self.inputs: set[Hashable] = set()
        self.dependencies: dict[Dependency, int] = {}  # each with the generation at which it was read
        self._generation = feed.freshness.generation
        self.had_hits = False

        self.spoiled = False
        self.keep = True
        """The function that loads may clear this, for a sound result that is not worth storing."""

        # For those who wait for it.
        self.flight: Hashable = None
        self.done = new_signal()
        self.allowance = self.overdue_at = math.inf
        self.joined = False
        self.entry: Entry[Any] | None = None
        self.cancelled = False
        self.failure: tuple[Exception, TracebackType | None] | None = None

    def begin(self) -> None:
        """Notes the generation. A change heard after this outdates whatever the load reads."""
        self.began = tick()
        self._generation = self.feed.freshness.generation
        self.dependencies = {}

    def lineage(self) -> Iterator["Load"]:
        load: Load | None = self
        while load is not None:
            yield load
            load = load.parent

    # What it reads

    def read(
        self, table: TableName | TableState, pins: Pins | None = None, *, about_to: Feed | None = None
    ) -> None:
        """Says that this load reads a table. It is spoiled unless the table can be cached over.

        That may have been at any time since the load began. A caller who knows that the read is still to
        come gives the table's listener as `about_to`, so that changes heard until now do not count.
        """
        feed = about_to or self.feed
        generation = feed.freshness.generation if about_to else self._generation
        state = table if isinstance(table, TableState) else feed.freshness.track(table)
        self.tables[state] = None
        if state.verdict is UNCHECKED:
            feed.request_round()  # so that the next load need not wait for a regular heartbeat
        # A verdict that changes from here on moves the generation, which outdates the dependency.
        if refusal := refusal_for(state, varies=self.varies):
            self.refuse(refusal)
        scopes: Iterable[str | None] = (pins and state.scopes_of(pins)) or [None]
        self._depend_on({Dependency(feed, state, scope): generation for scope in scopes})

    def rest_on(self, premise: Premise, feed: Feed) -> None:
        self._depend_on({Dependency(feed, premise, None): 0})

    def took(self, entry: Entry[Any]) -> None:
        """Takes on all that a hit of another cache depends on."""
        stamp, generations = entry.stamp, entry.stamp.generations
        self._depend_on({each: generations[each.feed] for each in stamp.dependencies})
        self.note_inputs(stamp.inputs)
        self.expire_by(entry.expires)
        for load in self.lineage():
            load.had_hits = True

    def _depend_on(self, read: Mapping[Dependency, int]) -> None:
        for load in self.lineage():
            for dependency, generation in read.items():
                load.dependencies[dependency] = min(generation, load.dependencies.get(dependency, generation))

    def note_inputs(self, inputs: Collection[Hashable]) -> None:
        varied = next((each for each in inputs if isinstance(each, Varied)), None)
        for load in self.lineage():
            load.inputs.update(inputs)
            if varied and not load.varies:
                load.refuse(Refusal(f"it calls {varied.function}, which has vary=", "It needs vary= too."))

    def expire_by(self, time: float) -> None:
        for load in self.lineage():
            load.expires = min(load.expires, time)

    def spoil(self) -> None:
        """Keeps this result, and all that are made from it, from being stored or shared."""
        for load in self.lineage():
            load.spoiled = True

    def refuse(self, refusal: Refusal) -> None:
        """Spoils it, and warns if this is the first reason to."""
        if not self.spoiled:
            refusal.warn(self.name)
        self.spoil()

    def need_vary(self, refusal: Refusal) -> None:
        """For something that only `vary=` can put in a key. Refuses each function around it with none."""
        for load in self.lineage():
            if load.naming and not load.varies:
                load.refuse(refusal)

    def outdated(self) -> bool:
        return not all(each.unchanged_since(read) for each, read in self.dependencies.copy().items())

    def stamp(self) -> Stamp:
        dependencies = tuple(self.dependencies)
        generations = {each.feed: each.feed.freshness.generation for each in dependencies}
        if self.outdated():
            generations = dict.fromkeys(generations, -1)
        return Stamp(dependencies, generations, frozenset(self.inputs))

    # The calls inside it

    def due_inside(self, feed: Feed) -> float:
        """The moment after which a catch-up must have begun, for a hit that this load is to build on."""
        # Another listener may lag behind this load's, and serve what this one has already outdated.
        return max(
            max(load.due * load.strict, load.began * (load.feed is not feed)) for load in self.lineage()
        )

    # Those who wait for it

    def may_wait_for(self, leader: "Load", waiter: Waiter) -> bool:
        """A recursive call must not wait for itself, nor a blocked thread for a task on its own loop."""
        return leader not in self.lineage() and not waiter.stalls(leader.thread)

    def may_take(self, leader: "Load") -> bool:
        """A load that began after this call did is as good as its own, whatever was written since.

        So a caller waits for two at most, and steady writes cannot form a queue. But the leader may have
        had hits that were fresh enough for it, and would not have been for this caller.
        """
        fresh_enough = leader.due >= self.due and not self.strict
        return leader.began > self.arrived and (fresh_enough or not leader.had_hits)

    def end(self) -> None:
        if self.flight is not None:
            flights.land(self)
        self.done.set_result(None)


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
        now = load.feed.freshness.clock()
        with self._lock:
            leader = self._loads.get(key)
            if leader is not None and not leader.spoiled and not leader.outdated():
                if now < leader.overdue_at:
                    leader.joined = True
                    return leader
                # Its connection may hang. If the load is merely slow, this keeps the duplicates few.
                load.allowance = 2 * leader.allowance
            if stored():
                return None
            self._loads[key], load.flight, load.overdue_at = load, key, now + load.allowance
            return load

    def land(self, load: Load) -> None:
        with self._lock:
            if self._loads.get(load.flight) is load:
                del self._loads[load.flight]


flights = Flights()
