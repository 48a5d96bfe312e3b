"""Whether two results of one statement differ in a way that the database itself could not explain."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from db_triggers.freshness import waiting
from db_triggers.freshness.waiting import Feed
from pgfresh.connections.session import Session
from pgfresh.core.store import Entry
from pgfresh.interruptions import suppress_own
from pgfresh.queries.discovery import Param, Reads
from pgfresh.queries.plans import Plan

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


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
