"""The one lookup behind every cache that follows the database: serve, join a load, or load."""

import inspect
import time
from collections.abc import Awaitable, Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from db_triggers.freshness import waiting
from db_triggers.freshness.generations import TableState
from db_triggers.freshness.rounds import Waiter
from db_triggers.freshness.waiting import Feed
from db_triggers.listener import chores
from db_triggers.names import TableName
from db_triggers.watches.watch import Watch
from pgfresh.core import context as units
from pgfresh.core.advice import warn_once
from pgfresh.core.context import tick
from pgfresh.core.guard import Guard
from pgfresh.core.hit import HitTest
from pgfresh.core.loads import Load, Naming, flights, objection
from pgfresh.core.stamp import UNSTAMPED
from pgfresh.core.store import Entry, Store
from pgfresh.values.copies import Keeper, UncopyableError, share

V = TypeVar("V")

# A leader may be waiting for a lock or a pooled connection that its followers hold.
JOIN_TIMEOUT = 20.0
MAX_JOINS = 2
# After a failed load, those who waited try in turn, since the fault may lie with one caller's connection.
# A caller that has watched loads fail for this many seconds takes the last error instead of queueing on.
FAILURE_PATIENCE = 1.0

_enclosing = units.context.get


@dataclass(slots=True)
class Call(Generic[V]):
    """One caller's request."""

    key: Hashable
    load: Callable[[Load], Awaitable[V]]
    waiter: Waiter = waiting.ASYNCIO
    guard: Guard | None = None
    scope: tuple[str, object] | None = None
    """A column and its value."""
    strict: bool = False
    bypass: bool = False
    joins: bool = True
    """Whether it may wait for another caller's load."""
    due: int | None = None
    """The moment after which a hit's catch-up must have begun, if not the one that its unit of work sets."""


class Memo(Generic[V]):
    """Keeps the promise for one cache. Its state lives in `store` and `feed`, which others may share."""

    def __init__(
        self,
        store: Store[Any, V],
        feed: Feed,
        tables: Sequence[TableName | Watch],
        *,
        name: str,
        varies: bool = False,
        keeper: Keeper = share,
        sizer: Callable[[Any, Any], int] | None = None,
        unscoped: Collection[TableName] = (),
        naming: Naming | None = None,
    ) -> None:
        """Every load reads `tables`, and may name more with `Load.read`.

        A call's scope does not apply to the `unscoped` tables, whatever their watches say.

        `sizer` gives the bytes of a key with what `keeper` kept, for the store's `max_bytes`. With one, dead
        entries are also freed in the background, so a load cannot count on `Load.previous`.
        """
        self.store = store
        self.feed = feed
        self.tables = [feed.freshness.track(table) for table in tables]
        self._name = name
        self._naming = naming
        self._varies = varies
        self._keeper = keeper
        self._sizer = sizer
        self._unscoped = unscoped
        # Tables that loads added, and until when. Holding them keeps them tracked between one load and
        # the next, even if no entry depends on them yet.
        self._added: dict[TableState, float] = {}
        self._latest = UNSTAMPED
        self.hit_test = HitTest(store, feed.freshness, units.horizon_of(feed), _enclosing)
        self._peek = self.hit_test.as_function()
        if sizer:
            chores.register(feed.freshness, self._sweep)

    def peek(self, key: Hashable) -> Entry[V] | None:
        """The usual hit, with no wait: for a caller that is not strict and is outside a transaction.

        `None` is not yet a miss; it means that `fetch` must decide.
        """
        return self._peek(key)

    async def fetch(self, call: Call[V]) -> V:
        load = Load(
            self.feed,
            ttl=self.store.ttl,
            strict=call.strict,
            varies=self._varies,
            name=self._name,
            naming=self._naming,
        )
        call.bypass |= (units.context.get() or units.PLAIN).uncached
        try:
            admitted = await self._admit(call, load)
            return await (self._serve_or_load(call, load) if admitted else self._bypass(call, load))
        except BaseException as error:
            if not isinstance(error, Exception):  # a cancelled task, or a greenlet's timeout
                load.cancelled = True
            elif load.joined:  # only then, as this makes a cycle that keeps the error's frames alive
                load.failure = error, error.__traceback__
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
                self.warn("it has vary=, so a cached function that calls it needs vary= too.")
                outer.spoiled = True
        if call.bypass:
            return False
        if self._objection(self.tables):
            await waiting.warm_up(self.feed, self.tables, call.waiter)
            if self._objection(self.tables):
                return False
        foreign = load.parent is not None and load.parent.feed is not self.feed
        if call.strict or ((load.strict or foreign) and self.feed not in load.caught_up):
            await load.catch_up(self.feed, call.waiter)
        tables = [*self.tables, *self._added]
        return call.guard is None or await call.guard.may_hit(self.feed.freshness, tables)

    def _objection(self, tables: Iterable[TableState]) -> str | None:
        """Why nothing read from `tables` may be cached just now."""
        if not self.feed.freshness.leased():
            return "listener"
        for table in tables:
            if reason := objection(table, varies=self._varies):
                if reason == "row_security":
                    self.warn(f"{table.name} has row-level security. Give vary= the tenant or role.")
                return reason
        return None

    async def _serve_or_load(self, call: Call[V], load: Load) -> V:
        flight, joins = (id(self.store), self.store.clears, call.key), 0
        load.arrived, failing_since = tick(), None
        pins = {call.scope[0]: [call.scope[1]]} if call.scope else None
        while True:
            entry = self.store.find(call.key)
            if entry is not None and await self._stands(entry, call, load):
                return self._serve(entry, load)

            load.begin(previous=entry)
            for table in self.tables:
                load.read(table, None if table.name in self._unscoped else pins)
            if load.spoiled or not self.feed.freshness.leased():
                return await self._bypass(call, load)
            leader: Load | None = load
            if joins < MAX_JOINS:
                leader = flights.join_or_lead(flight, load, partial(self._stored_since, call.key, entry))
            if leader is None:
                continue
            if leader is load or not call.joins or not load.may_wait_for(leader, call.waiter):
                return await self._lead(call, load)

            landed = await call.waiter.wait(leader.done, JOIN_TIMEOUT)
            if leader.entry and (await self._stands(leader.entry, call, load) or load.may_take(leader)):
                return self._serve(leader.entry, load)
            if leader.failure:
                now = time.monotonic()
                failing_since = now if failing_since is None else failing_since
                if now - failing_since > FAILURE_PATIENCE and load.may_take(leader):
                    self.store.count_miss()
                    error, traceback = leader.failure
                    raise error.with_traceback(traceback)
            elif not leader.cancelled:
                joins = joins + 1 if landed and not leader.spoiled else MAX_JOINS

    def _stored_since(self, key: Hashable, seen: Entry[V] | None) -> bool:
        return self.store.find(key) not in (None, seen)

    async def _stands(self, entry: Entry[V], call: Call[V], load: Load) -> bool:
        if load.strict:
            for feed in entry.stamp.feeds() - load.caught_up:
                await load.catch_up(feed, call.waiter)
        for feed in entry.stamp.feeds():
            horizon = units.horizon_of(feed)
            if horizon.caught_up < (units.due(strict=horizon.strict) if call.due is None else call.due):
                if entry.stamp.renewed() is None:
                    return False  # no round trip could save it
                await units.catch_up(feed, call.waiter)
        stamp = entry.stamp.renewed()
        if stamp is not None:
            entry.stamp = stamp
        return stamp is not None

    def _serve(self, entry: Entry[V], load: Load) -> V:
        self.store.count_hit(entry)
        units.saw(entry.loaded)
        if load.parent is not None:
            load.parent.inherit(entry.stamp.dependencies, entry.expires - self.store.clock())
        return entry.read()

    async def _bypass(self, call: Call[V], load: Load) -> V:
        reason = "requested" if call.bypass else self._objection(self.tables) or "transaction"
        self.store.count_miss(bypassed=reason)
        load.previous = None
        load.spoil()
        return await load.run(call.load)

    async def _lead(self, call: Call[V], load: Load) -> V:
        began, clears = self.store.clock(), self.store.clears
        try:
            value = await load.run(call.load)
        finally:
            added = [table for table in list(load.tables) if table not in self.tables]
            if added:
                self._hold(added)
            if load.entry is None:
                self.store.count_miss(bypassed=self._objection(added) if added else None)
        if load.entry is not None:
            return self._serve(load.entry, load)
        if load.spoiled:
            return value

        stamp = load.stamp()
        if not await self._is_sound(value, call, load):
            load.spoil()
            return value
        try:
            kept, copy = self._keeper(value)
        except UncopyableError as error:
            self.warn(str(error))
            return value

        load.entry = Entry(kept, began + load.ttl, stamp, copy)
        load.entry.loaded = tick()
        if load.store and (renewed := stamp.renewed()):
            # Most entries of one generation were read from the same tables, and can share a stamp.
            latest = self._latest
            same = latest.dependencies == renewed.dependencies
            load.entry.stamp = self._latest = latest if same else renewed
            self._put(call.key, load.entry, clears)
        return value

    def _put(self, key: Hashable, entry: Entry[V], clears: int) -> None:
        entry.size = self._sizer(key, entry.value) if self._sizer else 0
        if entry.size > self.store.max_bytes:
            self.warn(f"a result is larger than its max_bytes of {self.store.max_bytes:,}. Raise that.")
        self.store.put(key, entry, clears=clears)

    def _sweep(self) -> Iterator[None]:
        return self.store.sweep(lambda entry: entry.stamp.outdated())

    async def _is_sound(self, value: V, call: Call[V], load: Load) -> bool:
        """Rule 4, for every table that the load read; and that the value is a result at all."""
        guard = None if load.vetted else call.guard
        if self._naming == "learnt" and not load.stamp().dependencies:
            self.warn("it names no table, and read none on an attached engine. Name its tables.")
            return False
        if self._naming == "learnt" and guard and guard.holds_objects:
            self.warn(
                "its session already held objects, which it may have used with no statement to show it. "
                "Call it before loading those, or name its tables."
            )
            return False
        if guard and not await guard.may_store(
            self.feed.freshness, list(load.tables), load.stamp().dependencies
        ):
            if guard.lagging:
                self.feed.request_round()  # which reads the position that the standby has to reach
            if guard.advice:
                self.warn(guard.advice)
            return False
        if inspect.isawaitable(value):
            self.warn("it returned an awaitable, not a result. Put @cached directly on the async function.")
            return False
        return True

    def _hold(self, tables: Collection[TableState]) -> None:
        now, ttl = self.store.clock(), self.store.ttl
        # For twice as long as an entry lives, so that most loads find nothing to do.
        if any(self._added.get(table, now) < now + ttl for table in tables):
            held = {table: until for table, until in self._added.items() if until > now}
            self._added = held | dict.fromkeys(tables, now + 2 * ttl)

    def warn(self, reason: str) -> None:
        """Says once why something is not cached."""
        warn_once(f"Not caching {self._name}: {reason}")
