"""A connection to the primary, and the questions that the heartbeat asks over it."""

import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import asyncpg
from asyncpg.prepared_stmt import PreparedStatement

from db_triggers.connect import AsyncpgConnection
from db_triggers.dsn import Dsn
from db_triggers.errors import first_line
from db_triggers.freshness.cursor import LOST
from db_triggers.freshness.generations import Server
from db_triggers.listener import log
from db_triggers.listener.notify import NotifyTransport
from db_triggers.listener.tripwire import Coverage, Fingerprint
from db_triggers.names import TableName
from db_triggers.tracers import untraced
from db_triggers.watches import catalog, pausing, sql

logger = logging.getLogger("pgfresh")

# Every catalog query has an index to use, and none runs long enough to repay compiling.
PLANNER_SETTINGS = {"jit": "off", "plan_cache_mode": "force_generic_plan", "enable_seqscan": "off"}
SEARCH_PATH = "pg_catalog.current_schemas(false)::text"
_RESIDUE = f"{SEARCH_PATH} || " + sql.read("residue").format(functions="$2", types="$3", names="$4")
# A backend's crash empties the log but leaves the server's start time. It does reset the statistics.
RECOVERED = "extract(epoch FROM pg_catalog.pg_stat_get_bgwriter_stat_reset_time())::text"

_LOG_RELATIONS = """
    SELECT c.oid, concat_ws(' ', c.oid, c.relfilenode, c.xmin)
    FROM pg_catalog.pg_namespace n JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid
    WHERE n.nspname = 'pgfresh_log' AND c.relname = 'changes'
"""
# One round trip can execute many statements, but returns no rows. So each adds its answer to a setting.
_COLLECT = """
    SELECT pg_catalog.set_config(
        'pgfresh.tripwires', pg_catalog.current_setting('pgfresh.tripwires') || ' ' || tripwire, false)
    FROM ({}) AS part (tripwire)
"""
_COLLECTED = f"""
    SELECT {SEARCH_PATH}
        || split_part(pg_catalog.current_setting('pgfresh.tripwires'), ' ', position::int + 1)
        || {sql.read("residue").format(functions="functions", types="types", names="names")}
    FROM ROWS FROM (json_to_recordset($1::json) AS (functions oid[], types oid[], names name[]))
         WITH ORDINALITY AS part (functions, types, names, position)
    ORDER BY position
"""


class Pulse(NamedTuple):
    """A heartbeat's answer."""

    tripwire: str | None
    snapshot: str
    changes: str | None
    residue: str
    may_be_paused: bool = False


class Link(ABC):
    """After any error but a failed `ask`, the listener connects again with a new one."""

    pooled = False
    """If set, no notification arrives and each transaction may run in another backend."""
    needs_transaction = False
    """If set, a lone statement would lack its role, or run as SERIALIZABLE and so could fail a writer."""

    def __init__(self, connection: AsyncpgConnection, server: Server, recovered: str | None) -> None:
        self.connection = connection
        self.server = server
        self.recovered = recovered

    @property
    def identity(self) -> tuple[object, ...]:
        """Where two links have the same, a position in the log or a verdict means the same on both."""
        return self.server, self.recovered, self.pooled

    @abstractmethod
    async def pulse(self, coverage: Coverage, since: str | None) -> Pulse:
        """Every commit acknowledged before this call is notified before it returns, or is in its changes."""

    @abstractmethod
    async def arm(self, coverage: Coverage, pulse: Pulse) -> str | None:
        """A value that the tripwire keeps only while nothing in `coverage` changes from now on."""

    @abstractmethod
    async def tripwires(self, parts: Sequence[Coverage]) -> Sequence[str | None]:
        """For each, a value that it keeps only while nothing in it changes, or `None` if there is none."""

    @abstractmethod
    async def listen(self, *, on: bool) -> None:
        """Stops or resumes the delivery of notifications, and so of the bell."""

    @abstractmethod
    async def verify(self, dsn: Dsn) -> None:
        """Raises `DeliveryError` if notifications have stopped arriving, or have begun to."""

    async def fetch(self, query: str, *arguments: object) -> list[asyncpg.Record]:
        return await self.connection.fetch(query, *arguments)

    async def fingerprints(self, names: Sequence[TableName]) -> list[Fingerprint]:
        return [Fingerprint(*row) for row in await self.fetch(catalog.FINGERPRINT, *catalog.arguments(names))]

    async def inspect(self, names: Sequence[TableName]) -> list[list[catalog.Relation]]:
        return catalog.families(len(names), await self.fetch(catalog.INSPECT, *catalog.arguments(names)))

    async def prepared_transactions(self) -> list[int]:
        return [xid for [xid] in await self.fetch(log.PREPARED)]

    async def is_paused(self, coverage: Coverage) -> bool:
        return bool(await self.fetch(pausing.MARKS_OVER, coverage.relations))

    async def ask(self, queries: Sequence[str]) -> list[str | None]:
        """Each query's one value, or `None` if it fails."""
        try:
            columns = ", ".join(f"({query}\n)::text" for query in queries)
            [[answers]] = await self.fetch(f"SELECT ARRAY[{columns}]")
        except asyncpg.PostgresError as error:
            if self.connection.is_closed():
                raise
            if len(queries) > 1:
                return [answer for query in queries for answer in await self.ask([query])]
            logger.debug("A query over the catalogs failed: %s", first_line(error))
            return [None]
        return list(answers)


class DirectLink(Link):
    """It has a backend to itself, which delivers notifications and keeps prepared statements."""

    def __init__(
        self, connection: AsyncpgConnection, server: Server, recovered: str | None, notify: NotifyTransport
    ) -> None:
        super().__init__(connection, server, recovered)
        self.notify = notify
        self._statement: tuple[Coverage, PreparedStatement[asyncpg.Record]] | None = None
        self._parts: dict[Coverage, str] = {}  # the name of each one's prepared statement
        self._statements = 0

    async def pulse(self, coverage: Coverage, since: str | None) -> Pulse:
        if "notify" in coverage.ways:
            await self.notify.drain()
        try:
            return await self._pulse(coverage, since)
        except (asyncpg.SyntaxOrAccessError, asyncpg.InvalidSchemaNameError):
            # The log was dropped or closed to this role. The survey that follows will tell which.
            return (await self._pulse(Coverage(), since))._replace(tripwire=None, changes=LOST)

    async def _pulse(self, coverage: Coverage, since: str | None) -> Pulse:
        if self._statement is None or self._statement[0] != coverage:
            changes = log.changes(coverage.log_version)
            query = coverage.select(f"{log.SNAPSHOT}, {changes}, {_RESIDUE}, {pausing.ANY_MARK}")
            self._statements += 1
            name = f"pgfresh_heartbeat_{self._statements}"
            self._statement = coverage, await self.connection.prepare(query, name=name)
        with untraced(self.connection):
            [row] = await self._statement[1].fetch(since, coverage.functions, coverage.types, coverage.names)
        return Pulse(*row)

    async def arm(self, coverage: Coverage, pulse: Pulse) -> str | None:
        return pulse.tripwire

    async def tripwires(self, parts: Sequence[Coverage]) -> Sequence[str | None]:
        # Every part covers the log, whose frequent VACUUM would trip them all. Its entry is read instead.
        log_entries = dict(map(tuple, await self.fetch(_LOG_RELATIONS)))
        script = [f"DEALLOCATE {self._parts.pop(part)}" for part in self._parts.keys() - set(parts)]
        for part in set(parts) - self._parts.keys():
            self._statements += 1
            name = self._parts[part] = f"pgfresh_part_{self._statements}"
            own = replace(part, relations=tuple(oid for oid in part.relations if oid not in log_entries))
            script.append(f"PREPARE {name} AS {_COLLECT.format(own.select('NULL'))}")
        script += ["SET pgfresh.tripwires = ''", *(f"EXECUTE {self._parts[part]}" for part in parts)]
        await self.connection.execute(";".join(script))
        residues = [{"functions": p.functions, "types": p.types, "names": p.names} for p in parts]
        return [f"{value} {log_entries}" for [value] in await self.fetch(_COLLECTED, json.dumps(residues))]

    async def listen(self, *, on: bool) -> None:
        await self.notify.subscribe(on=on)

    async def verify(self, dsn: Dsn) -> None:
        await self.notify.probe(dsn)
