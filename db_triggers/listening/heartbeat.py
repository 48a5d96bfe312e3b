"""One round trip that reads the log and renews the lease, after checking that the tables are as they were."""

from collections.abc import Callable, Sequence

from db_triggers.listening.link import Link
from db_triggers.listening.tripwire import Coverage
from db_triggers.state.cursor import LogCursor
from db_triggers.state.freshness import UNCHECKED, Freshness, TableState
from db_triggers.watches import catalog

BEATS_PER_LEASE = 4


class Heartbeat:
    def __init__(self, link: Link, freshness: Freshness, on_verdict: Callable[[TableState], None]) -> None:
        self.cursor = LogCursor(freshness)
        self.coverage = Coverage()
        self._link = link
        self._freshness = freshness
        self._on_verdict = on_verdict
        self._calm: tuple[str, str] | None = None  # the tripwire and the residue before the last survey
        self._witnessed_at = float("-inf")

    async def beat(self) -> None:
        freshness = self._freshness
        tables, sent_at = freshness.tables, freshness.clock()
        pulse = await self._link.pulse(self.coverage, self.cursor.snapshot)
        self.cursor.advance(pulse.snapshot, pulse.changes)
        if (pulse.tripwire, pulse.residue) != self._calm or any(t.verdict is UNCHECKED for t in tables):
            coverage = await self._survey(tables)
            # A tripwire vouches only for what it covered before the survey began.
            self._calm = (pulse.tripwire, pulse.residue) if coverage == self.coverage else None
            self.coverage = coverage
        freshness.renew(await self._ask_witnesses(sent_at))

    async def _survey(self, tables: Sequence[TableState]) -> Coverage:
        """Takes every table's fingerprint, and judges anew those whose catalog entries changed."""
        freshness = self._freshness
        rows = await self._link.fingerprints([table.name for table in tables])
        found = {tables[row.position - 1]: row for row in rows}
        digests = {table: found[table].digest if table in found else None for table in tables}
        if suspects := freshness.suspects(digests):
            # This sees a later catalog than the fingerprint did. If they differ, the next beat tells.
            families = await self._link.inspect([table.name for table in suspects])
            for table, family in zip(suspects, families, strict=True):
                freshness.judged(table, catalog.judge(table.name, family), digests[table])
                self._on_verdict(table)
        return Coverage.of(tables, found)

    async def _ask_witnesses(self, sent_at: float) -> float:
        """Returns the time up to which the catalog's changes have been seen."""
        witnesses = self._freshness.witnesses
        # A little early, so that a regular beat never finds them just short of due.
        if (
            not witnesses
            or sent_at - self._witnessed_at >= 0.9 * self._freshness.max_staleness / BEATS_PER_LEASE
        ):
            self._witnessed_at = sent_at
        else:
            witnesses = [witness for witness in witnesses if not witness.asked]
        if witnesses:
            answers = await self._link.ask([witness.sql for witness in witnesses])
            for witness, answer in zip(witnesses, answers, strict=True):
                self._freshness.witnessed(witness, answer)
        return self._witnessed_at
