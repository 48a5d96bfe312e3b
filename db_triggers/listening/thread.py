"""Runs the listener's task on a thread of its own, from first use until close, and again after a fork."""

import asyncio
import contextvars
import selectors
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from db_triggers import fork
from db_triggers.listening.reconnecting import CLOSED, ReconnectLoop
from db_triggers.state.freshness import UNCHECKED, Freshness, TableState
from db_triggers.state.rounds import Signal

# How long the first calls wait for the listener, so that they can fill the cache.
WARM_UP = 2.0


class _Thread(threading.Thread):
    def __init__(self, reconnect_loop: ReconnectLoop) -> None:
        super().__init__(name="pgfresh listener", daemon=True)
        self.reconnect_loop = reconnect_loop
        self.warm_until = time.monotonic() + WARM_UP
        # An epoll or kqueue descriptor would be shared with a forked child.
        self.selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()
        self._loop = asyncio.SelectorEventLoop(self.selector)
        self._task = self._loop.create_task(reconnect_loop.run(), context=contextvars.Context())

    def run(self) -> None:
        try:
            with suppress(asyncio.CancelledError):
                self._loop.run_until_complete(self._task)
            # Cancelled helpers and aborted sockets finish closing on later turns of the loop.
            while rest := asyncio.all_tasks(self._loop):
                for task in rest:
                    task.cancel()
                self._loop.run_until_complete(asyncio.wait(rest))
            self._loop.run_until_complete(asyncio.sleep(0))
        finally:
            self._loop.close()

    def stop(self) -> None:
        while self.is_alive():  # again, as a driver may turn a cancellation into an error that is retried
            with suppress(RuntimeError):  # the loop has just closed
                self._loop.call_soon_threadsafe(self._task.cancel)
            self.join(0.25)


class ListenerThread:
    """Starts and stops the thread, and is the `Feed` that caches see."""

    def __init__(self, dsn: Callable[[], str], freshness: Freshness, probe_interval: float) -> None:
        self.freshness = freshness
        self._dsn = dsn
        self._probe_interval = probe_interval
        self._thread: _Thread | None = None
        self._closed = False
        self._lock = threading.RLock()
        fork.register(self._after_fork)

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        if self._thread is not None:
            keys = (self._thread.selector.get_map() or {}).values()
            fork.abandon(self._thread, [key.fd for key in keys])
            self._thread = None

    @property
    def reconnect_loop(self) -> ReconnectLoop | None:
        thread = self._thread
        return thread.reconnect_loop if thread else None

    def _running(self) -> _Thread | None:
        if self._thread is None and not self._closed:
            with self._lock:
                if self._thread is None and not self._closed:
                    thread = _Thread(ReconnectLoop(self._dsn, self.freshness, self._probe_interval))
                    thread.start()
                    self._thread = thread
        return self._thread

    def open(self) -> ReconnectLoop:
        with self._lock:
            self._closed = False
            thread = self._running()
            assert thread is not None
            return thread.reconnect_loop

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._thread is not None:
                self._thread.stop()
                self._thread = None
            self.freshness.disconnected(CLOSED)

    def warm_up(self, tables: Iterable[TableState]) -> tuple[Signal, float] | None:
        thread = self._running()
        if thread is None:
            return None
        attempted = thread.reconnect_loop.attempted
        if thread.reconnect_loop.attempts == 0:
            return attempted, max(0.0, thread.warm_until - time.monotonic())
        if self.freshness.leased() and any(table.verdict is UNCHECKED for table in tables):
            signal = self.request_round()
            return (signal, self.freshness.max_staleness) if signal else None
        return None

    def request_round(self) -> Signal | None:
        thread = self._running()
        return thread.reconnect_loop.rounds.request() if thread else None
