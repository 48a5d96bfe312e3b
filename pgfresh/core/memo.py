"""The one lookup behind every cache that follows the database: serve, join a load, or load."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Generic, TypeVar

from db_triggers import fork
from db_triggers.freshness import waiting
from db_triggers.freshness.generations import TableState, tick
from db_triggers.freshness.waiting import Feed
from db_triggers.listener import chores
from db_triggers.names import TableName
from db_triggers.threads import system_clock
from db_triggers.watches.watch import Watch
from pgfresh.core import hit, journal, patience, refusals, reports
from pgfresh.core.audits import Auditor
from pgfresh.core.calls import Call, run_as
from pgfresh.core.droughts import Drought
from pgfresh.core.holds import Holds
from pgfresh.core.loads import Load, Naming, flights, refusal_for
from pgfresh.core.refusals import Refusal, RefusedError
from pgfresh.core.reports import Kind, Report, Tally
from pgfresh.core.shadow import Comparer, Shadow
from pgfresh.core.stamp import UNSTAMPED
from pgfresh.core.store import Entry, Store
from pgfresh.core.traces import size_of_steps
from pgfresh.values.comparing import are_same
from pgfresh.values.copies import Keeper, UncopyableError, share
from pgfresh.values.kinds import is_pending

V = TypeVar("V")

MAX_JOINS = 2
# After a failed load, those who waited try in turn, since the fault may lie with one caller's connection.
# A caller that has watched loads fail for this many seconds stops queueing.
FAILURE_PATIENCE = 1.0
# The memory that an entry's stamp takes for each table or scope.
BYTES_PER_DEPENDENCY = 180

_AWAITABLE = Refusal("it returned an awaitable, not a result", "Put @cached directly on the async function.")
_NO_TABLE = Refusal(
    "it names no table, and read none on an attached engine",
    "Attach its engine, or connect with a QueryCache's class. "
    "Or name its tables, if its result depends on nothing else.",
)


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
        kind: Kind = "function",
        auditor: Auditor | None = None,
        same: Comparer = are_same,
    ) -> None:
        """Every load reads `tables`, and may name more with `Load.read`.

        A call's scope does not apply to the `unscoped` tables, whatever their watches say.

        `sizer` gives the bytes of a key with what `keeper` kept, for the store's `max_bytes`. With one,
        outdated entries are also freed in the background, which leaves few to revalidate.

        With an `auditor` it is in the report, and can be in shadow mode, where `same` compares results.
        """
        self.store = store
        self.feed = feed
        self.name = name
        self.naming = naming
        self.varies = varies
        self.tables = [feed.freshness.track(table) for table in tables]
        self.rule = hit.compile_rule(store, feed)
        self.sightings = patience.Sightings(feed.freshness)
        self.tally = Tally(name, kind)
        self._shadow = auditor and Shadow(auditor, keeper, same, self._approve)
        self.drought = Drought(name, store, feed.freshness)
        self._pace = patience.Pace()
        self._keeper = keeper
        self._sizer = sizer
        self._unscoped = unscoped
        self._holds = Holds()
        self._latest = UNSTAMPED
        feed.freshness.activity.follow(store)
        if auditor:
            reports.register(feed, self.report)
        if sizer:
            chores.register(feed.freshness, self._sweep)

    def report(self) -> Report:
        hits = self.store.hits
        return self.tally.report(hits=hits, calls=hits + self.store.misses, usual_seconds=self._pace.usual)

    def peek(self, key: Hashable) -> Entry[V] | None:
        """A hit that needs no waiting. `None` is not yet a miss; it means that `fetch` must decide."""
        context = hit.current()
        entry: Entry[V] | None = self.rule(self.store.glance(key), context.due(self.feed), context)
        return entry

    async def find(self, call: Call[V]) -> Entry[V] | None:
        """A hit, after any round trips that it takes. It never loads."""
        call = replace(call)
        load = self._arrive(call)
        return None if await self._admit(call) else await self._serve(self.store.find(call.key), call, load)

    async def fetch(self, call: Call[V]) -> V:
        load, subject = self._arrive(call), call.subject or call.key
        try:
            refusal = await self._admit(call)
            value = await (self._bypass(call, load, refusal) if refusal else self._serve_or_load(call, load))
            self.drought.note_load(subject, call.key, load, self.tables)
            return value
        except BaseException as error:
            load.cancelled = not isinstance(error, Exception)  # a cancelled task, or a greenlet's timeout
            # An outer function may catch this, or its timeout, and return a fallback not worth keeping.
            if load.parent is not None:
                load.parent.spoil()
            raise
        finally:
            if load.refusal and not call.is_statement:
                (call.tally or self.tally).count_refusal(load.refusal)
            journal.note_end(load)
            load.end()

    def _arrive(self, call: Call[V]) -> Load:
        fork.notice()
        context = hit.current()
        call.bypass |= context.uncached
        load = Load(
            self.feed,
            context.open_load(),
            name=self.name,
            varies=self.varies or call.varies,
            naming=self.naming,
            guard=call.guard,
        )
        load.strict, load.is_statement, load.is_page = call.strict, call.is_statement, call.is_page
        load.is_audit = call.is_audit
        load.due = load.arrived if call.strict else context.due(self.feed) if call.due is None else call.due
        if self._shadow:
            self._shadow.arrive(call, load)
        return load

    async def _admit(self, call: Call[V]) -> Refusal | None:
        """Why this caller may not use the cache at all."""
        if call.bypass:
            return refusals.REQUESTED
        if self.refusal(self.tables):
            if self.naming and fork.is_child and self.sightings.is_first(call.key):
                return refusals.UNREPEATED
            await waiting.warm_up(self.feed, self.tables, call.waiter)
            if refusal := self.refusal(self.tables):
                return refusal
        if call.guard:
            try:
                call.key = await call.guard.complete(call.key, self.tables)
            except RefusedError as error:
                return error.refusal
        return None

    def refusal(self, tables: Iterable[TableState]) -> Refusal | None:
        """Why nothing read from `tables` may be cached just now."""
        if not self.feed.freshness.leased():
            return refusals.without_lease(self.feed.freshness)
        return next(filter(None, (refusal_for(table, varies=self.varies) for table in tables)), None)

    async def _serve(self, entry: Entry[V] | None, call: Call[V], load: Load) -> Entry[V] | None:
        """Applies the rule, after the catch-up that it may need."""
        if entry is None or (entry.stamp.outdated() and not call.revalidate):
            return None  # no round trip could save it
        for feed in entry.stamp.generations:
            if feed.freshness.caught_up < load.due:
                await waiting.catch_up(feed, call.waiter)
        served: Entry[V] | None = self.rule(entry, load.due, hit.current())
        return served

    async def _serve_or_load(self, call: Call[V], load: Load) -> V:
        flight, joins, failing_since = (id(self.store), self.store.clears, call.key), 0, None
        load.in_transaction = call.guard is not None and call.guard.in_transaction
        pins = {call.scope[0]: [call.scope[1]]} if call.scope else None
        pace, clock = call.pace or self._pace, self.feed.freshness.clock
        # A leader may be waiting for a lock or a pooled connection that its followers hold.
        give_up_at = clock() + patience.LONGEST_WAIT
        while True:
            clears, entry = self.store.clears, self.store.find(call.key)
            if (
                entry
                and (call.revalidate or not entry.stamp.outdated())
                and not pace.is_worth(_delay(entry, load))
            ):
                entry, joins = None, MAX_JOINS
            if served := await self._serve(entry, call, load):
                return served.read()

            load.begin()
            for table in self.tables:
                load.read(table, None if table.name in self._unscoped else pins)
            if load.spoiled or not self.feed.freshness.leased():
                return await self._bypass(call, load, self.refusal(self.tables) or refusals.UNHEARD)
            leader: Load | None = load
            if joins < MAX_JOINS and clock() < give_up_at:
                load.allowance = pace.allowance()
                leader = flights.join_or_lead(flight, load, partial(self._stored_since, call.key, entry))
            if leader is None:
                continue
            if leader is load or not call.joins or not load.may_wait_for(leader, call.waiter):
                return await self._lead(call, load, entry if clears == self.store.clears else None)

            if not await call.waiter.wait(
                leader.done, max(0.0, min(leader.overdue_at, give_up_at) - clock())
            ):
                continue
            if leader.entry and load.may_take(leader):
                return self._take(leader.entry)
            if served := await self._serve(leader.entry, call, load):
                return served.read()
            if leader.failure:
                now = system_clock()
                failing_since = now if failing_since is None else failing_since
                if now - failing_since <= FAILURE_PATIENCE:
                    continue
                if leader.spoiled:
                    joins = MAX_JOINS
                elif load.may_take(leader):
                    self.store.count_miss()
                    error, traceback = leader.failure
                    raise error.with_traceback(traceback)
            elif not leader.cancelled:
                joins = MAX_JOINS if leader.spoiled and not leader.is_nearly_stored else joins + 1

    def _stored_since(self, key: Hashable, seen: Entry[V] | None) -> bool:
        return self.store.find(key) not in (None, seen)

    def _take(self, entry: Entry[V]) -> V:
        """For an entry that was read after the call began, and so is as good as the caller's own load."""
        self.store.count_hit(entry)
        hit.current().took(entry)
        return entry.read()

    async def _bypass(self, call: Call[V], load: Load, refusal: Refusal) -> V:
        self._count_miss(call, refusal)
        load.refuse(refusal)
        journal.note_run(call.tally or self.tally, load, None)
        return await run_as(load, call.load)

    def _count_miss(self, call: Call[V], refusal: Refusal | None) -> None:
        if not call.is_audit:
            self.store.count_miss(bypassed=refusal.label if refusal else None)

    async def _lead(self, call: Call[V], load: Load, outdated: Entry[V] | None) -> V:
        clears = self.store.clears
        load.expire_by(self.store.clock() + self.store.ttl)
        if outdated and outdated.stamp.is_withheld and outdated.stamp.stands():
            return await self._give(call, load, outdated)
        if outdated and call.revalidate:
            stands: bool = await run_as(load, partial(call.revalidate, outdated))
            if stands and await self._approve(call, load):
                load.expire_by(outdated.expires)
                load.note_inputs(outdated.stamp.inputs)
                entry = self._keep(call, load, (outdated.value, outdated.copy), clears, outdated.size)
                return await self._give(call, load, entry)
        if outdated:
            outdated.blame()
        journal.note_run(call.tally or self.tally, load, self.store.glance(call.key))

        began = system_clock()
        try:
            value = await run_as(load, call.load)
            (call.pace or self._pace).note(system_clock() - began)
        except Exception as error:
            if load.joined:  # an error may hold data, so it is shared only where a result would have been
                await self._approve(call, load, quietly=True)
                load.failure = error, error.__traceback__
            raise
        finally:
            added = [table for table in list(load.tables) if table not in self.tables]
            self._holds.keep(added, self.store.clock(), self.store.ttl)
            refusal = self.refusal(added) if added else None
            self._count_miss(call, refusal)
        if is_pending(value):
            load.refuse(_AWAITABLE)
        if await self._approve(call, load):
            try:
                self._keep(call, load, self._keeper(value), clears)
            except UncopyableError as error:
                refusals.warn_once(f"Not caching {self.name}: {error}")
                load.refusal = Refusal(str(error))
        load.pass_steps_on()
        return value

    async def _give(self, call: Call[V], load: Load, entry: Entry[V]) -> V:
        """For an entry that stands, though the rule has not passed it."""
        if not (self._shadow and entry.stamp.is_withheld):
            return self._take(entry)
        self.store.count_hit(entry)
        return await self._shadow.run(call, load, entry, call.pace or self._pace)

    async def _approve(self, call: Call[V], load: Load, *, quietly: bool = False) -> bool:
        """Whether what the load read may be stored, and shared with those who wait."""
        try:
            if not load.has_read():
                raise RefusedError(_NO_TABLE)
            if call.guard and not load.spoiled:
                call.key = await call.guard.approve(load)
        except RefusedError as error:
            load.refuse(replace(error.refusal, passing=True) if quietly else error.refusal)
        return not load.spoiled

    def _keep(self, call: Call[V], load: Load, kept: tuple[V, Any], clears: int, size: int = 0) -> Entry[V]:
        """`kept` is as a keeper gives it."""
        stamp, latest = load.stamp(), self._latest
        entry = load.entry = Entry(kept[0], load.expires, stamp, kept[1])
        entry.loaded, entry.trace, entry.size = tick(), load.trace(), size
        entry.tally = call.tally or self.tally
        if self._shadow and self._shadow.covers([self.feed, *stamp.generations]):
            stamp.withhold()
        if not load.keep or entry.is_dead(load.dependencies.copy()):
            return entry
        # Most entries were read from the same tables as the last, and then one renewal serves them all.
        entry.stamp = self._latest = latest if latest.resembles(stamp) else stamp
        if self._sizer and not size:
            entry.size = self._sizer(call.key, entry.value) + size_of_steps(load.steps)
            if entry.stamp is stamp:
                entry.size += BYTES_PER_DEPENDENCY * len(stamp.dependencies)
        if entry.size > self.store.max_bytes:
            reason = f"a result is larger than its max_bytes of {self.store.max_bytes:,}"
            Refusal(reason, "Raise max_bytes, or return less.").warn(self.name)
        self.store.put(call.key, entry, clears=clears)
        return entry

    def _sweep(self) -> Iterator[None]:
        return self.store.sweep(lambda entry: not journal.is_in_use() and entry.is_dead())


def _delay(entry: Entry[Any], load: Load) -> float:
    """The seconds of catching up that a hit would take."""
    behind = [feed.freshness for feed in entry.stamp.generations if feed.freshness.caught_up < load.due]
    return sum(freshness.distance.delay(freshness.clock()) for freshness in behind)
