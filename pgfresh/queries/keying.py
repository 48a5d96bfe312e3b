"""From a statement and its parameters to a key, or to the reason why there is none."""

from collections.abc import Hashable, Sequence
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

from db_triggers.freshness import waiting
from pgfresh.core.store import Entry
from pgfresh.queries import refusals
from pgfresh.queries.discovery import Reads, Uncacheable, mentions_clock
from pgfresh.queries.interruptions import raise_if_foreign
from pgfresh.queries.parameters import MISMATCH, UnusableError, describe
from pgfresh.queries.plans import Plan
from pgfresh.queries.session import Effect, Session, State
from pgfresh.queries.statements import Statement
from pgfresh.queries.wires import Status, UnknownAdapterError
from pgfresh.values.sizes import size_of

if TYPE_CHECKING:
    from pgfresh.queries.cache import QueryCache

# A session that can never be served is not asked for its state again for this many seconds.
BAR_SECONDS = 5.0


class RefusedError(Exception):
    def __init__(self, refusal: Uncacheable) -> None:
        self.refusal = refusal


class Query(NamedTuple):
    """A statement as one session runs it, with one set of values."""

    key: tuple[Hashable, ...]
    plan: Plan
    state: State
    values: Sequence[object]


def identify(
    cache: "QueryCache",
    session: Session,
    statement: Statement,
    parameters: Any,
    cursor: Any,
    variant: Hashable,
    excuse: Uncacheable | None,
) -> Query:
    """Raises `RefusedError` if the statement cannot be identified. Its plan may still be a refusal.

    With an `excuse` for not using the cache, nothing is asked of the server. A plan that is at hand still
    helps then, as it may show that the statement leaves the session's state as it is.
    """
    state = _state(cache, session, statement, excuse)
    wire = session.wire
    has_values = bool(parameters) if wire.EMPTY_PARAMETERS_ARE_NONE else parameters is not None
    try:
        template = statement.template(wire.binding(cursor), has_values)
        values = template.values(parameters)
        shapes, tokens = describe(values)
    except UnusableError as error:
        raise RefusedError(Uncacheable(str(error))) from None

    plan_key = template, shapes, state.meaning
    known = cache.plans.glance(plan_key)
    if known is not None and cache.planner.holds(known.value):
        cache.plans.count_hit(known)
        plan = known.value
    else:
        if excuse or statement.being_examined:
            raise RefusedError(excuse or refusals.BEING_EXAMINED)
        if known and cache.store.clock() < known.value.retry_at:
            finding = known.value.finding
            raise RefusedError(finding if isinstance(finding, Uncacheable) else refusals.BEING_EXAMINED)
        if not statement.admits(shapes):
            raise RefusedError(refusals.MANY_SHAPES)
        statement.being_examined = True
        try:
            plan = cache.planner.make(session, state, template.sql, wire.types(cursor, values))
        except UnknownAdapterError:
            plan = Plan(refusals.OWN_ADAPTER, {})
        except Exception as error:  # the driver cannot adapt a value, and is about to say so itself
            raise_if_foreign(error)
            raise RefusedError(refusals.OWN_ADAPTER) from None
        finally:
            statement.being_examined = False
        entry = Entry(plan, inf)
        entry.size = size_of(template, shapes, plan.finding)
        cache.plans.put(plan_key, entry)
        if not cache.planner.holds(plan):
            raise RefusedError(refusals.BEING_EXAMINED)
    statement.note_plan(plan)
    if len(values) < plan.arity:
        raise RefusedError(Uncacheable(MISMATCH))

    settings: tuple[str | None, ...] = ()
    if isinstance(plan.finding, Reads):
        if any(mentions_clock(values[index]) for index in plan.finding.clock_parameters):
            raise RefusedError(refusals.CLOCK_PARAMETER)
        if plan.finding.settings:
            state = _with_settings(cache, session, state, plan.finding.settings)
            settings = tuple(state.settings[name] for name in sorted(plan.finding.settings))
    return Query((plan, state.looks, variant, (settings, tokens)), plan, state, values)


def _state(cache: "QueryCache", session: Session, statement: Statement, excuse: Uncacheable | None) -> State:
    if session.written:
        raise RefusedError(refusals.WRITTEN)
    if session.wire.status() is Status.UNUSABLE:
        raise RefusedError(refusals.UNUSABLE)
    freshness = cache.feed.freshness
    if not excuse and not freshness.leased():
        waiting.run_blocking(waiting.warm_up(cache.feed, (), session.wire.waiter))
        if not freshness.leased():
            raise RefusedError(refusals.LISTENER_DOWN)

    state = session.known_state()
    if state is None:
        # Asking costs a round trip, so first look for a reason to spare it.
        refused = statement.refused_by
        hopeless = refused.unheard if refused and cache.planner.holds(refused) else None
        if refusal := excuse or hopeless or session.barred(freshness.clock()):
            raise RefusedError(refusal)
        state = _read_state(cache, session)

    if not session.reads_committed(state):
        session.bar(refusals.FIXED_SNAPSHOT, until=None)
        raise RefusedError(refusals.FIXED_SNAPSHOT)
    if state.server != freshness.server or not state.standard_strings:
        elsewhere = refusals.STANDBY if state.server is None else refusals.OTHER_SERVER
        refusal = elsewhere if state.standard_strings else refusals.OLD_STRINGS
        session.bar(refusal, until=freshness.clock() + BAR_SECONDS)
        raise RefusedError(refusal)
    return state


def _read_state(cache: "QueryCache", session: Session) -> State:
    status = session.wire.status()
    try:
        state = session.read_state(cache.settings)
    except Exception as error:
        if session.wire.status() is not status:
            # Our query met what the statement would have, which now could report only the aftermath.
            session.run(partial(session.wire.fail, error), Effect.UNKNOWN)
        raise_if_foreign(error)
        raise RefusedError(refusals.UNUSABLE) from None
    if session.written:
        raise RefusedError(refusals.WRITTEN)
    return state


def _with_settings(cache: "QueryCache", session: Session, state: State, names: frozenset[str]) -> State:
    if names <= state.settings.keys():
        return state
    cache.settings = tuple(sorted(names.union(cache.settings)))
    fuller = _read_state(cache, session)
    if not state.resembles(fuller) or not names <= fuller.settings.keys():
        raise RefusedError(refusals.BEING_EXAMINED)
    return fuller
