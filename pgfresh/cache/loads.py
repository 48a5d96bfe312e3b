"""A load under way: what it has read so far, who waits for it, and which load it is part of."""

import itertools
import threading
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from db_triggers import fork
from db_triggers.state import waiting
from db_triggers.state.rounds import new_signal
from db_triggers.state.waiting import Source
from pgfresh.cache.stamp import Reading, Stamp
from pgfresh.cache.store import Entry

T = TypeVar("T")

tick = itertools.count(1).__next__
current_load: ContextVar["Load | None"] = ContextVar("pgfresh_load", default=None)


def enclosing_load() -> "Load | None":
    """The load that the caller is part of. A task that one spawned may have outlived it."""
    load = current_load.get()
    while load is not None and load.done.done():
        load = load.parent
    return load


class Load:
    def __init__(self, source: Source, *, ttl: float, strict: bool, varies: bool) -> None:
        self.source = source
        self.parent = enclosing_load()
        self.ttl = ttl
        self.strict: bool = strict or (self.parent is not None and self.parent.strict)
        self.varies = varies
        self.caught_up: set[Source] = set(self.parent.caught_up) if self.parent and not strict else set()
        self.thread = threading.get_ident()
        self.arrived = self.began = 0
        self.flight: Hashable = None
        self.done = new_signal()
        self._readings: dict[Reading, None] = {}  # an ordered set, which threads add to without a lock

        # For the function that loads.
        self.previous: Entry[Any] | None = None  # the outdated entry that this load replaces
        self.vetted = False  # set if it read only through other caches, which have checked the connection
        self.store = True  # cleared for a sound result that waiters may share, but that is not kept

        # For those who waited.
        self.entry: Entry[Any] | None = None
        self.spoiled = False
        self.cancelled = False

    def begin(self, readings: Iterable[Reading], previous: Entry[Any] | None) -> None:
        self.began = tick()
        self.previous = previous
        self._readings = dict.fromkeys(readings)

    async def run(self, function: Callable[["Load"], Awaitable[T]]) -> T:
        if self.parent is not None:
            self.parent.depend(self.stamp().readings, self.ttl)
        token = current_load.set(self)
        try:
            return await function(self)
        finally:
            current_load.reset(token)

    def reuse(self, entry: Entry[T]) -> T:
        """Answers with an entry that was shown to be right for this call, which makes it a hit."""
        self.entry = entry
        return entry.value

    def end(self) -> None:
        if self.flight is not None:
            flights.land(self)
        self.done.set_result(None)

    async def catch_up(self, source: Source, wait: waiting.Wait) -> None:
        await waiting.catch_up(source, wait)
        self.caught_up.add(source)

    def may_wait_for(self, leader: "Load", *, blocking: bool) -> bool:
        """Not for a load that cannot go on until this one returns."""
        return leader not in self.lineage() and not (blocking and leader.thread == self.thread)

    def may_take(self, leader: "Load") -> bool:
        """A load that began after this call did is as good as its own, whatever was written since.

        So a caller waits for two at most, and steady writes cannot form a queue. But the leader may have
        had hits from other listeners, with which a strict caller had not caught up by then.
        """
        return leader.began > self.arrived and not (self.strict and len(leader.stamp().sources()) > 1)

    def lineage(self) -> Iterable["Load"]:
        load: Load | None = self
        while load is not None:
            yield load
            load = load.parent

    def depend(self, readings: Sequence[Reading], ttl: float) -> None:
        """Whatever this load reads, the loads around it read too."""
        for load in self.lineage():
            load.ttl = min(load.ttl, ttl)
            load._readings.update(dict.fromkeys(readings))

    def spoil(self) -> None:
        """Keeps this result, and all that are made from it, from being stored or shared."""
        for load in self.lineage():
            load.spoiled = True

    def stamp(self) -> Stamp:
        return Stamp(list(self._readings), self.source.freshness)


class Flights:
    """The loads that others may join, one for each key."""

    def __init__(self) -> None:
        self._after_fork()
        fork.register(self)

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        self._loads: dict[Hashable, Load] = {}

    def join_or_lead(self, key: Hashable, load: Load, stored: Callable[[], bool]) -> Load | None:
        """The load to wait for; or `load`, which others may then join; or `None` if one has just landed."""
        with self._lock:
            leader = self._loads.get(key)
            if leader is not None and not leader.spoiled and leader.stamp().renewed() is not None:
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
