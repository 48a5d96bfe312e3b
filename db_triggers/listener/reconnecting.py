"""The listener's task: connect, beat, check the triggers, and start again when anything fails."""

import asyncio
import logging
import random
from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

from db_triggers.dsn import Dsn
from db_triggers.errors import PgfreshError, UnavailableError, first_line
from db_triggers.freshness.generations import Freshness, TableState
from db_triggers.freshness.rounds import Rounds, new_signal
from db_triggers.listener import log
from db_triggers.listener.express import Express
from db_triggers.listener.heartbeat import BEATS_PER_LEASE, Heartbeat
from db_triggers.listener.link import Link
from db_triggers.listener.notify import DeliveryError
from db_triggers.listener.opening import open_link, require_same_server

logger = logging.getLogger("pgfresh")

FIRST_BACKOFF = 0.05
MAX_BACKOFF = 4.0
MIN_HEARTBEAT_TIMEOUT = 3.0
# Writes that come close behind a bell ring none of their own, so the log is read once more after this long.
AFTER_BELL = 0.025
CLOSED = "The listener is closed."

# What to log, if anything, about a table that cannot be cached over.
TableWarning = Callable[[TableState], str | None]


class ReconnectLoop:
    """Keeps one link open and its heartbeat going, and tells callers how the attempts went."""

    def __init__(
        self, dsn: Callable[[], str], freshness: Freshness, probe_interval: float, warning: TableWarning
    ) -> None:
        self.rounds = Rounds()
        self.attempted = new_signal()  # the current attempt to connect has ended, either way
        self.attempts = 0
        self.connections = 0
        self.error: PgfreshError | None = None
        self._dsn = dsn
        self._freshness = freshness
        self._probe_interval = probe_interval
        self._warning = warning
        self._backoff = FIRST_BACKOFF
        self._reported = WeakKeyDictionary[TableState, str | None]()

    async def run(self) -> None:
        try:
            while True:
                try:
                    await self._run_link()
                except Exception as error:  # whatever went wrong, stop the hits and try again
                    self._lost(error)
                await asyncio.sleep(self._backoff * random.uniform(0.5, 1))
                self._backoff = min(self._backoff * 2, MAX_BACKOFF)
        finally:
            self._freshness.disconnected(CLOSED)
            self.rounds.close()
            self._end_attempt()

    async def _run_link(self) -> None:
        freshness, wake = self._freshness, asyncio.Event()
        rung = False
        heartbeat: Heartbeat | None = None

        def ring() -> None:
            nonlocal rung
            if heartbeat is not None and "log" in heartbeat.coverage.ways:
                rung = True
                wake.set()

        async with open_link(Dsn.parse(self._dsn()), freshness.changed, ring) as link:
            link.connection.add_termination_listener(lambda _: wake.set())
            heartbeat = Heartbeat(link, freshness, self._report)
            self.rounds.open(partial(asyncio.get_running_loop().call_soon_threadsafe, wake.set))
            freshness.connected(link.server)
            await self._beat(heartbeat)
            freshness.shortcut = express = Express(link, heartbeat, freshness, self.rounds)
            self._listening()

            tending = asyncio.create_task(express.tend(self._dsn))
            probes = asyncio.create_task(self._keep_probing(link, heartbeat))
            probes.add_done_callback(lambda _: wake.set())
            pause = interval = freshness.max_staleness / BEATS_PER_LEASE
            try:
                while True:
                    timer = asyncio.get_running_loop().call_later(pause, wake.set)
                    await wake.wait()
                    timer.cancel()
                    wake.clear()
                    pause, rung = min(interval, AFTER_BELL) if rung else interval, False
                    if freshness.outage:  # a session has seen another server
                        raise UnavailableError(freshness.outage)
                    if probes.done():
                        await probes  # raises, so that no heartbeat vouches for a lossy link
                    await self._beat(heartbeat)
            finally:
                probes.cancel()
                tending.cancel()
                express.close()

    async def _beat(self, heartbeat: Heartbeat) -> None:
        with self.rounds.round():
            try:
                async with asyncio.timeout(max(MIN_HEARTBEAT_TIMEOUT, self._freshness.max_staleness)):
                    await heartbeat.beat()
            except BaseException as error:
                # Before the round ends: those waiting for it must find the lease gone.
                self._freshness.disconnected(str(_explain(error)))
                raise

    async def _keep_probing(self, link: Link, heartbeat: Heartbeat) -> None:
        while True:
            await asyncio.sleep(self._probe_interval * random.uniform(0.75, 1.25))
            try:
                dsn = Dsn.parse(await asyncio.to_thread(self._dsn))
                await require_same_server(link, dsn)
                await link.verify(dsn)
                if "log" in heartbeat.coverage.ways:
                    await log.prune_if_neglected(dsn)
            except DeliveryError:
                raise
            except Exception as error:  # a server with no connection to spare says nothing about delivery
                logger.debug("The delivery probe could not be sent: %s", first_line(error))

    def _listening(self) -> None:
        if self.error is not None:
            logger.info("Listening again; cached results are being served.")
        self.error = None
        self.connections += 1
        self._backoff = FIRST_BACKOFF
        self._end_attempt()

    def _lost(self, cause: Exception) -> None:
        error = _explain(cause)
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
            if problem is None:
                logger.info("Caching over %s again.", table.name)
            elif warning := self._warning(table):
                logger.warning("Not caching over %s: %s", table.name, warning)
        self._reported[table] = problem


def _explain(error: BaseException) -> PgfreshError:
    if isinstance(error, PgfreshError):
        return error
    if isinstance(error, asyncio.CancelledError):
        return UnavailableError(CLOSED)
    cause = "the database stopped answering" if isinstance(error, TimeoutError) else first_line(error)
    return UnavailableError(f"The listener has no connection ({cause}). It keeps trying to reconnect.")
