"""The public face of the listener."""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Self

from db_triggers import fork
from db_triggers.dsn import Dsn, DsnSource
from db_triggers.errors import InputError, MisconfiguredError, UnavailableError
from db_triggers.freshness import waiting
from db_triggers.freshness.generations import Freshness, TableState
from db_triggers.freshness.rounds import Waiter
from db_triggers.listener.pacing import CLOSED
from db_triggers.listener.thread import ListenerThread
from db_triggers.threads import system_clock
from db_triggers.watches.watch import Watch


@dataclass(frozen=True, kw_only=True)
class TableStatus:
    """Whether hits over one table are being served and, if not, why."""

    serving: bool
    reason: str | None
    watch: Watch | None
    row_security: bool
    """If set, only functions with `vary=` are cached over this table."""


@dataclass(frozen=True, kw_only=True)
class ListenerStatus:
    """A snapshot. `serving` says that the listener is in order; each table must also have sound triggers."""

    serving: bool
    reason: str | None
    tables: Mapping[str, TableStatus]
    generation: int
    reconnects: int
    lease_age: float | None
    """Seconds since the last answered heartbeat was sent, 0 while idle, or `None` without a connection."""
    idle: bool
    """The process has made no calls of late, so the listener sends nothing. The next call wakes it."""
    paused: bool
    """Someone has run `pgfresh pause`."""


class Listener:
    """Hears a database's changes for every cache in this process.

    It runs on a daemon thread, starts on first use (again in a forked child) and reconnects by itself.
    While the process makes no calls, it is idle and sends nothing.

    Args:
        dsn: A direct URL to the primary, or a function that gives one for each new connection.
        max_staleness: Seconds after a commit by which no outdated result is served, whatever fails.
        probe_interval: Seconds between tests that notifications from other connections still arrive.
            A listener that has been idle for this long closes its connection.
    """

    def __init__(
        self, dsn: str | DsnSource, *, max_staleness: float = 1.0, probe_interval: float = 60.0
    ) -> None:
        for name, seconds in (("max_staleness", max_staleness), ("probe_interval", probe_interval)):
            if not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
                raise InputError(f"{name} must be a positive number of seconds, not {seconds!r}.")
        if not callable(dsn):
            Dsn.parse(dsn)
        url, freshness = dsn if callable(dsn) else lambda: dsn, Freshness(max_staleness=max_staleness)
        self.feed = ListenerThread(url, freshness, probe_interval, self._warning)
        """The side that caches use. It is not public."""

    def _warning(self, table: TableState) -> str | None:
        """What to log, if anything, when a table cannot be cached over. A framework may know better."""
        return table.verdict.problem

    def start(self, *, timeout: float = 10.0) -> None:
        """Waits until listening, or raises with the cause while the listener goes on trying."""
        waiting.run_blocking(self._start(timeout, waiting.THREAD))

    async def _start(self, timeout: float, waiter: Waiter) -> None:
        try:
            await self._await_connection(timeout, waiter)
        finally:
            if fork.is_unsafe_to_start_threads():  # each worker will start its own
                self.feed.rest()

    async def _await_connection(self, timeout: float, waiter: Waiter) -> None:
        loop, freshness, deadline = self.feed.open(), self.feed.freshness, system_clock() + timeout
        while loop is not None:  # or else caching is turned off
            attempted = loop.attempted
            if loop is not self.feed.reconnect_loop:
                raise UnavailableError(CLOSED)
            error = loop.error
            if loop.connections and error is None:
                await waiting.warm_up(self.feed, freshness.tables, waiter)
                while freshness.doubted and (signal := self.feed.request_round()):
                    if not await waiter.wait(signal, deadline - system_clock()):
                        break
                if loop.error is None:
                    return
                continue
            hopeless = isinstance(error, InputError | MisconfiguredError)
            if hopeless or not await waiter.wait(attempted, deadline - system_clock()):
                error = loop.error or UnavailableError(
                    f"The database did not answer the listener within {timeout:g} s. Check its URL."
                )
                raise type(error)(*error.args)

    def close(self) -> None:
        """Disconnects. Cached functions keep working, uncached, until `start` is called."""
        self.feed.close()

    def catch_up(self) -> None:
        """Returns once every commit acknowledged before this call has been applied.

        If the database does not answer within `max_staleness`, it outdates everything instead.
        """
        waiting.run_blocking(self._catch_up(waiting.THREAD))

    async def acatch_up(self) -> None:
        """`catch_up` without blocking the event loop."""
        await self._catch_up(waiting.ASYNCIO)

    async def _catch_up(self, waiter: Waiter) -> None:
        await waiting.warm_up(self.feed, (), waiter)
        await waiting.catch_up(self.feed, waiter)

    def status(self) -> ListenerStatus:
        freshness, loop = self.feed.freshness, self.feed.reconnect_loop
        tables = {}
        for table in freshness.tables:
            problem = freshness.problem(table)
            tables[str(table.name)] = TableStatus(
                serving=not problem,
                reason=problem,
                watch=table.verdict.watch,
                row_security=table.verdict.row_security,
            )
        problem, age = freshness.problem(), freshness.clock() - freshness.answered
        idle = freshness.idle
        return ListenerStatus(
            serving=not problem,
            reason=problem,
            tables=MappingProxyType(tables),
            generation=freshness.generation,
            reconnects=max(0, loop.connections - 1) if loop else 0,
            lease_age=0.0 if idle else age if math.isfinite(age) else None,
            idle=idle,
            paused=freshness.paused,
        )

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        try:
            await self._start(10.0, waiting.ASYNCIO)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)
