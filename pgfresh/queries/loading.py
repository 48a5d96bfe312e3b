"""What a query does when it finds no hit at once."""

import logging
from collections.abc import Hashable
from typing import Any
from weakref import ref

from db_triggers import fork
from db_triggers.freshness.rounds import Waiter
from db_triggers.freshness.waiting import Feed
from pgfresh.connections.wire import Effect, Status
from pgfresh.core import journal
from pgfresh.core.calls import Call
from pgfresh.core.droughts import Drought
from pgfresh.core.loads import Load
from pgfresh.core.memo import Memo
from pgfresh.core.refusals import LAGGING, Refusal
from pgfresh.core.reports import Tally
from pgfresh.core.store import Store
from pgfresh.core.traces import Read, Reply, as_outdated
from pgfresh.queries import learning, refusals
from pgfresh.queries.execution import Execution, Fetched
from pgfresh.queries.plans import Plan, Query
from pgfresh.queries.statements import Statement, cost_of_miss, may_expect_hits
from pgfresh.values.copies import isolate
from pgfresh.values.sizes import size_of

logger = logging.getLogger("pgfresh.queries")


def memo_of(store: Store[Hashable, Any], feed: Feed) -> Memo[Any]:
    # The key holds the session's state, which is all that row security can depend on.
    return Memo(store, feed, (), name="any query", varies=True, keeper=isolate, sizer=_size)


async def fetch(
    memo: Memo[Any], run: Execution, statement: Statement, query: Query, due: float
) -> tuple[list[Any] | None, list[Fetched | None]]:
    """The rows of a hit; or else, in a list, what running the statement gave."""
    wire, fetched = run.session.wire, list[Fetched | None]()
    wasteful = memo.feed.freshness.caught_up < due and query.key in memo.store

    async def load(load: Load) -> list[Any] | None:
        for table, pins in query.plan.reads(query.values):
            load.read(table, pins)
        try:
            sure = await run.run_in(query)
        except Exception:  # the error may be this connection's own, so those who wait must not get it
            load.spoil()
            raise
        if run.lagged:
            load.depend_on(as_outdated(load.dependencies))
            statement.tally.refusal = LAGGING
        fetched.append(result := await run.fetch())
        futile = wasteful or not result or not (sure or run.lagged)  # a lag passes sooner than a rest would
        cost = cost_of_miss(futile=futile, pooled=query.state.pooled)
        statement.count_miss(cost, memo.store.clock())
        logger.debug("miss: %s", run.sql)
        if result is None:
            load.keep, statement.tally.refusal = False, refusals.MANY_ROWS
            return None
        query.plan.description = (
            result.description or query.plan.description
        )  # a plain driver's rows need none
        return result.rows

    # In a transaction we may hold a lock for which another's load is queued, so we never wait for one.
    # Nor with a timeout, which the server can enforce only on our own statement.
    joins = wire.status() is Status.IDLE and not query.state.has_timeout
    call = Call(query.key, load, wire.waiter, is_statement=True, joins=joins, pace=statement.pace, due=due)
    call.tally, call.joins = statement.tally, call.joins and not run.started  # shadow mode shares no load
    call.subject = statement, query.key[-1]
    return await memo.fetch(call), fetched


def note_refusal(drought: Drought, run: Execution, statement: Statement | None, refusal: Refusal) -> None:
    if statement is None:
        if may_expect_hits(run.sql):
            drought.note_refusal(None, refusals.NEW_TEXTS, run.session.began)
    elif statement.may_expect_hits and refusal is not refusals.NO_TABLE:  # such as a health check's SELECT 1
        subject = statement if refusal is refusals.MOVING_TIME else (statement, run.mark())
        tables = statement.refused_by.verdicts if statement.refused_by else ()
        drought.note_refusal(subject, refusal, run.session.began, tables)


async def run_uncached(
    memo: Memo[Any],
    run: Execution,
    statement: Statement | None,
    refusal: Refusal,
    query: Query | None = None,
    traced: bool = False,
) -> Fetched | None:
    """Its rows stay in the cursor, unless it is `traced`."""
    fork.notice()
    memo.store.count_miss(bypassed=refusal.label)
    if statement:
        statement.tally.count_refusal(refusal)
    note_refusal(memo.drought, run, statement, refusal)
    if observed := journal.current():
        observed.note_uncached(statement.tally if statement else Tally(run.sql, "query"), refusal)
    logger.debug("uncached, as %s: %s", refusal.reason, run.sql)
    if query is None or not traced:
        await run.run(Effect.READ if query and query.plan.harmless else Effect.UNKNOWN)
        return None
    await run.run_in(query)
    return await run.fetch()


async def look_up(
    memo: Memo[Any], key: Hashable, plan: ref[Plan], read: Read, due: float, waiter: Waiter
) -> Reply | None:
    """For a recheck, which needs no connection if another has already run the statement."""
    entry = await memo.find(Call(key, _never, waiter, due=due))
    if entry is None or not (held := plan()) or not held.holds():
        return None
    digest = learning.digest(Fetched(held.description, [], entry))
    generation = entry.stamp.generations[memo.feed]
    return Reply(digest, entry.loaded, dict.fromkeys(read, generation)) if digest else None


async def _never(_: Load) -> None:
    raise AssertionError("A look-up does not load.")


def _size(key: tuple[Any, ...], rows: object) -> int:
    return size_of(key[-1], rows) + 400  # with the entry, and the rest of its key
