"""One run of a statement that may be a pure read: pass it on, serve it, or load it."""

import logging
import math
import random
import time
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

from db_triggers.freshness import waiting
from pgfresh.core import context as units
from pgfresh.core.loads import Load, enclosing_load
from pgfresh.core.memo import Call
from pgfresh.core.store import Entry
from pgfresh.queries import audit, learning, refusals, statements
from pgfresh.queries.discovery import WITNESS, Reads, Uncacheable
from pgfresh.queries.interruptions import raise_if_foreign, suppress_own
from pgfresh.queries.keying import Query, RefusedError, identify
from pgfresh.queries.replay import Replay
from pgfresh.queries.session import Effect, Session
from pgfresh.queries.statements import Statement
from pgfresh.queries.wires import Status

if TYPE_CHECKING:
    from pgfresh.queries.cache import QueryCache

# Its debug level has a line for each read. Statements appear with their placeholders, never with values.
logger = logging.getLogger("pgfresh.queries")

# A larger result is left in the cursor, from which the application may want a few rows at a time.
MAX_ROWS = 20_000
# A statement that rests is still identified, to know that it leaves the session as it is. After this many
# in a row, reading its state again when it is next needed is cheaper.
MAX_RESTED = 16


class Lookup:
    def __init__(
        self,
        cache: "QueryCache",
        session: Session,
        sql: str,
        statement: Statement | None,
        cursor: Any,
        run: Callable[[], object],
    ) -> None:
        """`statement` is `None` the first time that its text is seen."""
        self._cache = cache
        self._session = session
        self._sql = sql
        self._statement = statement
        self._cursor = cursor
        self._run = run
        self._loaded = False
        self._description: Any = None  # psycopg builds it anew whenever it is asked
        self._error: Exception | None = None

    def answer(self, parameters: Any, variant: Hashable) -> Replay | None:
        cache, session, statement = self._cache, self._session, self._statement
        session.before_statement()
        if statement is None:
            return self._pass_on(refusals.FIRST_RUN)

        outer = enclosing_load()
        resting = outer is None and statement.rests(cache.store.clock())
        session.rested = session.rested + 1 if resting else 0
        if session.rested > MAX_RESTED and cache.strict:
            return self._pass_on(refusals.SELDOM_HITS)

        due = self._due(outer)
        # Read before anything is checked, so that the checks see all that the catch-up brought.
        caught_up = cache.horizon.caught_up >= due
        excuse = None
        if (units.context.get() or units.PLAIN).uncached:
            excuse = refusals.REQUESTED
        elif resting:
            excuse = refusals.SELDOM_HITS
        try:
            query = identify(cache, session, statement, parameters, self._cursor, variant, excuse)
        except RefusedError as error:
            if outer:
                learning.tell_refusal(outer, error.refusal)
            return self._pass_on(error.refusal, harmless=error.refusal is refusals.CLOCK_PARAMETER)

        if outer:
            learning.tell_reads(outer, cache.feed, query.plan, query.values)
            if not cache.planner.holds(query.plan):
                learning.tell_refusal(outer, refusals.BEING_EXAMINED)
        if refusal := excuse or query.plan.refusal:
            return self._pass_on(refusal, harmless=query.plan.harmless)
        if caught_up and (entry := cache.peek(query.key)):
            units.saw(entry.loaded)
            return self._serve(statement, query, entry.read())
        return self._fetch(statement, query, due, wasteful=not caught_up and query.key in cache.store)

    def _due(self, outer: Load | None) -> int:
        due = units.due(strict=self._cache.strict, transaction=self._session.began)
        # A function that is loading must not be served what its own listener has already outdated.
        for load in outer.lineage() if outer else ():
            if load.strict or load.feed is not self._cache.feed:
                due = max(due, load.began, load.arrived)
        return due

    def _pass_on(self, refusal: Uncacheable, *, harmless: bool = False) -> Replay | None:
        self._cache.store.count_miss(bypassed=refusals.label(refusal))
        if self._statement:
            self._statement.count_refusal(refusal)
        logger.debug("uncached, as %s: %s", refusal.reason, self._sql)
        self._session.run(self._run, Effect.READ if harmless else Effect.UNKNOWN)
        return None

    def _serve(self, statement: Statement, query: Query, rows: list[Any]) -> Replay | None:
        statement.count_hit()
        logger.debug("hit: %s", self._sql)
        if self._cache.audit and random.random() < self._cache.audit:
            return self._audit(query, rows)
        return Replay(self._cursor, query.plan.description, rows)

    def _fetch(self, statement: Statement, query: Query, due: int, *, wasteful: bool) -> Replay | None:
        cache, wire = self._cache, self._session.wire

        async def load(load: Load) -> list[Any] | None:
            self._loaded, began, rows, sound = True, time.perf_counter(), None, False
            for table, pins in query.plan.reads(query.values):
                load.read(table, pins)
            try:
                rows, sound = self._execute(query)
            except Exception as error:  # it may be this connection's own, so those who wait must not get it
                self._error = error
            if not sound:
                load.spoil()
            cost = statements.cost_of_miss(futile=wasteful or not sound, pooled=query.state.pooled)
            statement.count_miss(time.perf_counter() - began, cost, cache.store.clock())
            return rows

        # In a transaction we may hold a lock for which another's load is queued, so we never wait for one.
        # Nor with a timeout, which the server can enforce only on our own statement.
        joins = wire.status() is Status.IDLE and not query.state.has_timeout
        call = Call(query.key, load, wire.waiter, due=due, joins=joins)
        with units.outside_any_load():
            rows = waiting.run_blocking(cache.memo.fetch(call))
        if self._error:
            raise self._error
        if self._loaded:
            logger.debug("miss: %s", self._sql)
            return None if rows is None else Replay(self._cursor, self._description, rows)
        if not cache.planner.holds(query.plan):  # the catch-up brought news of a view or a grant
            return self._pass_on(refusals.BEING_EXAMINED)
        return self._serve(statement, query, rows)

    def _execute(self, query: Query) -> tuple[list[Any] | None, bool]:
        """The rows, unless they stay in the cursor; and whether they are sure to belong to the key."""
        if query.state.pooled and not query.state.in_transaction:
            sound = self._run_behind_a_pooler(query)
        else:
            sound = True
            self._session.run(self._run, Effect.READ)
        self._description = self._cursor.description
        if self._statement and self._cursor.rowcount > MAX_ROWS:
            self._statement.refusal = refusals.MANY_ROWS
        if self._description is None or not 0 <= self._cursor.rowcount <= MAX_ROWS:
            return None, False
        try:
            rows = self._cursor.fetchall()
        except Exception as error:  # a value that cannot be loaded, in a row that the caller may never fetch
            raise_if_foreign(error)
            self._cursor.scroll(0, "absolute")
            return None, False
        query.plan.description = self._description
        return self._session.wire.plain_rows(rows), sound

    def _run_behind_a_pooler(self, query: Query) -> bool:
        """Any of the pooler's sessions may answer, so its state is read again in the same transaction."""
        session, wire, sound = self._session, self._session.wire, False
        ours = wire.autocommit()
        try:
            if ours:
                with suppress_own():  # a lost connection, which the statement will report
                    wire.begin()
                session.overlook_traffic()
            session.run(self._run, Effect.READ)
            with suppress_own():
                read = session.ask_state if ours else session.read_state
                state = read(tuple(query.state.settings))
                sound = (
                    state.in_transaction and query.state.resembles(state) and session.reads_committed(state)
                )
        finally:
            if ours:
                with suppress_own():
                    wire.rollback()
                session.after_transaction(committed=False)
        return sound

    def _audit(self, query: Query, cached: list[Any]) -> Replay | None:
        """Runs the statement after all, and answers with what the database said."""
        cache, entry, reads = self._cache, self._cache.store.glance(query.key), query.plan.finding
        assert isinstance(reads, Reads)
        cached = entry.read() if entry else cached  # so that the rows and the stamp belong together
        actual, sound = self._execute(query)
        if entry and actual is not None and sound:
            wrong = audit.differ(cached, actual, reads, query.values) and self._still_stands(entry, query)
            cache.count_audit(mismatch=wrong)
            if wrong:
                entry.expires = -math.inf
                logger.error("The audit found a cached result that the database does not give: %s", self._sql)
        return None if actual is None else Replay(self._cursor, self._description, actual)

    def _still_stands(self, entry: Entry[Any], query: Query) -> bool:
        """If not, a write or a change to the catalog came between the hit and the audit."""
        cache, wire = self._cache, self._session.wire
        try:
            [(witnessed,)] = wire.rows(WITNESS)
        except Exception as error:
            raise_if_foreign(error)
            return False
        finally:
            self._session.overlook_traffic()
        waiting.run_blocking(units.catch_up(cache.feed, wire.waiter))
        unchanged = witnessed == query.plan.finding.witnessed and cache.planner.holds(query.plan)
        return unchanged and entry.stamp.renewed() is not None
