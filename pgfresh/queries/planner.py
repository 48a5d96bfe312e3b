"""Asks the server what a hit does not need to: a session's state, and what a statement reads."""

import logging
import math
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial

from db_triggers.errors import InputError
from db_triggers.freshness import waiting
from db_triggers.freshness.generations import UNCHECKED, TableState
from db_triggers.freshness.waiting import Feed
from db_triggers.names import TableName
from db_triggers.watches.catalog import Verdict
from pgfresh.connections import settings
from pgfresh.connections.session import READ_COMMITTED, Session
from pgfresh.connections.state import State, learn_primary
from pgfresh.connections.wire import TEXT, Binding, Status, UnknownAdapterError, Wire, sqlstate
from pgfresh.core.hit import enclosing_load
from pgfresh.core.refusals import (
    FIXED_SNAPSHOT,
    LOAD_BALANCED,
    NO_POSITION,
    OTHER_PRIMARY,
    OTHER_SERVER,
    UNUSABLE,
    WRITTEN,
    Refusal,
    RefusedError,
    without_lease,
)
from pgfresh.interruptions import raise_if_foreign
from pgfresh.queries import allowances, literals, refusals
from pgfresh.queries.discovery import Reads, Uncacheable, Versions, discover, tree_settings
from pgfresh.queries.discovery.catalog import Relation, versions_query
from pgfresh.queries.execution import Execution, read_state_before_statement
from pgfresh.queries.parameters import Bound
from pgfresh.queries.plans import Plan
from pgfresh.queries.premises import CatalogWitness, Definitions
from pgfresh.queries.statements import Statement, Statements
from pgfresh.tables import tables_of

logger = logging.getLogger("pgfresh")

# Seconds before another try, when the server could not be asked or refused to parse.
RETRY_SOON = 2.0
RETRY_LATER = 600.0
# A session that can never be served is not asked for its state again for this many seconds.
BAR_SECONDS = 5.0
# The most round trips that a driver takes to read a session's state.
STATE_TRIPS = 2

_PASSING_ERRORS = ("08", "40", "53", "55", "57")  # classes of SQLSTATE


class Planner:
    """Uses the application's own connection, since only that has its role and search_path."""

    def __init__(
        self,
        feed: Feed,
        statements: Statements,
        pure: Mapping[str, Iterable[object]] | None,
        unwatched: Callable[[TableName], Refusal],
    ) -> None:
        self._feed, self._freshness = feed, feed.freshness
        self._statements = statements
        self._declared = _declared({} if pure is None else pure)
        self._unwatched = unwatched
        self._log = allowances.LogAllowance()
        self._usual_trips = 4  # of an examination
        self._catalog = CatalogWitness.of(feed.freshness)
        configuration = feed.freshness.track_witness("SELECT pg_catalog.pg_conf_load_time()::text")
        self.witnesses = self._catalog, configuration
        """A session's state holds only while these do."""

    # Sessions

    async def state_of(self, session: Session, statement: Statement, excuse: Refusal | None) -> State:
        """Raises `RefusedError` unless the session may use the cache."""
        freshness = self._freshness
        if session.written:
            raise RefusedError(WRITTEN)
        if not session.wire.KNOWN:
            raise RefusedError(refusals.WRAPPED)
        if session.wire.status() is Status.UNUSABLE:
            raise RefusedError(UNUSABLE)
        if not excuse and not freshness.leased():
            await waiting.warm_up(self._feed, (), session.wire.waiter)
            if not freshness.leased():
                raise RefusedError(without_lease(freshness))

        state = session.known_state()
        if state is None:
            # Asking costs a round trip, so first look for a reason to spare it.
            refused = statement.refused_by
            hopeless = refused.unheard if refused and refused.holds() and not enclosing_load() else None
            if refusal := excuse or hopeless or _barred(session, freshness.clock()):
                raise RefusedError(refusal)
            if not statement.was_examined:
                self._require_allowances(statement, self._usual_trips + STATE_TRIPS)
            state = await read_state_before_statement(session)

        elsewhere = await self._elsewhere(state, session.wire)
        if (
            refusal := session.refusal(state)
            or elsewhere
            or (None if state.standard_strings else refusals.OLD_STRINGS)
        ):
            lasting = refusal in (elsewhere, LOAD_BALANCED, refusals.OLD_STRINGS)
            session.bar = refusal, freshness.clock() + BAR_SECONDS if lasting else None
            raise RefusedError(refusal)
        return state

    async def _elsewhere(self, state: State, wire: Wire) -> Refusal | None:
        freshness = self._freshness
        await learn_primary(state, self._feed, wire.waiter)
        if state.position and freshness.replicas.follows_primary(state.position) is None:
            raise RefusedError(without_lease(freshness))
        if state.is_heard_by(freshness):
            return None
        return OTHER_PRIMARY if state.position else NO_POSITION if state.standby else OTHER_SERVER

    async def with_settings(self, session: Session, state: State, names: frozenset[str]) -> State:
        if names <= state.settings.keys():
            return state
        settings.names.update(names)
        fuller = await read_state_before_statement(session)
        if not state.resembles(fuller) or session.refusal(fuller):
            raise RefusedError(refusals.BEING_EXAMINED)
        return fuller

    # Statements

    async def plan(
        self,
        run: Execution,
        statement: Statement,
        state: State,
        bound: Bound,
        outdated: Plan | None,
        excuse: Refusal | None,
    ) -> Plan:
        """A plan that holds, for the statement's text and the shapes of its values."""
        wire, now = run.session.wire, self._freshness.clock()
        if excuse or statement.being_examined:
            raise RefusedError(excuse or refusals.BEING_EXAMINED)
        if outdated and (outdated.in_doubt or now < outdated.retry_at):
            finding = outdated.finding
            raise RefusedError(finding if isinstance(finding, Refusal) else refusals.BEING_EXAMINED)
        self._require_allowances(statement, self._usual_trips)
        if not statement.admits(bound.shapes):
            raise RefusedError(refusals.MANY_SHAPES)
        statement.being_examined, traffic = True, wire.traffic()
        try:
            types = wire.types(run.cursor, bound.samples())
            if wire.binding(run.cursor) is Binding.CLIENT:
                texts = literals.text_by_default(bound.sql)
                types = [oid or TEXT * (index in texts) for index, oid in enumerate(types)]
            plan = await self._make(partial(self._attempt, run.session, state, statement, bound, types), wire)
        except UnknownAdapterError:
            plan = self._new(refusals.OWN_ADAPTER)
        except Exception as error:  # the driver cannot adapt a value, and is about to say so itself
            raise_if_foreign(error)
            raise RefusedError(refusals.OWN_ADAPTER) from None
        finally:
            statement.being_examined = False
        if trips := wire.traffic() - traffic:
            allowances.spend(trips, examining=True)
            self._usual_trips = trips
        self._statements.keep_plan((bound.sql, bound.shapes, state.meaning), plan)
        if not plan.holds():
            raise RefusedError(refusals.BEING_EXAMINED)
        return plan

    def _require_allowances(self, statement: Statement, round_trips: int) -> None:
        if not allowances.may_examine(round_trips):
            raise RefusedError(refusals.POSTPONED)
        if not self._log.allows(statement.family, self._freshness.clock()):
            raise RefusedError(refusals.LOG_IS_BUSY)

    async def _make(self, attempt: Callable[[], Awaitable[Plan]], wire: Wire) -> Plan:
        """The plan may not hold yet, if the listener has still to hear of a change that it saw."""
        if not self._catalog.value:
            await self._await_listener(wire)
        plan = await attempt()
        if plan.premise is None and isinstance(plan.finding, Reads | Uncacheable) and not plan.retry_at:
            await self._await_listener(wire)
            plan = await attempt()
        if not plan.holds():
            plan.retry_at = max(plan.retry_at, self._freshness.clock() + RETRY_SOON)
        return plan

    async def _await_listener(self, wire: Wire) -> None:
        """For a heartbeat that checks new tables, and the catalog as it is now."""
        self._freshness.ask_again(self._catalog)
        if signal := self._feed.request_round():
            await wire.waiter.wait(signal, self._freshness.max_staleness)

    async def _attempt(
        self, session: Session, state: State, statement: Statement, bound: Bound, types: Sequence[int]
    ) -> Plan:
        freshness, wire, known = self._freshness, session.wire, self._catalog.versions
        before = {table: table.verdict for table in freshness.tables}
        try:
            async with wire.scratch(tree_settings(runs_plpgsql=state.runs_plpgsql)):
                found = await discover(wire, bound.sql, types, self._declared, known, folded=bound.is_folded)
                self._log.spend(statement.family, found.logged, freshness.clock())
                if state.pooled and (await session.ask_state()).meaning != state.meaning:
                    return self._new(refusals.BEING_EXAMINED, expires=-math.inf)
        except Exception as error:  # the statement itself will meet any error that is really its own
            raise_if_foreign(error)
            return self._failed(error, known)
        finally:
            session.overlook_traffic()

        premise = self._catalog.premise(found.names, known, found.versions)
        if isinstance(found.finding, Refusal) and any(r.schema.startswith("pg_") for r in found.relations):
            # Catalogs and temporary tables are never cached, and are read most while the catalog changes.
            plan = self._new(found.finding, {}, premise, math.inf if premise else -math.inf)
            plan.retry_at = freshness.clock() + RETRY_LATER
            return plan
        tables = {freshness.track(relation.table): relation for relation in found.relations}
        verdicts = {table: before.get(table, UNCHECKED) for table in tables}
        is_sure = premise is not None
        is_new = any(verdicts[t] is UNCHECKED or verdicts[t] is not t.verdict for t in tables)
        if is_sure and (is_new or (state.standby and tables)):
            # A verdict is replaced if its relation changes later. One from after discovery could have missed
            # a change in between, so the listener is asked whether there was any. A standby shows the past.
            await self._await_listener(wire)
            verdicts = {table: table.verdict for table in tables}
            is_sure = all(each is not UNCHECKED for each in verdicts.values())
            is_sure = is_sure and await self._are_unchanged(found.relations, wire)
        return self._new(found.finding, verdicts, premise, math.inf if is_sure else -math.inf)

    async def _are_unchanged(self, relations: Sequence[Relation], wire: Wire) -> bool:
        answer = await waiting.ask(self._feed, versions_query(relations), wire.waiter)
        return answer == str(sum(relation.version for relation in relations))

    def _failed(self, error: Exception, known: Versions) -> Plan:
        # Only the code: the message may quote the statement, and so a value that was written into it.
        code = sqlstate(error)
        logger.debug("A statement could not be examined: %s", code or type(error).__name__)
        passing = code is None or code.startswith(_PASSING_ERRORS)
        finding = Uncacheable(
            f"PostgreSQL could not examine it ({code or type(error).__name__})",
            None if passing else "If a parameter's type is unclear, cast it.",
        )
        premise = self._catalog.premise(None, known, known)  # any change may be the one that mends it
        seconds = RETRY_LATER if premise and not passing else RETRY_SOON
        return self._new(finding, {}, premise, self._freshness.clock() + seconds)

    def _new(
        self,
        finding: Reads | Refusal,
        verdicts: Mapping[TableState, Verdict] | None = None,
        premise: Definitions | None = None,
        expires: float = math.inf,
    ) -> Plan:
        return Plan(finding, verdicts or {}, premise, expires, self._freshness, self._unwatched)


def _barred(session: Session, now: float) -> Refusal | None:
    if session.bar and (session.bar[1] is None or now < session.bar[1]):
        return session.bar[0]
    return None if session.wire.isolation() in (None, *READ_COMMITTED) else FIXED_SNAPSHOT


def _declared(pure: Mapping[str, Iterable[object]]) -> dict[str, list[TableName]]:
    if not isinstance(pure, Mapping) or not all(
        isinstance(name, str) and isinstance(tables, list | tuple | set) for name, tables in pure.items()
    ):
        raise InputError('pure maps functions to the tables that they read, as in {"tax": ["tax_rates"]}.')
    return {name: [found for table in tables for found in tables_of(table)] for name, tables in pure.items()}
