"""Runs the listener's task on a thread of its own, from first use until close, and again after a fork."""

import asyncio
import contextvars
import selectors
import threading
import weakref
from collections.abc import Iterable
from contextlib import closing, suppress

from db_triggers import fork
from db_triggers.dsn import DsnSource
from db_triggers.errors import InputError
from db_triggers.freshness.generations import UNCHECKED, Freshness, TableState
from db_triggers.freshness.rounds import Signal
from db_triggers.listener import chores
from db_triggers.listener.pacing import CLOSED
from db_triggers.listener.reconnecting import ReconnectLoop, TableWarning
from db_triggers.threads import EventLoop, OsThread, new_selector, system_clock

# How long calls wait for a listener that is starting or waking, so that they can use the cache.
WARM_UP = 2.0
TURNED_OFF = "Caching is turned off in this process, by pgfresh.set_enabled(False)."


_instances: weakref.WeakValueDictionary[int, "ListenerThread"] = weakref.WeakValueDictionary()


class _Thread:
    def __init__(self, reconnect_loop: ReconnectLoop, freshness: Freshness) -> None:
        self.reconnect_loop = reconnect_loop
        self.warm_until = system_clock() + WARM_UP
        self._freshness = freshness
        self._selector: selectors.BaseSelector | None = None
        self._task: asyncio.Task[None] | None = None
        self._thread = OsThread("pgfresh listener", self._run)

    def _run(self) -> None:
        self._selector = new_selector()
        with closing(EventLoop(self._selector)) as loop:
            self._chores = loop.create_task(chores.keep_doing(self._freshness))
            self._task = loop.create_task(self.reconnect_loop.run(), context=contextvars.Context())
            with suppress(asyncio.CancelledError):
                loop.run_until_complete(self._task)
            loop.cancel_tasks()

    def descriptors(self) -> list[int]:
        watched = self._selector.get_map() if self._selector else None
        return [key.fd for key in (watched or {}).values()]

    def stop(self) -> None:
        while True:  # again, as a driver may turn a cancellation into an error that is retried
            if task := self._task:
                with suppress(RuntimeError):  # the loop has just closed
                    task.get_loop().call_soon_threadsafe(task.cancel)
            if self._thread.join(0.25 if task else 0.001):
                return


class ListenerThread:
    """Starts and stops the thread, and is the `Feed` that caches see."""

    enabled = True
    """If false, no listener of this process runs."""

    def __init__(
        self, dsn: DsnSource, freshness: Freshness, probe_interval: float, warning: TableWarning
    ) -> None:
        self.freshness = freshness
        self._dsn = dsn
        self._probe_interval = probe_interval
        self._warning = warning
        self._thread: _Thread | None = None
        self._closed = False
        self._lock = threading.RLock()
        _instances[id(self)] = self
        if not self.enabled:
            freshness.disconnected(TURNED_OFF)
        fork.register(self._after_fork)

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        if self._thread is not None:
            fork.abandon(self._thread, self._thread.descriptors())
            self._thread = None

    @property
    def reconnect_loop(self) -> ReconnectLoop | None:
        fork.notice()
        thread = self._thread
        return thread.reconnect_loop if thread else None

    def _running(self, *, briefly: bool = False) -> _Thread | None:
        fork.notice()
        if self._thread is None and self.enabled and not self._closed:
            if fork.is_unsafe_to_start_threads() and not briefly:
                return None
            with self._lock:
                if self._thread is None and self.enabled and not self._closed:
                    reconnect_loop = ReconnectLoop(
                        self._dsn, self.freshness, self._probe_interval, self._warning
                    )
                    self._thread = _Thread(reconnect_loop, self.freshness)
        return self._thread

    def open(self) -> ReconnectLoop | None:
        fork.notice()
        with self._lock:
            self._closed = False
            self._running(briefly=True)
            return self.reconnect_loop

    def close(self) -> None:
        self._closed = True
        self.rest()

    def rest(self) -> None:
        """Disconnects until the next use."""
        fork.notice()
        with self._lock:
            if self._thread is not None:
                self._thread.stop()
                self._thread = None
            self.freshness.disconnected(CLOSED if self.enabled else TURNED_OFF)
        for _ in chores.steps(self.freshness):  # everything is outdated now, and no thread is left to free it
            pass

    def warm_up(self, tables: Iterable[TableState]) -> tuple[Signal, float] | None:
        thread = self._running()
        if thread is None:
            return None
        attempted = thread.reconnect_loop.attempted
        if thread.reconnect_loop.attempts == 0:
            return attempted, max(0.0, thread.warm_until - system_clock())
        freshness = self.freshness
        if not freshness.leased():
            patience = freshness.wake(min(WARM_UP, freshness.max_staleness))
        elif any(table.verdict is UNCHECKED and not table.in_doubt for table in tables):
            patience = freshness.max_staleness
        else:
            return None
        signal = self.request_round() if patience > 0 else None
        return (signal, patience) if signal else None

    def request_round(self) -> Signal | None:
        thread = self._running()
        if thread is None:
            return None
        self.freshness.activity.note()
        self.freshness.wake(min(WARM_UP, self.freshness.max_staleness))
        return thread.reconnect_loop.rounds.request()


def set_enabled(enabled: bool) -> None:
    """Turns all caching in this process off, or on again. It is meant for tests.

    While it is off, every query and cached call goes to the database, and no listener is connected.
    """
    if not isinstance(enabled, bool):
        raise InputError(f"set_enabled takes True or False, not {enabled!r}.")
    if enabled != ListenerThread.enabled:
        ListenerThread.enabled = enabled
        for reference in _instances.valuerefs():  # a snapshot, as other threads may add to it
            if listener := reference():
                listener.rest()
