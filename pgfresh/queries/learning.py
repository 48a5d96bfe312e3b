"""Tells a cached function about a statement that it runs."""

from collections.abc import Sequence

from db_triggers.freshness.waiting import Feed
from pgfresh.core.loads import Load
from pgfresh.core.refusals import WRITTEN, Refusal, warn_once
from pgfresh.queries import refusals
from pgfresh.queries.discovery import Reads
from pgfresh.queries.plans import Plan


def tell_reads(outer: Load, feed: Feed, plan: Plan, values: Sequence[object]) -> None:
    """Call this before the statement runs or is looked up, as its own result may not be cached."""
    if outer.naming and plan.premise and isinstance(plan.finding, Reads):
        outer.rest_on(plan.premise, feed)
    if outer.naming == "named" and isinstance(plan.finding, Reads):
        _check_names(outer, plan.finding)
    if outer.naming != "learnt" or plan.unheard is refusals.NO_TABLE:
        return
    if plan.unheard or not isinstance(plan.finding, Reads):
        tell_refusal(outer, plan.unheard or refusals.BEING_EXAMINED)
        return
    for table, pins in plan.reads(values):
        outer.read(table, pins, about_to=feed)
    for table in plan.verdicts:
        # The function's entry has no plan that would notice a view's new definition.
        if table.name in plan.finding.views:
            outer.read(table, about_to=feed)
    if not plan.holds():
        outer.spoil()


def tell_refusal(outer: Load, refusal: Refusal) -> None:
    """For a statement of which it is not known that it is a pure function of watched tables."""
    # Whoever names the tables vouches for the rest, but never for rows that may yet be rolled back.
    if outer.naming == "learnt" or refusal is WRITTEN:
        remedy = refusal.remedy or "Name its tables if it is safe to cache all the same."
        reason = f"a statement of its is not cacheable, as {refusal.reason}"
        outer.refuse(Refusal(reason, remedy, passing=refusal.passing))


def _check_names(outer: Load, reads: Reads) -> None:
    named = {relation for table in list(outer.tables) for relation in table.verdict.relations}
    for occurrence in reads.occurrences:
        table = occurrence.table
        if not outer.spoiled and f"{table.schema}.{table.name}" not in named:
            warn_once(
                f"{outer.name} reads {table}, which @cached does not name, so its results can be stale. "
                "Name it too, or name no table and let them be learnt."
            )
