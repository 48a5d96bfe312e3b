"""Catch-ups on the caller's own thread, for a listener whose tables all report through the log.

Most of a catch-up's time goes on the hops to the listener's thread and back. The log can be read over any
connection, so callers take turns on a second one. Whoever finds it busy, or gets any answer but the usual
one, shares a round of the listener's instead. Nobody ever waits for another caller.
"""

import asyncio
import logging
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg import pq

from db_triggers import fork
from db_triggers.connect import open_psycopg
from db_triggers.dsn import Dsn, DsnSource
from db_triggers.errors import PgfreshError, UnavailableError, first_line
from db_triggers.freshness.generations import SERVER_COLUMNS, Freshness, Server
from db_triggers.freshness.rounds import Rounds, Waiter
from db_triggers.listener import log, pooled
from db_triggers.listener.heartbeat import BEATS_PER_LEASE, Heartbeat
from db_triggers.listener.link import Link
from db_triggers.listener.opening import SET_UP_SESSION
from db_triggers.listener.tripwire import Coverage
from db_triggers.watches import pausing

logger = logging.getLogger("pgfresh")

# A process gets the second connection only after this many catch-ups, and loses it when they stop.
DEMAND = 3
IDLE_SECONDS = 60.0
RETRY_SECONDS = 5.0
_SUCCESS = (pq.ExecStatus.TUPLES_OK, pq.ExecStatus.COMMAND_OK)


@dataclass(eq=False)
class _Line:
    """The second connection, which is used through libpq so that every wait is ours."""

    connection: psycopg.Connection[Any]
    coverage: Coverage | None = None  # that of its prepared statement
    calm: str | None = None  # a value of that statement's tripwire, read before a round of the listener's
    unanswered: bool = False  # a caller was cancelled while it waited

    async def finish(self, waiter: Waiter, timeout: float) -> list[str | None]:
        """Waits for what was just sent, and returns its row if it has one."""
        pgconn, answer = self.connection.pgconn, None
        self.unanswered = True
        while True:
            unsent = pgconn.flush()
            while not unsent and not pgconn.is_busy():
                if (result := pgconn.get_result()) is None:
                    self.unanswered = False
                    return _row(answer)
                answer = result
            if not await waiter.ready(pgconn.socket, timeout, write=bool(unsent)):
                raise UnavailableError("The database did not answer in time.")
            pgconn.consume_input()


def _row(result: pq.abc.PGresult | None) -> list[str | None]:
    if result is None:
        return []
    if result.status not in _SUCCESS:
        raise UnavailableError(result.get_error_message())
    values = [result.get_value(0, column) for column in range(result.nfields if result.ntuples else 0)]
    return [None if value is None else value.decode() for value in values]


class Express:
    """Lasts as long as one link. The listener's thread runs `tend`, and any thread calls `catch_up`."""

    def __init__(self, link: Link, heartbeat: Heartbeat, freshness: Freshness, rounds: Rounds) -> None:
        self._link = link
        self._heartbeat = heartbeat
        self._freshness = freshness
        self._rounds = rounds
        self._timeout = freshness.max_staleness / BEATS_PER_LEASE
        self._line: _Line | None = None
        self._free: list[_Line] = []  # popping it is atomic, and needs no lock that gevent could replace
        self._calls = 0
        self._closed = False
        self._wanted = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        fork.register(self._after_fork)

    def _after_fork(self) -> None:
        line, self._line, self._free, self._closed = self._line, None, [], True
        if line is not None:
            with suppress(psycopg.Error):
                fork.abandon(line, [line.connection.pgconn.socket])

    async def catch_up(self, waiter: Waiter) -> bool:
        """Whether it has caught up. If not, the caller must ask the listener."""
        survey = self._heartbeat.survey
        # In this order, as a survey replaces the coverage before it is settled again.
        if not self._heartbeat.settled or (coverage := survey.coverage).ways != {"log"}:
            return False
        self._calls += 1
        try:
            line = self._free.pop()
        except IndexError:
            if self._line is None and self._calls == DEMAND:
                with suppress(RuntimeError):  # the listener has just been closed
                    self._loop.call_soon_threadsafe(self._wanted.set)
            return False
        try:
            tripwire, is_paused = await self._read(line, coverage, waiter)
        except (psycopg.Error, PgfreshError) as error:
            logger.debug("A catch-up fell back on the listener: %s", first_line(error))
            if self._line is line:
                self._line = None
            return False
        finally:
            self._give_back(line)

        if is_paused:
            return False
        if self._link.pooled:
            return tripwire in survey.calm and survey.coverage is coverage
        if tripwire == line.calm:
            return True
        # Whatever tripped it was committed before this round is sent, and so trips the listener's too.
        signal = self._rounds.request()
        if signal is None or not await waiter.wait(signal, self._timeout):
            return False
        if line.coverage is coverage:
            line.calm = tripwire
        return True

    async def _read(self, line: _Line, coverage: Coverage, waiter: Waiter) -> tuple[str | None, bool]:
        """Applies the log's news. Returns the tripwire, and whether the cache has been paused."""
        pgconn, cursor = line.connection.pgconn, self._heartbeat.cursor
        if line.unanswered:
            await line.finish(waiter, self._timeout)
        since = [str(cursor.snapshot).encode()]
        if self._link.pooled:
            pgconn.send_query_params(f"{pooled.read_sql(coverage)}, {pausing.MARK_IN_LOG}".encode(), since)
        else:
            if line.coverage is not coverage:
                line.coverage = line.calm = None
                columns = f"{log.SNAPSHOT}, {log.changes(coverage.log_version)}, {pausing.MARK_IN_LOG}"
                pgconn.send_prepare(b"", coverage.select(columns).encode())
                await line.finish(waiter, self._timeout)
                line.coverage = coverage
            pgconn.send_query_prepared(b"", since)
        tripwire, snapshot, changes, *server, mark = await line.finish(waiter, self._timeout)
        if server and tuple(server) != self._link.server:
            raise UnavailableError("Another server answered.")
        cursor.advance(str(snapshot), changes)
        return tripwire, mark is not None

    def _give_back(self, line: _Line) -> None:
        self._free.append(line)
        if self._line is not line:
            self._close_if_free(line)

    def _close_if_free(self, line: _Line) -> None:
        with suppress(ValueError):
            self._free.remove(line)
            line.connection.close()

    def _disconnect(self) -> None:
        """A caller who holds the connection closes it on giving it back."""
        line, self._line = self._line, None
        if line is not None:
            self._close_if_free(line)

    def close(self) -> None:
        self._closed = True
        self._disconnect()

    async def tend(self, dsn: DsnSource) -> None:
        """Opens the connection on demand, and closes it when idle."""
        if sys.platform == "win32":  # its default event loop cannot wait for a socket that is not its own
            return
        if self._link.needs_transaction:
            return
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            try:
                await asyncio.to_thread(self._connect, dsn)
            except Exception as error:  # a server with no connection to spare only makes catch-ups slower
                logger.debug("No connection for catch-ups: %s", first_line(error))
            calls, used_at = self._calls, self._freshness.clock()
            while True:
                await asyncio.sleep(RETRY_SECONDS)
                if self._calls != calls:
                    calls, used_at = self._calls, self._freshness.clock()
                if self._line is None or self._freshness.clock() - used_at > IDLE_SECONDS:
                    break
            self._disconnect()
            self._calls = 0

    def _connect(self, dsn: DsnSource) -> None:
        connection = open_psycopg(Dsn.parse(dsn()))
        try:
            [server] = connection.execute(f"SELECT {SERVER_COLUMNS}")
            if Server(*server) != self._link.server:
                raise UnavailableError("Another server answered.")
            if not self._link.pooled:
                connection.execute(SET_UP_SESSION.encode())
        except BaseException:
            connection.close()
            raise
        self._line = line = _Line(connection)
        self._give_back(line)
        if self._closed:
            self._disconnect()
