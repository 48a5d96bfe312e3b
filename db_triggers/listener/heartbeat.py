"""One round trip that reads the log and renews the lease, after checking that the tables are as they were."""

import logging
from collections.abc import Callable

from db_triggers.freshness import replicas
from db_triggers.freshness.cursor import LogCursor
from db_triggers.freshness.generations import PAUSED, Freshness, TableState
from db_triggers.listener.link import Link
from db_triggers.listener.survey import Survey

logger = logging.getLogger("pgfresh")

BEATS_PER_LEASE = 4


class Heartbeat:
    def __init__(self, link: Link, freshness: Freshness, on_verdict: Callable[[TableState], None]) -> None:
        self.link = link
        """A later link with the same `identity` may take its place, and carry on from where it ended."""
        self.cursor = LogCursor(freshness)
        self.survey = Survey(freshness, on_verdict)
        self._freshness = freshness
        self._witnessed_at = float("-inf")

    @property
    def settled(self) -> bool:
        """Whether the coverage is that of today's tables, and no table or witness needs a look."""
        freshness = self._freshness
        return self.survey.settled and not (freshness.new_witnesses or freshness.exact_witnesses)

    async def beat(self) -> None:
        freshness, link = self._freshness, self.link
        sent_at, first = freshness.clock(), self.cursor.snapshot is None
        pulse = await link.pulse(self.survey.coverage, self.cursor.snapshot)
        self.cursor.advance(pulse.snapshot, pulse.changes)
        if first:
            self.cursor.doubt(await link.prepared_transactions())
        await self.survey.follow(link, pulse)
        self._note_pause(pulse.may_be_paused and await link.is_paused(self.survey.coverage))
        await self._note_position()
        await self._ask_questions()
        freshness.renew(await self._ask_witnesses(sent_at))

    def _note_pause(self, paused: bool) -> None:
        if paused != self._freshness.paused:
            self._freshness.set_paused(paused)
            if paused:
                logger.warning("Not serving cached results. %s", PAUSED)
            else:
                logger.info("The pause has ended; cached results are being served.")

    async def _note_position(self) -> None:
        """Notes how far a standby must have replayed to have every change that was heard so far."""
        generation, standbys = self._freshness.generation, self._freshness.replicas
        if standbys.awaits(generation):
            [position] = await self.link.ask([replicas.WRITTEN])
            standbys.written(generation, position)

    async def _ask_questions(self) -> None:
        waiting = self._freshness.questions
        questions = [waiting.pop() for _ in range(len(waiting))]  # other threads may be adding to it
        if queries := list({question.sql for question in questions}):
            answers = dict(zip(queries, await self.link.ask(queries), strict=True))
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
            answers = await self.link.ask([witness.sql for witness in witnesses])
            for witness, answer in zip(witnesses, answers, strict=True):
                freshness.witnessed(witness, answer)
        return self._witnessed_at
