"""Tells a cached function, or a request whose page may be cached, about a statement that it runs."""

import copy
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from db_triggers.freshness.generations import tick
from db_triggers.freshness.waiting import Feed
from pgfresh.connections.wire import WRITE, Effect
from pgfresh.core.given import Given
from pgfresh.core.loads import Load, row_security_refusal
from pgfresh.core.refusals import WRITTEN, Refusal, RefusedError, warn_once
from pgfresh.core.stamp import Dependency
from pgfresh.core.traces import LookUp, Read, Reply, Step, as_outdated
from pgfresh.functions.times import without_times
from pgfresh.queries import refusals
from pgfresh.queries.discovery import Reads
from pgfresh.queries.discovery.lexing import without_comments
from pgfresh.queries.execution import Execution, Fetched
from pgfresh.queries.plans import Query
from pgfresh.values.digests import digest_of
from pgfresh.values.kinds import is_immutable

MAX_GIVEN_ROWS = 2000
_GIVES_NO_ROWS = re.compile(
    r"\s*(?:set|reset|begin|start|commit|end|rollback|savepoint|release|lock|notify)\b", re.IGNORECASE
)


def tell_reads(outer: Load, feed: Feed, query: Query) -> Read | None:
    """Call this before the statement runs or is looked up, as its own result may not be cached.

    If the statement is to join the function's trace, this gives what it depends on, for `tell_reply`.
    """
    plan, reads = query.plan, query.plan.finding
    premise = {Dependency(feed, plan.premise, None): 0} if plan.premise else {}
    if outer.naming == "named" and isinstance(reads, Reads):
        outer.depend_on(premise)
        _check_names(outer, reads)
    if outer.naming != "learnt":
        return None
    if not plan.repeatable or not plan.holds():
        tell_refusal(outer, (plan.holds() and plan.unheard) or refusals.BEING_EXAMINED)
        return None
    generation, dependencies = feed.freshness.generation, []
    if isinstance(reads, Reads) and _is_followed(query):
        for table, pins in plan.reads(query.values):
            dependencies += outer.admit(table, pins, feed)
        # The function's entry has no plan that would notice a view's new definition.
        for view in (table for table in plan.verdicts if table.name in reads.views):
            dependencies += outer.admit(view, None, feed)
    else:
        for table in plan.verdicts:
            if refusal := row_security_refusal(table, varies=outer.varies):
                outer.refuse(refusal)
    read = dict.fromkeys(dependencies, generation) | premise
    outer.depend_on(read, traced=True)
    if not plan.holds():
        outer.spoil()
    return None if outer.spoiled else read


def tell_reply(
    outer: Load, run: Execution, query: Query, read: Read, fetched: Fetched | None, look_up: LookUp
) -> None:
    if run.lagged:  # the result may be kept, for a recheck to vouch for once the standby has caught up
        outer.depend_on(read := as_outdated(read), traced=True)
    found, parameters = fetched and digest(fetched), _copy(run.parameters)
    if fetched and found and parameters is not NotImplemented:
        reply = Reply(found, fetched.entry.loaded if fetched.entry else tick(), read)
        state = query.state.meaning, query.state.looks, run.variant, query.settings
        sql = sys.intern(without_comments(run.sql))
        origin, is_followed = run.session.origin, _is_followed(query)
        outer.add_steps(
            [Step(sql, parameters, origin, state, reply, is_followed, look_up, variant=run.variant)]
        )
    elif _is_followed(query):
        outer.depend_on(read)
    else:
        tell_refusal(outer, query.refusal or refusals.MANY_ROWS)


def tell_given(given: Given, run: Execution, fetched: Fetched | None) -> None:
    """For a read that a request makes before its view."""
    found = fetched and len(fetched.rows) <= MAX_GIVEN_ROWS and digest(fetched)
    given.note_reply((without_comments(run.sql), without_times(run.parameters), found) if found else None)


def tell_passed(given: Given, run: Execution, effect: Effect) -> None:
    """For a statement whose rows, if it has any, we do not see. A write's are no more than its own doing."""
    sql = without_comments(run.sql) if type(run.sql) is str else ""
    if run.gives_rows and effect is not Effect.WRITE and not (_GIVES_NO_ROWS.match(sql) or WRITE.match(sql)):
        given.miss_something()


def digest(fetched: Fetched) -> bytes | None:
    entry = fetched.entry
    if entry and entry.digest:
        return entry.digest
    columns = [column[0] for column in fetched.description or ()]
    found = digest_of((columns, entry.read() if entry else fetched.rows))
    if entry:
        entry.digest = found
    return found


def tell_refusal(outer: Load, refusal: Refusal) -> None:
    """For a statement of which it is not known that it is a pure read."""
    if outer.is_recheck:  # it has changed since it was traced, and only the function may have side effects
        raise RefusedError(refusal)
    # Whoever names the tables vouches for the rest, but never for rows that may yet be rolled back.
    if outer.naming == "learnt" or refusal is WRITTEN:
        reason = f"one of its statements is not cacheable, as {refusal.reason}"
        outer.refuse(
            Refusal(reason, refusal.remedy or "Run it outside the function.", passing=refusal.passing)
        )


def _is_followed(query: Query) -> bool:
    return query.plan.unheard in (None, refusals.NO_TABLE) and query.refusal is not refusals.CLOCK_PARAMETER


def _copy(parameters: Any) -> Any:
    """One that the application cannot change, or `NotImplemented`."""
    with suppress(TypeError, copy.Error):
        if isinstance(parameters, Mapping):
            return {name: _copy_value(value) for name, value in parameters.items()}
        return parameters and tuple(map(_copy_value, parameters))
    return NotImplemented


def _copy_value(value: object) -> object:
    return value if isinstance(value, int | str) or is_immutable(value) else copy.deepcopy(value)


def _check_names(outer: Load, reads: Reads) -> None:
    named = {relation for table in list(outer.tables) for relation in table.verdict.relations}
    for occurrence in reads.occurrences:
        table = occurrence.table
        if not outer.spoiled and f"{table.schema}.{table.name}" not in named:
            warn_once(
                f"{outer.name} reads {table}, which @cached does not name, so its results can be stale. "
                "Name it too, or name no table and let them be learnt."
            )
