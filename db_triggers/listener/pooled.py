"""A link through a transaction pooler, which serves only the tables that report through the log."""

from collections.abc import Sequence

import asyncpg

from db_triggers.connect import AsyncpgConnection
from db_triggers.dsn import Dsn
from db_triggers.errors import UnavailableError
from db_triggers.freshness.generations import SERVER_COLUMNS, Server
from db_triggers.listener import log
from db_triggers.listener.link import PLANNER_SETTINGS, RECOVERED, SEARCH_PATH, Link, Pulse
from db_triggers.listener.notify import DeliveryError, NotifyTransport, UndeliveredError
from db_triggers.listener.tripwire import Coverage
from db_triggers.watches import pausing

# Not with set_config(), which would make RDS Proxy pin the session.
_SETTINGS = "; ".join(f"SET LOCAL {name} = {value}" for name, value in PLANNER_SETTINGS.items())
_ARM = f"SELECT pgfresh_log.tripwire_v1($1::oid[]), {RECOVERED}"

_REPLACED = "The server behind the pooler has crashed, restarted or changed. The listener is starting afresh."


def read_sql(coverage: Coverage) -> str:
    """A pooler hides restarts and failovers, so each answer says which server gave it."""
    changes = log.changes(coverage.log_version)
    return f"SELECT pgfresh_log.tripwire_v1(NULL), {log.SNAPSHOT}, {changes}, {SERVER_COLUMNS}"


class PooledLink(Link):
    pooled = True

    def __init__(
        self,
        connection: AsyncpgConnection,
        server: Server,
        recovered: str | None,
        notify: NotifyTransport | None,
        *,
        serializable: bool,
        set_role: str,
    ) -> None:
        """`notify` is given where notifications merely failed to arrive, and might yet."""
        super().__init__(connection, server, recovered)
        self.needs_transaction = serializable or bool(set_role)
        self._settings = set_role + _SETTINGS
        self._notify = notify

    async def pulse(self, coverage: Coverage, since: str | None) -> Pulse:
        # To look up the type name[], asyncpg would set jit for the whole session, which others share.
        residue = f"{SEARCH_PATH} || pgfresh_log.residue_v1($2, $3, $4::text[]::name[])"
        query = f"{read_sql(coverage)}, {residue}, {pausing.ANY_MARK}"
        arguments = since, coverage.functions, coverage.types, coverage.names
        fetch = self.fetch if self.needs_transaction else self.connection.fetch
        [(tripwire, snapshot, changes, database, started, residue, marked)] = await fetch(query, *arguments)
        self._require_same(Server(database, started))
        return Pulse(tripwire, snapshot, changes, residue, marked)

    async def arm(self, coverage: Coverage, pulse: Pulse) -> str | None:
        """Every backend is new after a crash, so the next heartbeat is sure to come here."""
        [(tripwire, recovered)] = await self.fetch(_ARM, coverage.relations)
        if recovered != self.recovered:
            raise UnavailableError(_REPLACED)
        return str(tripwire)

    async def tripwires(self, parts: Sequence[Coverage]) -> Sequence[str | None]:
        """A backend that others share keeps no statements for us."""
        return [None] * len(parts)

    async def listen(self, *, on: bool) -> None:
        """Nothing is delivered either way."""

    async def fetch(self, query: str, *arguments: object) -> list[asyncpg.Record]:
        # In a transaction, so that the settings do not stay behind on a shared backend.
        async with self.connection.transaction(isolation="read_committed"):
            await self.connection.execute(self._settings)
            [(database, started)] = await self.connection.fetch(f"SELECT {SERVER_COLUMNS}")
            self._require_same(Server(database, started))
            return await self.connection.fetch(query, *arguments)

    def _require_same(self, server: Server) -> None:
        if server != self.server:
            raise UnavailableError(_REPLACED)

    async def verify(self, dsn: Dsn) -> None:
        if self._notify is None:
            return
        try:
            await self._notify.probe(dsn)
        except UndeliveredError:
            return
        raise DeliveryError("Notifications reach the listener again. It is starting afresh.")
