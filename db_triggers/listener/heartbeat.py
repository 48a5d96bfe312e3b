"""One round trip that reads the log and renews the lease, after checking that the tables are as they were."""

from collections import deque
from collections.abc import Callable

from db_triggers.freshness import replicas
from db_triggers.freshness.cursor import LogCursor
from db_triggers.freshness.generations import Freshness, TableState
from db_triggers.listener.link import Link, Pulse
from db_triggers.listener.tripwire import Coverage
from db_triggers.watches import catalog

BEATS_PER_LEASE = 4
# Behind a pooler, each backend's tripwire has a value of its own.
MAX_BACKENDS = 256


class Heartbeat:
    def __init__(self, link: Link, freshness: Freshness, on_verdict: Callable[[TableState], None]) -> None:
        self.cursor = LogCursor(freshness)
        self.coverage = Coverage()
        self.calm: deque[str] = deque(maxlen=MAX_BACKENDS)
        """Values of the tripwire that were read before a survey, and so call for no other."""
        self._link = link
        self._freshness = freshness
        self._on_verdict = on_verdict
        self._residue: str | None = None
        self._surveyed: tuple[int, int] | None = None  # the roster of tables
        self._witnessed_at = float("-inf")

    @property
    def settled(self) -> bool:
        """Whether the coverage is that of today's tables, and no table or witness needs a look."""
        freshness = self._freshness
        return self._surveyed == freshness.roster and not (
            freshness.new_witnesses or freshness.exact_witnesses
        )

    async def beat(self) -> None:
        freshness = self._freshness
        sent_at = freshness.clock()
        pulse = await self._link.pulse(self.coverage, self.cursor.snapshot)
        self.cursor.advance(pulse.snapshot, pulse.changes)
        if pulse.tripwire not in self.calm or (pulse.residue, freshness.roster) != (
            self._residue,
            self._surveyed,
        ):
            await self._survey(pulse)
        await self._note_position()
        await self._ask_questions()
        freshness.renew(await self._ask_witnesses(sent_at))

    async def _survey(self, pulse: Pulse) -> None:
        """Takes every table's fingerprint, and judges anew those whose catalog entries changed."""
        freshness, link = self._freshness, self._link
        first, self._surveyed = self._surveyed is None, None
        roster, tables = freshness.roster, freshness.tables
        tripwire = await link.arm(self.coverage, pulse)
        if first:  # after `arm`, from which on a crash is noticed, and before any table is trusted
            self.cursor.doubt(await link.prepared_transactions())
        found = {tables[row.position - 1]: row for row in await link.fingerprints([t.name for t in tables])}
        digests = {table: found[table].digest if table in found else None for table in tables}
        if suspects := freshness.suspects(digests):
            # This sees a later catalog than the fingerprint did. If they differ, the next beat tells.
            families = await link.inspect([table.name for table in suspects])
            for table, family in zip(suspects, families, strict=True):
                freshness.judged(table, catalog.judge(table.name, family, pooled=link.pooled), digests[table])
                self._on_verdict(table)

        coverage = Coverage.of(tables, found)
        if coverage != self.coverage:
            self.calm.clear()  # a tripwire vouches only for what it covered
            self.coverage = coverage
        elif tripwire is not None and tripwire not in self.calm:
            self.calm.append(tripwire)
        self._residue, self._surveyed = pulse.residue, roster

    async def _note_position(self) -> None:
        """Notes how far a standby must have replayed to have every change that was heard so far."""
        generation, standbys = self._freshness.generation, self._freshness.replicas
        if standbys.awaits(generation):
            [position] = await self._link.ask([replicas.WRITTEN])
            standbys.written(generation, position)

    async def _ask_questions(self) -> None:
        waiting = self._freshness.questions
        questions = [waiting.pop() for _ in range(len(waiting))]  # other threads may be adding to it
        if queries := list({question.sql for question in questions}):
            answers = dict(zip(queries, await self._link.ask(queries), strict=True))
            for question in questions:
                question.value = answers[question.sql]

    async def _ask_witnesses(self, sent_at: float) -> float:
        """Returns the time up to which their answers, too, are known to stand."""
        freshness = self._freshness
        witnesses = freshness.witnesses
        # A little early, so that a regular beat never finds them just short of due.
        due = self._witnessed_at + 0.9 * freshness.max_staleness / BEATS_PER_LEASE
        if sent_at >= due or not witnesses:
            self._witnessed_at = sent_at
        else:
            witnesses = [each for each in witnesses if each.exact or each in freshness.new_witnesses]
        if witnesses:
            answers = await self._link.ask([witness.sql for witness in witnesses])
            for witness, answer in zip(witnesses, answers, strict=True):
                freshness.witnessed(witness, answer)
        return self._witnessed_at
