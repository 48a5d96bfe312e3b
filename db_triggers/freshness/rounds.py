"""Lets any thread ask for a heartbeat, and share it with the others who asked in time."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Protocol

from db_triggers.threads import OsFuture, OsLock

Signal = Future[None]


def new_signal() -> Signal:
    """A future for many waiters: one that gives up cannot cancel it for the rest."""
    signal: Signal = OsFuture()
    signal.set_running_or_notify_cancel()
    return signal


class Waiter(Protocol):
    async def wait(self, signal: Signal, timeout: float) -> bool:
        """Whether the signal came in time."""

    async def ready(self, socket: int, timeout: float, *, write: bool) -> bool:
        """Whether the socket became readable in time, or with `write`, writable."""

    def stalls(self, thread: int) -> bool:
        """Whether work on that thread stands still while this waits."""


class Shortcut(Protocol):
    async def catch_up(self, waiter: Waiter) -> bool:
        """Tries to catch up without the listener's thread, and says whether it has."""


class Rounds:
    def __init__(self) -> None:
        self._lock = OsLock()
        self._wake: Callable[[], object] | None = None
        self._next: Signal | None = None

    @property
    def wanted(self) -> bool:
        """Whether anyone is waiting for a round that has not begun."""
        with self._lock:
            return self._next is not None

    def request(self) -> Signal | None:
        """A signal for the end of a round trip that is sent after this call, or of the connection.

        `None` without a connection: nothing is served then, and the next LISTEN outdates everything.
        """
        with self._lock:
            if self._wake is None:
                return None
            if self._next is None:
                self._next = new_signal()
                self._wake()
            return self._next

    def open(self, wake: Callable[[], object]) -> None:
        with self._lock:
            self._wake = wake

    def close(self) -> None:
        with self._lock:
            self._wake = None
        with self.round():
            pass

    @contextmanager
    def round(self) -> Iterator[None]:
        """Wraps a round trip. Those who ask from now on wait for the next one."""
        with self._lock:
            waiting, self._next = self._next, None
        try:
            yield
        finally:
            if waiting is not None:
                waiting.set_result(None)
