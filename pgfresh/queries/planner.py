"""Asks the server what a hit does not need to: a session's state, and what a statement reads."""

import logging
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial

from db_triggers.errors import InputError
from db_triggers.freshness import waiting
from db_triggers.freshness.generations import UNCHECKED, TableState
from db_triggers.freshness.waiting import Feed
from db_triggers.names import TableName
from db_triggers.watches.catalog import Verdict
from pgfresh.connections import settings
from pgfresh.connections.session import READ_COMMITTED, Session
from pgfresh.connections.state import State
from pgfresh.connections.wire import Effect, Status, UnknownAdapterError, sqlstate
from pgfresh.core.refusals import (
    FIXED_SNAPSHOT,
    LISTENER_DOWN,
    LOAD_BALANCED,
    OTHER_SERVER,
    STANDBY,
    UNUSABLE,
    WRITTEN,
    Refusal,
    RefusedError,
)
from pgfresh.interruptions import raise_if_foreign
from pgfresh.queries import refusals
from pgfresh.queries.discovery import TREE_SETTINGS, WITNESS, Reads, Uncacheable, discover
from pgfresh.queries.execution import Execution
from pgfresh.queries.parameters import Template
from pgfresh.queries.plans import Plan
from pgfresh.queries.statements import Statement, Statements
from pgfresh.tables import tables_of

logger = logging.getLogger("pgfresh")

# Parsing waits behind an exclusive lock. The statement itself may wait, but not on our account.
LOCK_TIMEOUT = "50ms"
# Seconds before another try, when the server could not be asked or refused to parse.
RETRY_SOON = 2.0
RETRY_LATER = 600.0
# A session that can never be served is not asked for its state again for this many seconds.
BAR_SECONDS = 5.0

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
        # Cached functions that learnt their tables rest on this too, so a change must outdate everything.
        self._catalog = feed.freshness.track_witness(WITNESS, outdates=True)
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
                raise RefusedError(LISTENER_DOWN)

        state = session.known_state()
        if state is None:
            # Asking costs a round trip, so first look for a reason to spare it.
            refused = statement.refused_by
            hopeless = refused.unheard if refused and refused.holds() else None
            if refusal := excuse or hopeless or _barred(session, freshness.clock()):
                raise RefusedError(refusal)
            state = await self._read_state(session)

        elsewhere = STANDBY if state.standby else OTHER_SERVER if state.server != freshness.server else None
        if (
            refusal := session.refusal(state)
            or elsewhere
            or (None if state.standard_strings else refusals.OLD_STRINGS)
        ):
            lasting = refusal in (elsewhere, LOAD_BALANCED, refusals.OLD_STRINGS)
            session.bar = refusal, freshness.clock() + BAR_SECONDS if lasting else None
            raise RefusedError(refusal)
        return state

    async def with_settings(self, session: Session, state: State, names: frozenset[str]) -> State:
        if names <= state.settings.keys():
            return state
        settings.names.update(names)
        fuller = await self._read_state(session)
        if not state.resembles(fuller) or session.refusal(fuller):
            raise RefusedError(refusals.BEING_EXAMINED)
        return fuller

    async def _read_state(self, session: Session) -> State:
        status = session.wire.status()
        try:
            return await session.read_state()
        except Exception as error:
            if session.wire.status() is not status:
                # Our query met what the statement would have, which now could report only the aftermath.
                session.run(partial(session.wire.fail, error), Effect.UNKNOWN)
            raise_if_foreign(error)
            raise RefusedError(UNUSABLE) from None

    # Statements

    async def plan(
        self,
        run: Execution,
        statement: Statement,
        state: State,
        form: tuple[Template, Hashable],
        values: Sequence[object],
        outdated: Plan | None,
        excuse: Refusal | None,
    ) -> Plan:
        """A plan that holds, for a statement in one `form`: its template, and the shapes of its values."""
        template, shapes = form
        if excuse or statement.being_examined:
            raise RefusedError(excuse or refusals.BEING_EXAMINED)
        if outdated and (outdated.in_doubt or self._freshness.clock() < outdated.retry_at):
            finding = outdated.finding
            raise RefusedError(finding if isinstance(finding, Refusal) else refusals.BEING_EXAMINED)
        if not statement.admits(shapes):
            raise RefusedError(refusals.MANY_SHAPES)
        statement.being_examined = True
        try:
            plan = await self._make(
                run.session, state, template.sql, run.session.wire.types(run.cursor, values)
            )
        except UnknownAdapterError:
            plan = self._new(refusals.OWN_ADAPTER)
        except Exception as error:  # the driver cannot adapt a value, and is about to say so itself
            raise_if_foreign(error)
            raise RefusedError(refusals.OWN_ADAPTER) from None
        finally:
            statement.being_examined = False
        self._statements.keep_plan((template, shapes, state.meaning), plan)
        if not plan.holds():
            raise RefusedError(refusals.BEING_EXAMINED)
        return plan

    async def _make(self, session: Session, state: State, sql: str, types: Sequence[int]) -> Plan:
        """The plan may not hold yet, if the listener has still to hear of a change that it saw."""
        freshness, plan = self._freshness, await self._attempt(session, state, sql, types)
        if not (plan.holds() or plan.retry_at or plan.finding is refusals.BEING_EXAMINED):
            # Only a verdict from before discovery is sure to be replaced if the relation changes after it.
            # So wait for a heartbeat that checks new tables, and the catalog as it is now.
            freshness.ask_again(self._catalog)
            if signal := self._feed.request_round():
                await session.wire.waiter.wait(signal, freshness.max_staleness)
            checked = not plan.in_doubt and all(table.verdict is not UNCHECKED for table in plan.verdicts)
            if checked and not plan.holds():
                plan = await self._attempt(session, state, sql, types)
        if not plan.holds():
            plan.retry_at = max(plan.retry_at, freshness.clock() + RETRY_SOON)
        return plan

    async def _attempt(self, session: Session, state: State, sql: str, types: Sequence[int]) -> Plan:
        freshness, wire = self._freshness, session.wire
        before = {table: table.verdict for table in freshness.tables}
        try:
            async with wire.scratch():
                await wire.run(f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT}'; {TREE_SETTINGS}")
                if state.pooled and (await session.ask_state()).meaning != state.meaning:
                    return self._new(refusals.BEING_EXAMINED, expires=-math.inf)
                finding = await discover(wire, sql, types, self._declared)
        except Exception as error:  # the statement itself will meet any error that is really its own
            raise_if_foreign(error)
            return self._failed(error)
        finally:
            session.overlook_traffic()

        names = finding.relation_oids if isinstance(finding, Reads) else finding.relations
        if isinstance(finding, Refusal) and any((name.schema or "").startswith("pg_") for name in names):
            # Catalogs and temporary tables are never cached, and are read most while the catalog changes.
            plan = self._new(finding)
            plan.retry_at = freshness.clock() + RETRY_LATER
            return plan
        verdicts = {table: before.get(table, UNCHECKED) for table in map(freshness.track, names)}
        sure = all(verdict is not UNCHECKED for verdict in verdicts.values())
        if isinstance(finding, Reads):
            sure &= all(verdict.oid == finding.relation_oids[t.name] for t, verdict in verdicts.items())
        return self._new(finding, verdicts, math.inf if sure else -math.inf)

    def _failed(self, error: Exception) -> Plan:
        # Only the code: the message may quote the statement, and so a value that was written into it.
        code = sqlstate(error)
        logger.debug("A statement could not be examined: %s", code or type(error).__name__)
        passing = code is None or code.startswith(_PASSING_ERRORS)
        finding = Uncacheable(
            f"PostgreSQL could not examine it ({code or type(error).__name__})",
            None if passing else "If a parameter's type is unclear, cast it.",
            witnessed=self._catalog.value,
        )
        return self._new(finding, expires=self._freshness.clock() + (RETRY_SOON if passing else RETRY_LATER))

    def _new(
        self,
        finding: Reads | Refusal,
        verdicts: Mapping[TableState, Verdict] | None = None,
        expires: float = math.inf,
    ) -> Plan:
        return Plan(finding, verdicts or {}, expires, self._freshness, self._catalog, self._unwatched)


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
