"""What discovery found for a statement, and for how long that holds."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from db_triggers.freshness import waiting
from db_triggers.freshness.generations import UNCHECKED, TableState
from db_triggers.freshness.waiting import Feed
from db_triggers.names import TableName
from db_triggers.watches.catalog import Verdict
from pgfresh.core.loads import Pins
from pgfresh.queries import refusals
from pgfresh.queries.discovery import TREE_SETTINGS, WITNESS, Param, Reads, Uncacheable, discover
from pgfresh.queries.interruptions import raise_if_foreign, suppress_own
from pgfresh.queries.parameters import pin_value
from pgfresh.queries.session import Session, State
from pgfresh.queries.wires import Status, Wire

logger = logging.getLogger("pgfresh")

# Parsing waits behind an exclusive lock. The statement itself may wait, but not on our account.
LOCK_TIMEOUT = "50ms"
# Seconds before another try, when the server could not be asked or refused to parse.
RETRY_SOON = 2.0
RETRY_LATER = 600.0
# Past this many values, checking each costs more than a whole-table dependency loses.
MAX_PINNED_VALUES = 100

_PASSING_ERRORS = ("08", "40", "53", "55", "57")  # classes of SQLSTATE


class Plan:
    """One statement, with parameters of one shape, in sessions to which its text means the same."""

    def __init__(
        self,
        finding: Reads | Uncacheable,
        verdicts: Mapping[TableState, Verdict],
        expires: float = math.inf,
        unwatched: Callable[[TableName], Uncacheable] = refusals.unwatched,
    ) -> None:
        """`verdicts` has each relation that the finding rests on, with its verdict from before discovery."""
        self.finding = finding
        self.verdicts = verdicts
        self.expires = expires
        self.retry_at = 0.0
        """Until then the statement is not examined again, even if this plan no longer holds."""
        self.description: Any = None  # of the cursor, noted by the first load
        self.harmless = isinstance(finding, Reads) or finding.harmless
        self.arity = _arity(finding) if isinstance(finding, Reads) else 0
        self._tables = {table.name: table for table in verdicts}
        self._unwatched = unwatched
        self.unheard = self._refusal(by_log=False)
        """Why even `@cached` cannot follow this statement."""
        self.refusal = self._refusal(by_log=True)
        """Why the statement's own results are not cached."""

    def reads(self, values: Sequence[object]) -> Iterator[tuple[TableState, Pins]]:
        assert isinstance(self.finding, Reads)
        for occurrence in self.finding.occurrences:
            pins = {column: _resolve(pinned, values) for column, pinned in occurrence.pins.items()}
            yield (
                self._tables[occurrence.table],
                {column: found for column, found in pins.items() if 0 < len(found) <= MAX_PINNED_VALUES},
            )

    def _refusal(self, *, by_log: bool) -> Uncacheable | None:
        if isinstance(self.finding, Uncacheable):
            return self.finding
        for occurrence in self.finding.occurrences:
            name, verdict = occurrence.table, self.verdicts[self._tables[occurrence.table]]
            watch = verdict.watch
            install = refusals.install_command(name) + " --replace" * bool(watch)
            if verdict.problem:
                if watch is None and "has no watch" in verdict.problem:
                    return self._unwatched(name)
                return Uncacheable(f"it reads {name}, whose changes may go unheard", verdict.problem)
            if watch and (watch.where or watch.columns):
                return Uncacheable(f"it reads {name}, whose watch covers only some rows or columns", install)
            # With NOTIFY, a row can be visible a moment before its notification is sent.
            if watch and by_log and watch.via != "log":
                return Uncacheable(f"it reads {name}, which is watched by NOTIFY and not by the log", install)
        return None if self.finding.occurrences else refusals.NO_TABLE


def _arity(reads: Reads) -> int:
    """How many values it takes to fill each parameter that the finding names."""
    pinned = [value for each in reads.occurrences for values in each.pins.values() for value in values]
    indexes = [value.index for value in (*pinned, reads.limit) if isinstance(value, Param)]
    return max([-1, *indexes, *reads.clock_parameters]) + 1


def _resolve(pinned: Sequence[object], values: Sequence[object]) -> list[object]:
    found: list[object] = []
    for each in pinned:
        value = values[each.index] if isinstance(each, Param) else each
        if isinstance(each, Param) and each.is_array:
            if type(value) is not list and type(value) is not tuple:
                return []  # an array written as text, say
            found += value
        else:
            found.append(value)
    return [pin_value(value) for value in found if value is not None]  # NULL equals nothing


class Planner:
    """Runs discovery on the application's own connection, since only that has its role and search_path."""

    def __init__(self, feed: Feed, declared: Mapping[str, Sequence[TableName]]) -> None:
        self._feed = feed
        self._declared = declared
        self.unwatched: Callable[[TableName], Uncacheable] = refusals.unwatched
        """What to say of a table with no watch. A framework may know better."""
        # Cached functions that learnt their tables rest on this too, so a change must outdate everything.
        self.catalog = feed.freshness.track_witness(WITNESS, outdates=True)
        self._configuration = feed.freshness.track_witness("SELECT pg_catalog.pg_conf_load_time()::text")

    def epoch(self) -> tuple[object, ...]:
        return self.catalog.value, self._configuration.value, self._feed.freshness.server

    def holds(self, plan: Plan) -> bool:
        if plan.finding.witnessed not in (None, self.catalog.value):
            return False
        for table, verdict in plan.verdicts.items():
            if table.verdict is not verdict:
                return False
        return plan.expires == math.inf or self._feed.freshness.clock() < plan.expires

    def make(self, session: Session, state: State, sql: str, types: Sequence[int]) -> Plan:
        """The plan may not hold yet, if the listener has still to hear of a change that it saw."""
        plan = self._attempt(session, state, sql, types)
        if not (self.holds(plan) or plan.retry_at or plan.finding is refusals.BEING_EXAMINED):
            # Only a verdict from before discovery is sure to be replaced if the relation changes after it.
            self._have_checked(session.wire)
            if not self.holds(plan) and all(table.verdict is not UNCHECKED for table in plan.verdicts):
                plan = self._attempt(session, state, sql, types)
        if not self.holds(plan):
            plan.retry_at = max(plan.retry_at, self._feed.freshness.clock() + RETRY_SOON)
        return plan

    def _have_checked(self, wire: Wire) -> None:
        """Waits for a heartbeat that checks new tables, and the catalog as it is now."""
        self._feed.freshness.ask_again(self.catalog)
        if signal := self._feed.request_round():
            waiting.run_blocking(wire.waiter.wait(signal, self._feed.freshness.max_staleness))

    def _attempt(self, session: Session, state: State, sql: str, types: Sequence[int]) -> Plan:
        freshness = self._feed.freshness
        before = {table: table.verdict for table in freshness.tables}
        try:
            with _scratch(session.wire):
                if state.pooled and session.ask_state(()).meaning != state.meaning:
                    return Plan(refusals.BEING_EXAMINED, {}, freshness.clock())
                finding = discover(session.wire, sql, types, self._declared)
        except Exception as error:  # the statement itself will meet any error that is really its own
            raise_if_foreign(error)
            return self._failed(error)
        finally:
            session.overlook_traffic()

        names = finding.relation_oids if isinstance(finding, Reads) else finding.relations
        verdicts = {table: before.get(table, UNCHECKED) for table in map(freshness.track, names)}
        sure = all(verdict is not UNCHECKED for verdict in verdicts.values())
        if isinstance(finding, Reads):
            sure &= all(verdict.oid == finding.relation_oids[t.name] for t, verdict in verdicts.items())
        elif any(name.schema and name.schema.startswith("pg_") for name in names):
            # Catalogs and temporary tables are never cached, and are read most while the catalog changes.
            plan = Plan(finding, {})
            plan.retry_at = freshness.clock() + RETRY_LATER
            return plan
        return Plan(finding, verdicts, math.inf if sure else -math.inf, self.unwatched)

    def _failed(self, error: Exception) -> Plan:
        # Only the code: the message may quote the statement, and so a value that was written into it.
        code = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)
        logger.debug("A statement could not be examined: %s", code or type(error).__name__)
        passing = code is None or code.startswith(_PASSING_ERRORS)
        finding = Uncacheable(
            f"PostgreSQL could not examine it ({code or type(error).__name__})",
            None if passing else "If a parameter's type is unclear, cast it.",
            witnessed=self.catalog.value,
        )
        return Plan(finding, {}, self._feed.freshness.clock() + (RETRY_SOON if passing else RETRY_LATER))


@contextmanager
def _scratch(wire: Wire) -> Iterator[None]:
    """Undoes all that happens inside: its settings, its locks and any error."""
    idle = wire.status() is Status.IDLE

    def undo() -> None:
        if idle:
            wire.rollback()
        else:
            wire.run("ROLLBACK TO SAVEPOINT pgfresh; RELEASE SAVEPOINT pgfresh")

    if not idle:
        wire.run("SAVEPOINT pgfresh")
    try:
        if idle:
            wire.begin()  # in here, as an interruption may come with its reply
        wire.run(f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT}'; {TREE_SETTINGS}")
        yield
    except BaseException:
        with suppress_own():  # an interruption can leave the connection busy, and must not be hidden by that
            undo()
        raise
    undo()
