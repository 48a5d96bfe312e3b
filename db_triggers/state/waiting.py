"""How callers wait for the listener. One coroutine serves them all, and only its waiter differs."""

import asyncio
import threading
from collections.abc import Coroutine, Iterable
from typing import Any, Protocol, TypeVar

from db_triggers.state.freshness import Freshness, TableState
from db_triggers.state.rounds import Signal
from db_triggers.threads import block_on

T = TypeVar("T")


class Waiter(Protocol):
    async def wait(self, signal: Signal, timeout: float) -> bool:
        """Whether the signal came in time."""

    def stalls(self, thread: int) -> bool:
        """Whether work on that thread stands still while this waits."""


class _Asyncio:
    """Suspends the task, and lets its event loop go on."""

    async def wait(self, signal: Signal, timeout: float) -> bool:
        mirror = asyncio.wrap_future(signal)
        try:
            await asyncio.wait([mirror], timeout=timeout)
        finally:
            mirror.cancel()
        return signal.done()

    def stalls(self, thread: int) -> bool:
        return False


class _Thread:
    """Blocks the thread and never suspends, so that `run_blocking` can run the coroutine."""

    async def wait(self, signal: Signal, timeout: float) -> bool:
        return block_on(signal, timeout)

    def stalls(self, thread: int) -> bool:
        return thread == threading.get_ident()


ASYNCIO: Waiter = _Asyncio()
THREAD: Waiter = _Thread()


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that never suspends, without an event loop."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    coroutine.close()
    raise RuntimeError("A synchronous call tried to await.")


class Feed(Protocol):
    """The side of a listener that caches use. Asking it for anything starts the listener."""

    freshness: Freshness

    def warm_up(self, tables: Iterable[TableState]) -> tuple[Signal, float] | None:
        """What to wait for, and how long, if `tables` are about to be checked for the first time."""

    def request_round(self) -> Signal | None:
        """The end of a heartbeat that is sent after this call, or `None` without a connection."""


async def warm_up(feed: Feed, tables: Iterable[TableState], waiter: Waiter) -> None:
    # Twice, for a table that was named while the first connection was being checked.
    for _ in range(2):
        pending = feed.warm_up(tables)
        if pending is None or not await waiter.wait(*pending):
            return


async def catch_up(feed: Feed, waiter: Waiter) -> None:
    """Returns once no entry that an earlier commit outdated can be served."""
    signal = feed.request_round()
    if signal is not None and not await waiter.wait(signal, feed.freshness.max_staleness):
        feed.freshness.flush()  # with no answer, assume that everything changed
