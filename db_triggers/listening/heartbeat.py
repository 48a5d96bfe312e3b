"""One round trip that renews the lease, after checking that the watched tables are as they were."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from db_triggers.listening.link import Link
from db_triggers.state.freshness import Freshness, TableState
from db_triggers.watches import catalog

if TYPE_CHECKING:
    from asyncpg import Record
    from asyncpg.prepared_stmt import PreparedStatement


class Heartbeat:
    def __init__(self, link: Link, freshness: Freshness, on_verdict: Callable[[TableState], None]) -> None:
        self._link = link
        self._freshness = freshness
        self._on_verdict = on_verdict
        self._fingerprint: PreparedStatement[Record] | None = None

    async def beat(self) -> None:
        freshness, connection = self._freshness, self._link.connection
        self._fingerprint = self._fingerprint or await connection.prepare(
            catalog.FINGERPRINT, name="pgfresh_fingerprint"
        )
        tables = freshness.tables
        sent_at = freshness.clock()
        for transport in self._link.transports:
            await transport.drain()
        rows = await self._fingerprint.fetch(*catalog.arguments([table.name for table in tables]))

        found = {tables[position - 1]: fingerprint for position, fingerprint in rows}
        suspects = freshness.suspects({table: found.get(table) for table in tables})
        if suspects:
            # This sees a later catalog than the fingerprint did. If they differ, the next beat tells.
            names = [table.name for table in suspects]
            rows = await connection.fetch(catalog.INSPECT, *catalog.arguments(names))
            for table, family in zip(suspects, catalog.families(len(names), rows), strict=True):
                freshness.judged(table, catalog.judge(table.name, family), found.get(table))
                self._on_verdict(table)
        freshness.renew(sent_at)
