"""Tells a cached function about a statement that it runs."""

from collections.abc import Sequence

from db_triggers.freshness.waiting import Feed
from pgfresh.core.advice import warn_once
from pgfresh.core.loads import Load
from pgfresh.queries import refusals
from pgfresh.queries.discovery import Reads, Uncacheable
from pgfresh.queries.plans import Plan

# These pass by themselves, or are reported elsewhere.
_PASSING = (
    refusals.REQUESTED,
    refusals.LISTENER_DOWN,
    refusals.BEING_EXAMINED,
    refusals.WRITTEN,
    refusals.UNUSABLE,
)


def tell_reads(outer: Load, feed: Feed, plan: Plan, values: Sequence[object]) -> None:
    """Call this before the statement runs or is looked up."""
    if outer.naming == "named" and isinstance(plan.finding, Reads):
        _check_names(outer, plan.finding)
    if outer.naming != "learnt":
        return
    if plan.unheard is refusals.NO_TABLE:
        return
    if plan.unheard or not isinstance(plan.finding, Reads):
        tell_refusal(outer, plan.unheard or refusals.BEING_EXAMINED)
        return
    if not outer.varies and (plan.finding.settings or any(v.row_security for v in plan.verdicts.values())):
        reason = "it depends on row-level security or on a setting"
        tell_refusal(outer, Uncacheable(reason, "Give vary= the tenant or role."))
        return
    # A load of its own, as the statement's listener may not be the function's.
    statement = Load(feed, ttl=outer.ttl, strict=False, varies=outer.varies)
    for table, pins in plan.reads(values):
        statement.read(table, pins)
    for table in plan.verdicts:
        # The function's entry has no plan that would notice a view's new definition.
        if table.name in plan.finding.views:
            statement.read(table)
    outer.tables.update(statement.tables)


def tell_refusal(outer: Load, refusal: Uncacheable) -> None:
    """For a statement of which it is not known that it is a pure function of watched tables."""
    if outer.naming == "learnt" and not outer.spoiled and refusal not in _PASSING:
        remedy = refusal.remedy or "Name its tables if it is safe to cache all the same."
        warn_once(
            f"Not caching {outer.name}: a statement of its is not cacheable, as {refusal.reason}. {remedy}"
        )
    # Whoever names the tables vouches for the rest, but never for rows that may yet be rolled back.
    if outer.naming == "learnt" or refusal is refusals.WRITTEN:
        outer.spoil()


def _check_names(outer: Load, reads: Reads) -> None:
    named = {relation for table in list(outer.tables) for relation in table.verdict.relations}
    for occurrence in reads.occurrences:
        table = occurrence.table
        if not outer.spoiled and f"{table.schema}.{table.name}" not in named:
            warn_once(
                f"{outer.name} reads {table}, which @cached does not name, so its results can be stale. "
                "Name it too, or name no table and let them be learnt."
            )
