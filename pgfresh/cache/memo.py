"""The one lookup behind every cache that follows the database: serve, join a load, or load."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from db_triggers.names import TableName
from db_triggers.state import waiting
from db_triggers.state.waiting import Source, Wait
from db_triggers.transports import payload
from db_triggers.watches.watch import Watch
from pgfresh.cache.copies import Keeper, UncopyableError, share
from pgfresh.cache.guard import Guard
from pgfresh.cache.hit import HitTest
from pgfresh.cache.loads import Load, current_load, flights, tick
from pgfresh.cache.stamp import UNSTAMPED, Reading
from pgfresh.cache.store import Entry, TtlCache

logger = logging.getLogger("pgfresh")

V = TypeVar("V")

# A leader may be waiting for a lock or a pooled connection that its followers hold.
JOIN_TIMEOUT = 20.0
MAX_JOINS = 2

_enclosing = current_load.get
_warned: set[tuple[str, str]] = set()


@dataclass(slots=True)
class Call(Generic[V]):
    """One caller's request."""

    key: Hashable
    load: Callable[[Load], Awaitable[V]]
    wait: Wait = waiting.suspend
    guard: Guard | None = None
    scope: tuple[str, object] | None = None
    """A column and its value."""
    strict: bool = False
    bypass: bool = False


class Memo(Generic[V]):
    """Keeps the promise for one cache. Its state lives in `cache` and `source`, which others may share."""

    def __init__(
        self,
        cache: TtlCache[Any, V],
        source: Source,
        tables: Sequence[TableName | Watch],
        *,
        name: str,
        varies: bool = False,
        keeper: Keeper = share,
        unscoped: Collection[TableName] = (),
    ) -> None:
        """A call's scope does not apply to the `unscoped` tables, whatever their watches say."""
        self.cache = cache
        self.source = source
        self.tables = [source.freshness.track(table) for table in tables]
        self._name = name
        self._varies = varies
        self._keeper = keeper
        self._unscoped = unscoped
        self._latest = UNSTAMPED
        self.hit_test = HitTest(cache, source.freshness, _enclosing)
        self._peek = self.hit_test.as_function()

    def peek(self, key: Hashable) -> Entry[V] | None:
        """The usual hit, with no wait: for a caller that is not strict and is outside a transaction.

        `None` is not yet a miss; it means that `fetch` must decide.
        """
        return self._peek(key)

    async def fetch(self, call: Call[V]) -> V:
        load = Load(self.source, ttl=self.cache._ttl, strict=call.strict, varies=self._varies)
        try:
            admitted = await self._admit(call, load)
            return await (self._serve_or_load(call, load) if admitted else self._bypass(call, load))
        except BaseException as error:
            load.cancelled = isinstance(error, asyncio.CancelledError)
            # An outer function may catch this, or its timeout, and return a fallback not worth keeping.
            if load.parent is not None:
                load.parent.spoil()
            raise
        finally:
            load.end()

    async def _admit(self, call: Call[V], load: Load) -> bool:
        """Whether this caller may use the cache at all."""
        for outer in load.lineage():
            if self._varies and not outer.varies:
                self._warn("it has vary=, so a cached function that calls it needs vary= too.")
                outer.spoiled = True
        if call.bypass:
            return False
        if not self._trusted():
            await waiting.warm_up(self.source, self.tables, call.wait)
            if not self._trusted():
                return False
        foreign = load.parent is not None and load.parent.source is not self.source
        if call.strict or ((load.strict or foreign) and self.source not in load.caught_up):
            await load.catch_up(self.source, call.wait)
        return call.guard is None or await call.guard.may_hit(self.source.freshness, self.tables)

    def _trusted(self) -> bool:
        for table in self.tables:
            if table.verdict.problem:
                return False
            if table.verdict.row_security and not self._varies:
                self._warn(f"{table.name} has row-level security. Give vary= the tenant or role.")
                return False
        return self.source.freshness.leased()

    async def _serve_or_load(self, call: Call[V], load: Load) -> V:
        flight, joins = (id(self.cache), self.cache._clears, call.key), 0
        load.arrived = tick()
        while True:
            entry = self.cache._find(call.key)
            if entry is not None and await self._stands(entry, call, load):
                return self._serve(entry, load)

            load.begin(self._readings(call), previous=entry)
            # After the generation was read: a table that goes bad from here on outdates it.
            if not self._trusted():
                return await self._bypass(call, load)
            leader: Load | None = load
            if joins < MAX_JOINS:
                leader = flights.join_or_lead(flight, load, partial(self._stored_since, call.key, entry))
            if leader is None:
                continue
            if leader is load or not load.may_wait_for(leader, blocking=call.wait is waiting.block):
                return await self._lead(call, load)

            landed = await call.wait(leader.done, JOIN_TIMEOUT)
            if leader.entry and (await self._stands(leader.entry, call, load) or load.may_take(leader)):
                return self._serve(leader.entry, load)
            if not leader.cancelled:
                joins = joins + 1 if landed and not leader.spoiled else MAX_JOINS

    def _stored_since(self, key: Hashable, seen: Entry[V] | None) -> bool:
        return self.cache._find(key) not in (None, seen)

    def _readings(self, call: Call[V]) -> list[Reading]:
        generation = self.source.freshness.generation
        readings = []
        for table in self.tables:
            verdict, scope = table.verdict, None
            column = verdict.watch.scope if verdict.watch and table.name not in self._unscoped else None
            if call.scope and call.scope[0] == column:
                scope = payload.scope_value(verdict.scope_type, call.scope[1])
            readings.append(Reading(self.source, table, scope, generation))
        return readings

    async def _stands(self, entry: Entry[V], call: Call[V], load: Load) -> bool:
        if load.strict:
            for source in entry.stamp.sources() - load.caught_up:
                await load.catch_up(source, call.wait)
        stamp = entry.stamp.renewed()
        if stamp is not None:
            entry.stamp = stamp
        return stamp is not None

    def _serve(self, entry: Entry[V], load: Load) -> V:
        self.cache._hit(entry)
        if load.parent is not None:
            load.parent.depend(entry.stamp.readings, entry.expires - self.cache._clock())
        return entry.read()

    async def _bypass(self, call: Call[V], load: Load) -> V:
        self.cache._miss(bypassed=self._why_bypassed(call))
        load.previous = None
        load.spoil()
        return await load.run(call.load)

    def _why_bypassed(self, call: Call[V]) -> str:
        if call.bypass:
            return "requested"
        if not self.source.freshness.leased():
            return "listener"
        if any(table.verdict.problem for table in self.tables):
            return "triggers"
        return "transaction" if self._trusted() else "row_security"

    async def _lead(self, call: Call[V], load: Load) -> V:
        cache = self.cache
        began, clears = cache._clock(), cache._clears
        try:
            value = await load.run(call.load)
        finally:
            if load.entry is None:
                cache._miss()
        if load.entry is not None:
            return self._serve(load.entry, load)
        if load.spoiled:
            return value

        stamp = load.stamp()
        if (
            call.guard
            and not load.vetted
            and not await call.guard.may_store(self.source.freshness, self.tables)
        ):
            if call.guard.advice:
                self._warn(call.guard.advice)
            load.spoil()
            return value
        if inspect.isawaitable(value):
            self._warn("it returned an awaitable, not a result. Put @cached directly on the async function.")
            load.spoil()
            return value
        try:
            kept, copy = self._keeper(value)
        except UncopyableError as error:
            self._warn(str(error))
            return value

        load.entry = Entry(kept, began + load.ttl, stamp, copy)
        if load.store and (renewed := stamp.renewed()):
            # Most entries of one generation were read from the same tables, and can share a stamp.
            latest = self._latest
            load.entry.stamp = self._latest = latest if latest.readings == renewed.readings else renewed
            with cache._lock:
                if clears == cache._clears:
                    cache._put(call.key, load.entry)
        return value

    def _warn(self, reason: str) -> None:
        if (self._name, reason) not in _warned:
            _warned.add((self._name, reason))
            logger.warning("Not caching %s: %s", self._name, reason)
