"""One connection to the primary, and the questions that the heartbeat asks over it."""

import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, NamedTuple

import asyncpg

from db_triggers.connect import AsyncpgConnection
from db_triggers.dsn import Dsn
from db_triggers.errors import MisconfiguredError, first_line
from db_triggers.listening.tripwire import Coverage, Fingerprint
from db_triggers.names import TableName
from db_triggers.state.changes import Change
from db_triggers.state.cursor import LOST
from db_triggers.state.freshness import SERVER_COLUMNS, Server
from db_triggers.transports import log
from db_triggers.transports.connection import bare_connection
from db_triggers.transports.notify import NotifyTransport, Report
from db_triggers.watches import catalog, sql

if TYPE_CHECKING:
    from asyncpg.prepared_stmt import PreparedStatement

logger = logging.getLogger("pgfresh")

STANDBY = (
    "The listener is connected to a standby, which delivers no notifications. Give it the primary's URL."
)
# With tcp_user_timeout, the server evicts a stopped listener before it fills the notification queue.
_SESSION_SETTINGS = """
    SET jit = off;
    SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off;
    SET default_transaction_isolation = 'read committed';
    SET tcp_user_timeout = '60s'
"""


class Pulse(NamedTuple):
    """A heartbeat's answer."""

    tripwire: str
    snapshot: str
    changes: str | None
    residue: str


class Link:
    def __init__(self, connection: AsyncpgConnection, server: Server, notify: NotifyTransport) -> None:
        self.connection = connection
        self.server = server
        self.notify = notify
        self._pulse: tuple[Coverage, PreparedStatement[asyncpg.Record]] | None = None
        self._prepared = 0

    async def pulse(self, coverage: Coverage, since: str | None) -> Pulse:
        """Every commit acknowledged before this call is notified before it returns, or is in its changes."""
        await self.notify.drain()
        try:
            return await self._take_pulse(coverage, since)
        except (asyncpg.SyntaxOrAccessError, asyncpg.InvalidSchemaNameError):
            # The log was dropped or closed to this role. The new tripwire leads to a survey, which tells.
            return (await self._take_pulse(Coverage(), since))._replace(changes=LOST)

    async def _take_pulse(self, coverage: Coverage, since: str | None) -> Pulse:
        if self._pulse is None or self._pulse[0] != coverage:
            changes = log.CHANGES if "log" in coverage.ways else log.NO_CHANGES
            text = coverage.select(f"{log.SNAPSHOT}, {changes}, {sql.read('residue')}")
            self._prepared += 1
            self._pulse = coverage, await self.connection.prepare(text, name=f"pgfresh_{self._prepared}")
        [row] = await self._pulse[1].fetch(since, coverage.functions, coverage.types, coverage.names)
        return Pulse(*row)

    async def fingerprints(self, names: Sequence[TableName]) -> list[Fingerprint]:
        rows = await self.connection.fetch(catalog.FINGERPRINT, *catalog.arguments(names))
        return [Fingerprint(*row) for row in rows]

    async def inspect(self, names: Sequence[TableName]) -> list[list[catalog.Relation]]:
        rows = await self.connection.fetch(catalog.INSPECT, *catalog.arguments(names))
        return catalog.families(len(names), rows)

    async def ask(self, queries: Sequence[str]) -> list[str | None]:
        """Each query's one value, or `None` if it fails."""
        try:
            columns = ", ".join(f"({query}\n)::text" for query in queries)
            answers: list[str | None] = await self.connection.fetchval(f"SELECT ARRAY[{columns}]")
        except asyncpg.PostgresError as error:
            if self.connection.is_closed():
                raise
            if len(queries) > 1:
                return [answer for query in queries for answer in await self.ask([query])]
            logger.debug("A query over the catalogs failed: %s", first_line(error))
            return [None]
        return answers

    async def verify(self, dsn: Dsn) -> None:
        """Raises `UndeliveredError` if notifications get lost although the connection answers."""
        await self.notify.verify(dsn)


@asynccontextmanager
async def open_link(dsn: Dsn, report: Report, ring: Callable[[], None] = lambda: None) -> AsyncIterator[Link]:
    """`report` gets each notified change, and `ring` is called when the log has news."""

    def heard(change: Change | None) -> None:
        if change == log.BELL:
            ring()
        else:
            report(change)

    async with bare_connection(dsn, "pgfresh listener") as connection:
        [(standby, *server)] = await connection.fetch(
            f"SELECT pg_catalog.pg_is_in_recovery(), {SERVER_COLUMNS}", timeout=dsn.timeout
        )
        if standby:
            raise MisconfiguredError(STANDBY)
        notify = await NotifyTransport.open(connection, dsn, heard)
        # Only now that a pooler is ruled out, or the settings would stay behind on its shared connection.
        await connection.execute(_SESSION_SETTINGS, timeout=dsn.timeout)
        yield Link(connection, Server(*server), notify)
