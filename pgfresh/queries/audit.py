"""Runs a hit's statement after all, and looks for a difference that the database could not explain."""

import logging
import math
import re
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from db_triggers.freshness import waiting
from db_triggers.freshness.waiting import Feed
from pgfresh.connections.session import Session
from pgfresh.core import journal
from pgfresh.core.audits import Auditor
from pgfresh.core.hit import enclosing_load
from pgfresh.core.store import Entry
from pgfresh.interruptions import suppress_own
from pgfresh.queries.discovery import Fixed, Param, Reads
from pgfresh.queries.execution import Execution, Fetched
from pgfresh.queries.plans import Plan, Query
from pgfresh.queries.statements import Statement

logger = logging.getLogger("pgfresh.queries")

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_INDEXES = """SELECT pg_catalog.count(*)::pg_catalog.text FROM pg_catalog.pg_index
    WHERE indexrelid = ANY ('{{{oids}}}'::pg_catalog.oid[]) AND indisvalid"""


async def check(
    auditor: Auditor, feed: Feed, run: Execution, statement: Statement, query: Query, entry: Entry[Any] | None
) -> Fetched | None:
    """Gives what the database said."""
    began = time.perf_counter()
    sure, actual = await run.run_in(query), await run.fetch()
    statement.pace.note(ran := time.perf_counter() - began)
    if auditor.shadow:
        auditor.count_saving(enclosing_load(), ran=ran, looked_up=began - run.started)
    is_wrong, reads = None, query.plan.finding
    if entry and actual and sure and isinstance(reads, Reads):
        is_wrong = differ(entry.read(), actual.rows, reads, query.values)
        if is_wrong and await _is_explained(entry, query.plan, reads, run.session, feed):
            is_wrong = None
        if is_wrong:
            entry.expires = -math.inf
            logger.error("The audit found a cached result that the database does not give: %s", run.sql)
    auditor.count(is_wrong=is_wrong)
    if observed := journal.current():
        journal.tell_verdict(observed.last_hit(statement.tally), is_wrong, ran)
    return actual


async def _is_explained(entry: Entry[Any], plan: Plan, reads: Reads, session: Session, feed: Feed) -> bool:
    """Whether a write, or a change to the catalog, may have come between the hit and the audit."""
    assert plan.premise
    known, answer = plan.premise.catalog.versions, None
    with suppress_own():
        [(answer,)] = await session.wire.rows(known.query)
    session.overlook_traffic()
    await waiting.catch_up(feed, session.wire.waiter)
    # A plan outlives a unique index, whose loss changes no rows but lets them tie.
    keys = await waiting.ask(feed, _INDEXES.format(oids=",".join(reads.keys)), session.wire.waiter)
    return (
        known.after(answer).changes_since(known).affect(plan.premise.names)
        or keys != str(len(reads.keys))
        or not plan.holds()
        or not feed.freshness.leased()
        or entry.stamp.outdated()
    )


def differ(cached: list[Any], actual: list[Any], reads: Reads, values: Sequence[object]) -> bool | None:
    """Whether they differ in what the statement fixes. `None` if it leaves the choice of rows open."""
    if reads.fixed is Fixed.NOTHING:
        return None
    if len(cached) != len(actual):
        return True
    if reads.fixed is Fixed.COUNT and actual:
        # A LIMIT leaves the choice to the server only if it cut some rows off.
        limit = values[reads.limit.index] if isinstance(reads.limit, Param) else reads.limit
        if not isinstance(limit, int) or len(actual) >= limit:
            return None
    with suppress(ValueError):  # numpy's arrays have no truth
        if cached == actual:
            return False
    outline = list if reads.fixed is Fixed.ORDER else Counter
    return outline(map(_spelling, cached)) != outline(map(_spelling, actual))


def _spelling(value: object) -> str:
    """Equal for equal rows, also where `==` is not: NaN, arrays, and objects that define no equality."""
    if isinstance(value, memoryview):
        return repr(bytes(value))
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_spelling, value))})"
    if isinstance(value, Decimal):  # of equal numbers, DISTINCT or max may return 1.0 or 1.00
        return str(value).rstrip("0").rstrip(".") if "." in str(value) else str(value)
    return repr(value) if isinstance(value, str) else _ADDRESS.sub("", repr(value))
