"""The listener's task: connect, start again when anything fails, and stay away while the process is idle."""

import asyncio
import logging
import random
from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

from db_triggers.dsn import Dsn, DsnSource
from db_triggers.errors import PgfreshError
from db_triggers.freshness.generations import Freshness, TableState
from db_triggers.freshness.rounds import Rounds, new_signal
from db_triggers.listener.heartbeat import Heartbeat
from db_triggers.listener.link import Link
from db_triggers.listener.opening import open_link
from db_triggers.listener.pacing import CLOSED, Pacer, explain

logger = logging.getLogger("pgfresh")

FIRST_BACKOFF = 0.05
MAX_BACKOFF = 4.0

# What to log, if anything, about a table that cannot be cached over.
TableWarning = Callable[[TableState], str | None]


class ReconnectLoop:
    """Keeps one link open and its heartbeat going, and tells callers how the attempts went."""

    def __init__(
        self, dsn: DsnSource, freshness: Freshness, probe_interval: float, warning: TableWarning
    ) -> None:
        self.rounds = Rounds()
        self.attempted = new_signal()  # the current attempt to connect has ended, either way
        self.attempts = 0
        self.connections = 0  # not counting those that merely end idleness
        self.error: PgfreshError | None = None
        self._dsn = dsn
        self._freshness = freshness
        self._probe_interval = probe_interval
        self._warning = warning
        self._backoff = FIRST_BACKOFF
        self._heartbeat: Heartbeat | None = None  # of the last link
        self._reported = WeakKeyDictionary[TableState, str | None]()

    async def run(self) -> None:
        alarm = asyncio.Event()
        try:
            while True:
                try:
                    await self._run_link(alarm)
                except Exception as error:  # whatever went wrong, stop the hits and try again
                    self._lost(error)
                    await asyncio.sleep(self._backoff * random.uniform(0.5, 1))
                    self._backoff = min(self._backoff * 2, MAX_BACKOFF)
                else:  # it has let go of the link while idle
                    while not self.rounds.wanted:
                        await alarm.wait()
                        alarm.clear()
        finally:
            self._freshness.disconnected(CLOSED)
            self.rounds.close()
            self._end_attempt()

    async def _run_link(self, alarm: asyncio.Event) -> None:
        pacer: Pacer | None = None

        def ring() -> None:
            if pacer is not None:
                pacer.ring()

        dsn = Dsn.parse(await asyncio.to_thread(self._dsn))  # which may fetch a token
        async with open_link(dsn, self._freshness.changed, ring) as link:
            self.rounds.open(partial(asyncio.get_running_loop().call_soon_threadsafe, alarm.set))
            heartbeat = self._heartbeat_for(link)
            pacer = Pacer(heartbeat, self._freshness, self.rounds, alarm)
            await pacer.beat()
            self._heartbeat = heartbeat
            self._listening()
            await pacer.run(self._dsn, self._probe_interval)

    def _heartbeat_for(self, link: Link) -> Heartbeat:
        """Carries on with what the last link knew, if that still applies."""
        # It gets one try, since an outdated verdict may be the very reason why heartbeats fail.
        heartbeat, self._heartbeat = self._heartbeat, None
        if heartbeat is None or heartbeat.link.identity != link.identity:
            self._freshness.connected(link.server)
            return Heartbeat(link, self._freshness, self._report)
        heartbeat.link = link
        self._freshness.reconnected()
        return heartbeat

    def _listening(self) -> None:
        if self.error is not None:
            logger.info("Listening again; cached results are being served.")
        if self.error is not None or not self.connections:
            self.connections += 1
        self.error = None
        self._backoff = FIRST_BACKOFF
        self._end_attempt()

    def _lost(self, cause: Exception) -> None:
        error = explain(cause)
        self._freshness.disconnected(str(error))
        self.rounds.close()
        level = logging.WARNING if self.error is None else logging.DEBUG
        logger.log(level, "Not serving cached results. %s", error)
        self.error = error
        self._end_attempt()

    def _end_attempt(self) -> None:
        self.attempts += 1
        ended, self.attempted = self.attempted, new_signal()
        ended.set_result(None)

    def _report(self, table: TableState) -> None:
        problem = table.verdict.problem
        if problem != self._reported.get(table):
            table.has_warning = False
            if problem is None:
                logger.info("Caching over %s again.", table.name)
            elif warning := self._warning(table):
                logger.warning("Not caching over %s: %s", table.name, warning)
                table.has_warning = True
        self._reported[table] = problem
