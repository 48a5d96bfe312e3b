"""Committed data only: whether a caller's connection sees what every other connection sees."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from db_triggers.errors import first_line
from db_triggers.freshness.generations import SERVER_COLUMNS, Freshness, Server, TableState
from db_triggers.freshness.replicas import REPLAYED, Position
from db_triggers.names import literal
from pgfresh.core.stamp import Dependency
from pgfresh.drivers import driver_for

logger = logging.getLogger("pgfresh")

_REPLAY_SQL = f"SELECT {SERVER_COLUMNS}, {REPLAYED}"


class Probe(NamedTuple):
    written: bool
    fixed_snapshot: bool
    standby: bool
    database: str
    started: str
    oids: list[int | None]
    """What the unqualified table names mean on this connection's `search_path`."""
    holds_view: bool = False
    """Whether the session holds objects of a view, which may read any table."""


def probe_sql(tables: Sequence[TableState], held: Collection[str]) -> str:
    oids = ", ".join(f"pg_catalog.to_regclass({literal(t.name.sql)})::int8" for t in _unqualified(tables))
    names = ", ".join(map(literal, sorted(held)))
    view = f"EXISTS (SELECT FROM pg_catalog.pg_class WHERE relkind = 'v' AND relname IN ({names}))"
    return (
        "SELECT pg_catalog.pg_current_xact_id_if_assigned() IS NOT NULL, "
        "pg_catalog.current_setting('transaction_isolation') IN ('repeatable read', 'serializable'), "
        f"pg_catalog.pg_is_in_recovery(), {SERVER_COLUMNS}, ARRAY[{oids}]::int8[], {view if held else False}"
    )


def _unqualified(tables: Sequence[TableState]) -> list[TableState]:
    return [table for table in tables if table.name.schema is None]


def _other_tables(probe: Probe, freshness: Freshness, tables: Sequence[TableState]) -> bool:
    return (
        freshness.server is None
        or probe.database != freshness.server.database
        or list(probe.oids) != [table.verdict.oid for table in _unqualified(tables)]
    )


class Guard:
    """Judges one call's connection: before a hit, and again after a load."""

    def __init__(self, handle: object, *, loads_objects: bool = True, familiar: bool = True) -> None:
        self.familiar = familiar
        """If not, even an idle connection is probed before a hit, and this is set once that went well."""
        self.advice: str | None = None
        """Why the result was not stored, if that will keep happening until someone acts."""
        self.lagging = False
        """Set if the result was not stored because its standby is not yet known to have caught up."""
        self._handle = handle
        self._driver = driver_for(handle)
        self._loads_objects = loads_objects
        self._remembered: set[str] = set()
        self._after: list[Probe] | None = None
        self._replayed_before: Mapping[str, Position] = {}
        self._replayed: dict[str, str] = {}  # what each standby answered to the latest probe

    async def may_hit(self, freshness: Freshness, tables: Sequence[TableState]) -> bool:
        if self._loads_objects:
            self._remembered = self._driver.remembered_tables(self._handle)
        self._replayed_before = freshness.replicas.replayed
        idle = self._driver.idle(self._handle)
        if idle and self.familiar:
            return True
        if self._driver.pending(self._handle):
            return False
        followed = self._driver.followed(self._handle) if self.familiar else None
        question = freshness.server, *((table.name, table.verdict.oid) for table in _unqualified(tables))
        if followed is not None and all(connection.approved(question) for connection in followed):
            return True
        probes = await self._probe(tables)
        if not probes or any(_other_tables(probe, freshness, tables) for probe in probes):
            return False
        self._replayed_before = {**self._replayed_before, **self._observe(freshness)}
        self.familiar |= idle
        if not idle and any(probe.written or probe.fixed_snapshot for probe in probes):
            return False
        for connection in followed or ():
            connection.approve(question)
        return True

    @property
    def holds_objects(self) -> bool:
        """Whether the ORM could answer from its own memory when the call began, with no statement."""
        return bool(self._remembered)

    async def probe_load(self, tables: Sequence[TableState]) -> bool:
        """For a load that ends its own transaction: call this just before it does. False if it failed."""
        self._after = await self._probe(tables)
        return bool(self._after)

    async def may_store(
        self, freshness: Freshness, tables: Sequence[TableState], dependencies: Sequence[Dependency] = ()
    ) -> bool:
        """A fixed snapshot is no objection here: as `may_hit` passed, it is younger than the generation.

        With the load's `dependencies`, a standby need not have replayed the changes to other scopes.
        """
        if self._driver.pending(self._handle):
            return False
        if self._after is None and self._driver.untraceable(self._handle):
            self.advice = (
                "its session chooses between servers and held no connection when the function returned, "
                "so it may have read from a standby. Leave the commit or rollback to the caller."
            )
            return False
        probes = await self._probe(tables) if self._after is None else self._after
        if not probes or any(probe.written for probe in probes):
            return False
        self.lagging = False
        read = [(d.table, d.scope) for d in dependencies if d.table in tables] or [(t, None) for t in tables]
        needed = freshness.replicas.needed(max((t.last_change(scope) for t, scope in read), default=0))
        if not all(self._is_ours(probe, freshness, needed) for probe in probes):
            self.advice = (
                "it read from another server or database than the listener's. "
                "Load from the primary that the listener is connected to, or from a standby of it."
            )
        elif any(_other_tables(probe, freshness, tables) for probe in probes):
            self.advice = "its search_path finds other tables than the listener's. Name each with its schema."
        elif any(probe.holds_view for probe in probes) or any(
            name.endswith(f".{r}") for t in tables for name in t.verdict.relations for r in self._remembered
        ):
            self.advice = (
                "its session already held objects of a watched table or a view, which the ORM does not "
                "refresh. Call it before loading those, or after session.expire_all()."
            )
        elif self.lagging and self._replayed_before:  # the first sight of a standby proves nothing
            self.advice = (
                "it read from a standby that is not known to have replayed the latest change. "
                "Its results are stored whenever it is."
            )
        return self.advice is None and not self.lagging

    def _is_ours(self, probe: Probe, freshness: Freshness, needed: Position | None) -> bool:
        """Whether it is the listener's server, or may be a standby of it. Notes a standby that lags."""
        if not probe.standby:
            return Server(probe.database, probe.started) == freshness.server
        before, after = self._replayed_before.get(probe.started), self._observe(freshness).get(probe.started)
        # The position before the load is the proof. That after it is lower only if the standby crashed.
        self.lagging |= not (needed and before and after and before.reaches(needed) and after.reaches(needed))
        foreign = needed and after and needed.cluster != after.cluster
        return not foreign and (freshness.server is None or probe.database == freshness.server.database)

    def _observe(self, freshness: Freshness) -> dict[str, Position]:
        return {name: freshness.replicas.observe(name, answer) for name, answer in self._replayed.items()}

    async def _probe(self, tables: Sequence[TableState]) -> list[Probe]:
        try:
            rows = await self._driver.ask(self._handle, probe_sql(tables, self._remembered))
            probes = [Probe(*row) for row in rows]
            # A query of its own, which spares those on a primary its cost and the rights that it needs.
            standbys = any(probe.standby for probe in probes)
            rows = await self._driver.ask(self._handle, _REPLAY_SQL) if standbys else []
            self._replayed = {started: answer for _, started, answer in rows}
            return probes
        except Exception as error:  # an aborted transaction, say; the function itself will report it
            logger.debug("A connection could not be probed: %s", first_line(error))
            return []
