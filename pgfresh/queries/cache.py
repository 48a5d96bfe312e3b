"""The cache of one database's queries, as a hook at the cursor sees it. It knows no ORM."""

import logging
import time
from collections.abc import Callable, Coroutine, Hashable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any
from weakref import ref

import asyncpg
import psycopg

from db_triggers import tracers
from db_triggers.listener.api import Listener
from db_triggers.names import TableName
from pgfresh.connections.origins import Origin
from pgfresh.connections.wire import Effect
from pgfresh.core import hit, journal
from pgfresh.core.audits import Auditor, AuditStats, due_if_served, excuse_reply
from pgfresh.core.given import Given
from pgfresh.core.loads import Load
from pgfresh.core.refusals import REQUESTED, UNREPEATED, Refusal, RefusedError
from pgfresh.core.reports import Report, Tally, of_functions
from pgfresh.core.store import Entry, SizedStats, Store
from pgfresh.pages.cache import PageCache
from pgfresh.queries import audit as audits
from pgfresh.queries import learning, loading, refusals
from pgfresh.queries.discovery import Reads, mentions_clock
from pgfresh.queries.discovery.lexing import without_comments
from pgfresh.queries.execution import Execution, Fetched
from pgfresh.queries.parameters import MISMATCH, Bound
from pgfresh.queries.plain.sessions import Origins
from pgfresh.queries.planner import Planner
from pgfresh.queries.plans import Query
from pgfresh.queries.shapes import has_moment
from pgfresh.queries.statements import Spelling, Statement, Statements, effect_of, may_expect_hits

# Its debug level has a line for each read. Statements appear with their placeholders, never with values.
logger = logging.getLogger("pgfresh.queries")

DEFAULT_MAX_BYTES = 128 * 2**20
DEFAULT_TTL = 600.0
# A statement that rests is still identified, to know that it leaves the session as it is. After this many
# in a row, reading its state again when it is next needed is cheaper.
MAX_RESTED = 16


class QueryStats(SizedStats, AuditStats):
    pass


class Replay:
    """Stands in for a cursor whose rows are in memory. What it does not answer goes to the real one."""

    __slots__ = ("_cursor", "_entry", "description", "rowcount", "rownumber", "rows")

    def __init__(
        self, cursor: Any, description: Any, rows: list[Any], entry: Entry[Any] | None = None
    ) -> None:
        self._entry = entry
        self.description = description
        self.rows = rows
        self.rowcount = len(rows)
        self.rownumber = 0
        self._cursor = cursor

    def fetched(self) -> Fetched:
        return Fetched(self.description, self.rows, self._entry)

    def fetchmany(self, size: int | None = None) -> list[Any]:
        rows = self.rows[self.rownumber : self.rownumber + (size or self._cursor.arraysize)]
        self.rownumber += len(rows)
        return rows

    def fetchone(self) -> Any:
        return next(iter(self.fetchmany(1)), None)

    def fetchall(self) -> list[Any]:
        return self.fetchmany(self.rowcount + 1)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(iter(self.fetchmany(1)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cursor, name)


class QueryCache:
    """One database's cached queries in this process. The options are those of `sqlalchemy.attach`.

    With no ORM, have the driver make its connections of `asyncpg_class`, `psycopg_class` or
    `async_psycopg_class`.

    Args:
        listener: The primary's URL, a function that gives it, or a listener to share.
    """

    listener: Listener
    """Pass it to `@cached`."""

    def __init__(
        self,
        listener: Listener | str | Callable[[], str],
        *,
        strict: bool = True,
        audit: float = 0.0,
        shadow: bool = False,
        max_bytes: int = DEFAULT_MAX_BYTES,
        ttl: float = DEFAULT_TTL,
        pure: Mapping[str, Iterable[object]] | None = None,
    ) -> None:
        self.listener = listener if isinstance(listener, Listener) else Listener(listener)
        self._owns_listener, self._feed = self.listener is not listener, self.listener.feed
        self._plain = Origins(self)
        self._strict = strict
        self._clock = self._feed.freshness.clock
        self.store: Store[Hashable, Any] = Store(
            max_entries=2**31, max_bytes=max_bytes, ttl=ttl, clock=self._clock
        )
        self.auditor = Auditor("queries", self.store, share=audit, shadow=shadow)
        self.statements = Statements(self.store)
        self._planner = Planner(self._feed, self.statements, pure, self._unwatched)
        self._memo = loading.memo_of(self.store, self._feed)
        self.pages = PageCache(self._feed, self.store, self.auditor)
        self.auditor.extend_to(self._feed)

    @property
    def asyncpg_class(self) -> "type[asyncpg.Connection[asyncpg.Record]]":
        return self._plain.connection_class("asyncpg", "CachingConnection")

    @property
    def psycopg_class(self) -> "type[psycopg.Connection[Any]]":
        return self._plain.connection_class("psycopg", "CachingConnection")

    @property
    def async_psycopg_class(self) -> "type[psycopg.AsyncConnection[Any]]":
        return self._plain.connection_class("psycopg", "AsyncCachingConnection")

    def stats(self) -> QueryStats:
        """Counts of reads. `misses` includes `bypasses`, the reads that could not use the cache.

        The figures of the audit and of shadow mode include its pages.
        """
        return QueryStats(**self.store.sized_stats(), **self.auditor.stats_with(self.pages.auditor))

    def report(self, limit: int = 20) -> list[Report]:
        """The busiest of its statements and of its listener's functions and pages, and why each misses."""
        found = self.statements.reports() + of_functions(self._feed) + self.pages.reports()
        return sorted(found, key=lambda report: report.calls, reverse=True)[:limit]

    def clear(self) -> None:
        self.store.clear()
        self.pages.clear()

    def detach(self) -> None:
        """Leaves all statements to the database, and closes the listener unless it was passed in."""
        self._plain.detach()
        self.clear()
        self._feed.freshness.flush()  # what cached functions learnt from statements no longer holds
        self.auditor.withdraw_from(self._feed)
        if self._owns_listener:
            self.listener.close()

    def _unwatched(self, table: TableName) -> Refusal:
        """What to say of a table with no watch. A framework may know better."""
        return refusals.unwatched(table)

    # What hooks call

    def follow(self, origin: Origin) -> None:
        """The caller undertakes to pass on every statement of the origin's connections."""
        origin.witnesses, origin.feed = self._planner.witnesses, self._feed

    def note_uncached(self, run: Execution, refusal: Refusal) -> None:
        """For what goes to `pass_through`, and may be a read that the application expects to hit."""
        if "select" in (text := str(run.sql)).lower():
            if may_expect_hits(text):
                self._memo.drought.note_refusal((text, run.mark()), refusal, run.session.began)
            if observed := journal.current():
                observed.note_uncached(Tally(text, "query"), refusal)

    async def pass_through(self, run: Execution, effect: Effect = Effect.UNKNOWN) -> Any:
        """For whatever is never cached, such as a write, a batch or a server-side cursor."""
        run.session.before_statement()
        outer = _outer(run, hit.current())
        if effect is not Effect.NOTHING and outer and not outer.is_recheck:  # which may undo its savepoint
            learning.tell_refusal(outer, refusals.NOT_A_READ)
        if given := hit.given():
            learning.tell_passed(given, run, effect)
        if effect is Effect.WRITE and not self._feed.freshness.problem():
            await run.session.identify_server()
        return await run.run(effect)

    def answer(self, run: Execution) -> Coroutine[Any, Any, Replay | None]:
        """Answers a statement from memory, or runs it. `None` means that the rows are in its cursor."""
        given = hit.note_read()
        return self._answer(run) if given is None else self._answer_and_note(run, given)

    async def _answer_and_note(self, run: Execution, given: Given) -> Replay | None:
        replay = await self._answer(run)
        given.caches[self.pages] = None
        if given.is_collecting and not given.refusal and (replay or effect_of(run.sql) is None):
            fetched = replay.fetched() if replay else await run.fetch()
            learning.tell_given(given, run, fetched)
            return replay or (fetched and Replay(run.cursor, *fetched))
        return replay

    async def _answer(self, run: Execution) -> Replay | None:
        session, sql, context = run.session, run.sql, hit.current()
        if self.auditor.shadow:
            run.started = time.perf_counter()
        spelling = self.statements.find(sql)
        if spelling is None and type(sql) is str and (bare := without_comments(sql)) is not sql:
            spelling = self.statements.find(sql := bare)
        if spelling is None and (effect := effect_of(sql)) is not None:
            if effect is Effect.UNKNOWN:
                self.note_uncached(run, refusals.NOT_A_READ)
            await self.pass_through(run, effect)
            return None
        session.before_statement()
        outer = context.load and _outer(run, context)
        if unit := context.unit:
            unit.spare_trips += 1
        spelling = spelling or self.statements.admit(sql, at_once=bool(outer and outer.naming))
        unstarted = self._feed.freshness.outage and (outer is None or outer.spoiled)
        if unstarted and self._memo.sightings.is_first((sql, repr(run.parameters))) and spelling:
            return await self._pass_on(run, spelling.statement, UNREPEATED)
        if spelling is None:
            return await self._pass_on(run, None, refusals.FIRST_RUN)

        statement = spelling.statement
        resting = outer is None and statement.rests(self._clock())
        session.rested = session.rested + 1 if resting else 0
        if session.rested > MAX_RESTED and self._strict:
            return await self._pass_on(run, statement, refusals.SELDOM_HITS)
        excuse = REQUESTED if context.uncached else refusals.SELDOM_HITS if resting else None
        due = context.due(self._feed, self._strict, session.began)
        if run.started:
            due = due_if_served(due)
        try:
            query = await self._identify(run, spelling, excuse)
        except RefusedError as error:
            if outer:
                learning.tell_refusal(outer, error.refusal)
            return await self._pass_on(run, statement, error.refusal)
        read = learning.tell_reads(outer, self._feed, query) if outer else None
        if outer is None or read is None:
            return await self._reply(run, statement, query, excuse, due, traced=False)
        with outer.spoiled_by_errors():  # the function may catch one, and return a fallback
            replay = await self._reply(run, statement, query, excuse, due, traced=True)
            look_up = partial(loading.look_up, self._memo, query.key, ref(query.plan))
            learning.tell_reply(outer, run, query, read, replay.fetched() if replay else None, look_up)
        return replay

    async def _reply(
        self,
        run: Execution,
        statement: Statement,
        query: Query,
        excuse: Refusal | None,
        due: float,
        *,
        traced: bool,
    ) -> Replay | None:
        """If it is `traced`, its rows are needed in memory even where they are not cached."""
        plan, context = query.plan, hit.current()
        if refusal := excuse or query.refusal:
            return await self._pass_on(run, statement, refusal, query, traced)
        if entry := self._memo.rule(self.store.glance(query.key), due, context):
            rows = entry.value if entry.copy is None else entry.copy(entry.value)
            if unit := context.unit:
                unit.spare_trips += 1  # the one that this saved
        elif (
            query.key not in self.store and has_moment(query.values) and not self.statements.recurs(query.key)
        ):
            return await self._pass_on(run, statement, refusals.MOVING_TIME, query, traced)
        else:
            rows, fetched = await loading.fetch(self._memo, run, statement, query, due)
            if fetched:
                return fetched[0] and Replay(run.cursor, *fetched[0])
        # A catch-up may have brought news of a view or a grant.
        if rows is None or not (plan.held_at == self._feed.freshness.generation or plan.holds()):
            if traced and (outer := context.open_load()):
                outer.spoil()
            return await self._pass_on(run, statement, refusals.BEING_EXAMINED)
        statement.count_hit()
        logger.debug("hit: %s", run.sql)
        if self.auditor.share and self.auditor.is_due():
            entry = self.store.glance(query.key)
            actual = await audits.check(self.auditor, self._feed, run, statement, query, entry)
            excuse_reply(before=due, after=context.due(self._feed, self._strict, run.session.began))
            return actual and Replay(run.cursor, *actual)
        if not tracers.none_is_loaded():
            tracers.mark_hit()
        run.was_hit = True
        return Replay(run.cursor, plan.description, rows, entry)

    async def _identify(self, run: Execution, spelling: Spelling, excuse: Refusal | None) -> Query:
        """Raises `RefusedError` if the statement has no key. Its plan may still be a refusal.

        With an `excuse` for not using the cache, nothing is asked of the server. A plan that is at hand still
        helps then, as it may show that the statement leaves the session's state as it is.
        """
        session, wire, freshness = run.session, run.session.wire, self._feed.freshness
        statement, state = spelling.statement, session.known_state()
        is_ours = state and (
            state.is_heard_by(freshness) if state.standby else state.server == freshness.server
        )
        usual = state and is_ours and state.standard_strings and not session.refusal(state)
        if state is None or not usual or self._clock() >= freshness.lease:
            state = await self._planner.state_of(session, statement, excuse)

        has_values = bool(run.parameters) if wire.EMPTY_PARAMETERS_ARE_NONE else run.parameters is not None
        template = spelling.template(wire.binding(run.cursor), has_values)
        sql, shapes, values, tokens = bound = template.bind(run.parameters)
        plan = self.statements.plan((sql, shapes, state.meaning))
        if plan is None or not (plan.held_at == freshness.generation or plan.holds()):
            plan = await self._planner.plan(run, statement, state, Bound(*bound), plan, excuse)
        statement.note_plan(plan)
        if len(values) < plan.arity:
            raise RefusedError(MISMATCH)

        refusal, reads = plan.refusal or run.refusal, plan.finding
        as_times = reads.clock_parameters if isinstance(reads, Reads) else ()
        if as_times and any(mentions_clock(values[index]) for index in as_times):
            refusal = refusals.CLOCK_PARAMETER
        settings: tuple[str | None, ...] = ()
        if plan.settings:
            state = await self._planner.with_settings(session, state, plan.settings)
            settings = tuple(state.settings[name] for name in sorted(plan.settings))
        return Query(
            (plan.number, state.looks, run.variant, (settings, tokens)),
            plan,
            state,
            settings,
            values,
            refusal,
        )

    async def _pass_on(self, run: Execution, *details: Any) -> Replay | None:
        fetched = await loading.run_uncached(self._memo, run, *details)
        return fetched and Replay(run.cursor, *fetched)


def _outer(run: Execution, context: hit.Context) -> Load | None:
    """The load of the cached function whose statement this is."""
    return None if run.sql and run.sql is run.session.set_up_by else context.open_load()
