"""A load under way: what it has read so far, which load it is part of, and who waits for it. No I/O."""

import math
import threading
import time
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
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
from pgfresh.core.traces import OF_A_STATEMENT, Read, Step, Trace

# Limits a read to the rows in which each of these columns has one of its values.
Pins = Mapping[str, Collection[object]]

# How a cached function's tables are known: it names them, or they are learnt from its statements.
Naming = Literal["named", "learnt"]

MAX_STEPS = 5000
_TOO_LONG = Refusal(f"it reads the clock or a table with no watch after {MAX_STEPS:,} other statements")
_FROZEN = Refusal(
    "it calls a function that reads the clock or a table with no watch, which its own tables do not cover",
    "Take the table names out of @cached, so that pgfresh finds the tables itself.",
)


class Varied(NamedTuple):
    """The input that a function's `vary=` stands for."""

    function: str
    vary: Callable[[], object]


def refusal_for(table: TableState, *, varies: bool) -> Refusal | None:
    """Why nothing read from the table may be cached just now."""
    return refusals.UNHEARD if table.problem else row_security_refusal(table, varies=varies)


def row_security_refusal(table: TableState, *, varies: bool) -> Refusal | None:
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
        self.strict = self.in_transaction = self.is_recheck = False
        self.thread = threading.get_ident()
        self.started = time.perf_counter()
        self.is_audit = False
        """It runs in place of a hit, for shadow mode or the audit."""
        self.overhead = 0.0  # the seconds that such a run has spent on looking up its queries

        # What it has read. Threads add to these without a lock.
        self.tables: dict[TableState, None] = {}  # those that it read itself, not through other caches
        self.inputs: set[Hashable] = set()
        self.dependencies: dict[Dependency, int] = {}  # each with the generation at which it was read
        self._generation = feed.freshness.generation
        self.had_hits = self.read_standby = False
        self.is_statement = False
        """If so, a step in its caller's trace answers for what it reads."""
        self.steps: list[Step] = []
        self.untraced: dict[Dependency, int] = {}

        self.spoiled = False
        self.is_page = False
        """If so, its key covers the request, and its view's report gives the reasons."""
        self.is_nearly_stored = False
        """Though it is spoiled, the next load may not be. Those who wait for it then stay together."""
        self.refusal: Refusal | None = None  # the first, also of a call inside it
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
        if self.naming == "learnt":
            self.depend_on({Dependency(self.feed, self.feed.freshness.by_hand, None): self._generation})

    def trace(self) -> Trace | None:
        if self.naming == "learnt":
            return Trace(tuple(self.steps), self.untraced.copy())
        return OF_A_STATEMENT if self.is_statement else None

    def retrace(self, trace: Trace) -> None:
        """Takes this in place of all that it has read so far."""
        self.dependencies, self.steps, self.untraced = {}, list(trace.steps), {}
        self.depend_on(trace.rest)
        for step in trace.steps:
            self.depend_on(step.reply.read, traced=True)

    def lineage(self) -> Iterator["Load"]:
        load: Load | None = self
        while load is not None:
            yield load
            load = load.parent

    # What it reads

    def read(self, table: TableName | TableState, pins: Pins | None = None) -> None:
        """Says that this load has read a table, at any time since it began."""
        self.depend_on(dict.fromkeys(self.admit(table, pins, self.feed), self._generation))

    def admit(self, table: TableName | TableState, pins: Pins | None, feed: Feed) -> list[Dependency]:
        """What a read of the table depends on. The load is spoiled unless the table can be cached over."""
        state = table if isinstance(table, TableState) else feed.freshness.track(table)
        self.tables[state] = None
        if state.verdict is UNCHECKED:
            feed.request_round()  # so that the next load need not wait for a regular heartbeat
        # A verdict that changes from here on moves the generation, which outdates the dependency.
        if refusal := refusal_for(state, varies=self.varies):
            self.refuse(refusal)
        scopes: Iterable[str | None] = (pins and state.scopes_of(pins)) or [None]
        return [Dependency(feed, state, scope) for scope in scopes]

    def took(self, entry: Entry[Any]) -> None:
        """Takes on all that a hit of another cache depends on."""
        stamp, trace = entry.stamp, entry.trace
        self.depend_on(stamp.read, traced=trace is not None)
        if trace is not None and trace is not OF_A_STATEMENT:
            self.depend_on(trace.rest)
            self.add_steps(trace.steps)
        elif stamp.in_doubt:
            self.spoil()
        self.note_inputs(stamp.inputs)
        self.expire_by(entry.expires)
        for load in self.lineage():
            load.had_hits = True

    def depend_on(self, read: Read, *, traced: bool = False) -> None:
        """`traced` says that a step will answer for it."""
        for load in self.lineage():
            traced = load.is_statement or (traced and load.naming == "learnt")
            for book in [load.dependencies] if traced else [load.dependencies, load.untraced]:
                for dependency, generation in read.items():
                    book[dependency] = min(generation, book.get(dependency, generation))

    def add_steps(self, steps: Collection[Step]) -> None:
        if self.naming == "learnt" and len(self.steps) + len(steps) <= MAX_STEPS:
            self.steps += steps
            return
        for step in steps:
            self.depend_on(step.reply.read)
            if not step.is_followed:
                self.refuse(_TOO_LONG if self.naming == "learnt" else _FROZEN)

    def pass_steps_on(self) -> None:
        if self.parent and self.steps:
            self.parent.add_steps(self.steps)

    def note_inputs(self, inputs: Collection[Hashable]) -> None:
        varied = next((each for each in inputs if isinstance(each, Varied)), None)
        for load in self.lineage():
            load.inputs.update(inputs)
            if varied and not (load.varies or load.is_page):
                load.refuse(Refusal(f"it calls {varied.function}, which has vary=", "It needs vary= too."))

    def note_standby(self) -> None:
        for load in self.lineage():
            load.read_standby = True

    def expire_by(self, expires: float) -> None:
        for load in self.lineage():
            load.expires = min(load.expires, expires)

    def spoil(self) -> None:
        """Keeps this result, and all that are made from it, from being stored or shared."""
        for load in self.lineage():
            load.spoiled = True

    def refuse(self, refusal: Refusal) -> None:
        """Spoils it, and warns if this is the first reason to."""
        if not (self.spoiled or self.is_page):
            refusal.warn(self.name)
        for load in self.lineage():
            load.refusal = load.refusal or refusal
        self.spoil()

    @contextmanager
    def spoiled_by_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.spoil()
            raise

    def need_vary(self, refusal: Refusal) -> None:
        """For something that only `vary=` can put in a key. Refuses each function around it with none."""
        for load in self.lineage():
            if load.naming and not load.varies:
                load.refuse(refusal)

    def has_read(self) -> bool:
        """Whether anything is known that could show its result to be out of date."""
        tables = {each.table for each in list(self.dependencies)} - {self.feed.freshness.by_hand}
        has_tables = not all(isinstance(table, Premise) for table in tables)
        return has_tables or not all(step.is_followed for step in self.steps)

    def outdated(self) -> bool:
        return not all(each.unchanged_since(read) for each, read in self.dependencies.copy().items())

    def stamp(self) -> Stamp:
        dependencies = tuple(self.dependencies)
        generations = {each.feed: each.feed.freshness.generation for each in dependencies}
        if self.outdated():
            generations = dict.fromkeys(generations, -1)
        in_doubt = not all(step.is_followed for step in self.steps)
        return Stamp(dependencies, generations, frozenset(self.inputs), in_doubt)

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
        if leader.entry and leader.entry.stamp.in_doubt and (self.in_transaction or leader.in_transaction):
            return False  # now() is when the transaction began
        if leader.entry and leader.entry.stamp.is_withheld:
            return False
        if leader.read_standby:
            return False  # which may have lacked a commit from before this call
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
