"""Whether two results of one statement differ in a way that the database itself could not explain."""

import logging
import math
import random
import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from db_triggers.errors import InputError
from db_triggers.freshness import waiting
from db_triggers.freshness.waiting import Feed
from pgfresh.connections.session import Session
from pgfresh.core.store import Entry
from pgfresh.interruptions import suppress_own
from pgfresh.queries.discovery import Param, Reads
from pgfresh.queries.execution import Execution, Fetched
from pgfresh.queries.plans import Plan, Query

logger = logging.getLogger("pgfresh.queries")

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


class Auditor:
    def __init__(self, feed: Feed, share: float) -> None:
        if not isinstance(share, int | float) or not 0 <= share <= 1:
            raise InputError(f"audit is the share of hits to check, from 0 to 1, not {share!r}.")
        self._feed = feed
        self.share = share
        self.audited = self.mismatches = 0

    def is_due(self) -> bool:
        return random.random() < self.share

    async def check(self, run: Execution, query: Query, entry: Entry[Any] | None) -> Fetched | None:
        """Runs the statement after all, and gives what the database said."""
        sure, actual = await run.run_in(query.state), await run.fetch()
        if entry and actual and sure:
            wrong = await finds_mismatch(
                entry, actual.rows, query.plan, query.values, run.session, self._feed
            )
            self.audited += 1
            self.mismatches += wrong
            if wrong:
                entry.expires = -math.inf
                logger.error("The audit found a cached result that the database does not give: %s", run.sql)
        return actual


async def finds_mismatch(
    entry: Entry[Any], actual: list[Any], plan: Plan, values: Sequence[object], session: Session, feed: Feed
) -> bool:
    """A difference is none if a write, or a change to the catalog, came between the hit and the audit."""
    assert isinstance(plan.finding, Reads)
    assert plan.premise
    if not differ(entry.read(), actual, plan.finding, values):
        return False
    known, answer = plan.premise.catalog.versions, None
    with suppress_own():
        [(answer,)] = await session.wire.rows(known.query)
    session.overlook_traffic()
    await waiting.catch_up(feed, session.wire.waiter)
    return (
        not known.after(answer).changes_since(known).affect(plan.premise.names)
        and plan.holds()
        and feed.freshness.leased()
        and not entry.stamp.outdated()
    )


def differ(cached: list[Any], actual: list[Any], reads: Reads, values: Sequence[object]) -> bool:
    """Order never counts: even with ORDER BY, ties may fall either way."""
    if Counter(map(_spelling, cached)) == Counter(map(_spelling, actual)):
        return False
    if not reads.arbitrary:
        return True
    # A LIMIT leaves the choice of rows to the server only if it cut some off.
    limit = values[reads.limit.index] if isinstance(reads.limit, Param) else reads.limit
    return isinstance(limit, int) and min(len(cached), len(actual)) < limit


def _spelling(value: object) -> str:
    """Equal for equal rows, also where `==` is not: NaN, arrays, and objects that define no equality."""
    if isinstance(value, memoryview):
        return repr(bytes(value))
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_spelling, value))})"
    if isinstance(value, Decimal):  # of equal numbers, DISTINCT or max may return 1.0 or 1.00
        return str(value).rstrip("0").rstrip(".") if "." in str(value) else str(value)
    return repr(value) if isinstance(value, str) else _ADDRESS.sub("", repr(value))
