"""Paces one link: heartbeats and probes while the process makes calls, and silence while it does not."""

import asyncio
import logging
import random
from collections.abc import Awaitable
from contextlib import suppress

from db_triggers.dsn import Dsn, DsnSource
from db_triggers.errors import PgfreshError, UnavailableError, first_line
from db_triggers.freshness.generations import Freshness
from db_triggers.freshness.rounds import Rounds
from db_triggers.listener import log
from db_triggers.listener.express import Express
from db_triggers.listener.heartbeat import BEATS_PER_LEASE, Heartbeat
from db_triggers.listener.notify import DeliveryError
from db_triggers.listener.opening import require_same_server

logger = logging.getLogger("pgfresh")

MIN_HEARTBEAT_TIMEOUT = 3.0
# Writes that come close behind a bell ring none of their own, so the log is read once more after this long.
AFTER_BELL = 0.025
# The listener looks for calls this often, and falls idle when there has been none since the last look.
IDLE_SECONDS = 2.5
CLOSED = "The listener is closed."


class Pacer:
    """Lasts as long as one link."""

    def __init__(
        self, heartbeat: Heartbeat, freshness: Freshness, rounds: Rounds, alarm: asyncio.Event
    ) -> None:
        """`alarm` is set for whatever calls for a heartbeat, such as a request for a round."""
        self._heartbeat = heartbeat
        self._link = heartbeat.link
        self._freshness = freshness
        self._rounds = rounds
        self._alarm = alarm
        self._rung = False
        self._probing = False
        self._awake = asyncio.Event()
        self._awake.set()
        self._link.connection.add_termination_listener(lambda _: alarm.set())

    def ring(self) -> None:
        """The log has news."""
        if self._awake.is_set() and "log" in self._heartbeat.survey.coverage.ways:
            self._rung = True
            self._alarm.set()

    async def beat(self) -> None:
        with self._rounds.round():
            await self._or_disconnect(self._heartbeat.beat())

    async def run(self, dsn: DsnSource, probe_interval: float) -> None:
        """Returns once the listener is idle and has no more use for the link. Raises if the link fails."""
        express = Express(self._link, self._heartbeat, self._freshness, self._rounds)
        self._freshness.shortcut = express
        tending = asyncio.create_task(express.tend(dsn))
        probes = self._start(self._keep_probing(dsn, probe_interval))
        try:
            while True:
                await self._beat_while_used(probes)
                if not await self._stay_idle(probe_interval):
                    return
        finally:
            self._freshness.shortcut = None
            probes.cancel()
            tending.cancel()
            express.close()

    def _start(self, work: Awaitable[None]) -> asyncio.Future[None]:
        """Its end sets the alarm."""

        def ended(task: asyncio.Future[None]) -> None:
            if not task.cancelled():
                self._alarm.set()

        task = asyncio.ensure_future(work)
        task.add_done_callback(ended)
        return task

    async def _beat_while_used(self, probes: asyncio.Future[None]) -> None:
        freshness, survey = self._freshness, self._heartbeat.survey
        pause = interval = freshness.max_staleness / BEATS_PER_LEASE
        unused = self._start(self._until_unused())
        try:
            while True:
                timer = asyncio.get_running_loop().call_later(pause, self._alarm.set)
                while survey.backlog:  # at least one group, however many callers want heartbeats
                    await self._or_disconnect(survey.examine_next(self._link))
                    if self._alarm.is_set():
                        break
                await self._alarm.wait()
                timer.cancel()
                self._alarm.clear()
                pause, self._rung = min(interval, AFTER_BELL) if self._rung else interval, False
                if freshness.outage:  # a session has seen another server
                    raise UnavailableError(freshness.outage)
                if probes.done():
                    await probes  # raises, so that no heartbeat vouches for a lossy link
                if unused.done():
                    if not (self._rounds.wanted or survey.backlog or self._probing):
                        return
                    unused = self._start(self._until_unused())
                await self.beat()
        finally:
            unused.cancel()

    async def _until_unused(self) -> None:
        activity = self._freshness.activity
        while True:
            before = activity.count()
            await asyncio.sleep(IDLE_SECONDS)
            if activity.count() == before:
                return

    async def _stay_idle(self, limit: float) -> bool:
        """Sends nothing until a caller wants a round. False if the link ended, or `limit` seconds did."""
        link = self._link
        # With NOTIFY, what is not heard as it comes is lost. The log keeps its rows until they are read.
        deaf = "notify" not in self._heartbeat.survey.coverage.ways
        self._awake.clear()
        self._freshness.fall_idle()
        if deaf:
            await self._or_disconnect(link.listen(on=False))
        with suppress(TimeoutError):
            async with asyncio.timeout(limit):
                while not (self._rounds.wanted or link.connection.is_closed()):
                    await self._alarm.wait()
                    self._alarm.clear()
        if not self._rounds.wanted or link.connection.is_closed() or self._freshness.outage:
            return False
        if deaf:
            await self._or_disconnect(link.listen(on=True))
        self._awake.set()
        self._alarm.set()
        return True

    async def _or_disconnect(self, work: Awaitable[None]) -> None:
        try:
            async with asyncio.timeout(max(MIN_HEARTBEAT_TIMEOUT, self._freshness.max_staleness)):
                await work
        except BaseException as error:
            # Before any round ends: those waiting for it must find the lease gone.
            self._freshness.disconnected(str(explain(error)))
            raise

    async def _keep_probing(self, url: DsnSource, interval: float) -> None:
        while True:
            await asyncio.sleep(interval * random.uniform(0.75, 1.25))
            await self._awake.wait()
            self._probing = True
            try:
                dsn = Dsn.parse(await asyncio.to_thread(url))
                await require_same_server(self._link, dsn)
                await self._link.verify(dsn)
                if "log" in self._heartbeat.survey.coverage.ways:
                    await log.prune_if_neglected(dsn)
            except DeliveryError:
                raise
            except Exception as error:  # a server with no connection to spare says nothing about delivery
                logger.debug("The delivery probe could not be sent: %s", first_line(error))
            self._probing = False


def explain(error: BaseException) -> PgfreshError:
    if isinstance(error, PgfreshError):
        return error
    if isinstance(error, asyncio.CancelledError):
        return UnavailableError(CLOSED)
    cause = "the database stopped answering" if isinstance(error, TimeoutError) else first_line(error)
    return UnavailableError(f"The listener has no connection ({cause}). It keeps trying to reconnect.")
