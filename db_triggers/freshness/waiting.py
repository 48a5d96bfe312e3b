"""How callers wait for the listener. One coroutine serves them all, and only its waiter differs."""

import asyncio
import select
import threading
from collections.abc import Collection, Coroutine, Iterable
from typing import Any, Protocol, TypeVar

from db_triggers import fork
from db_triggers.freshness.generations import Freshness, TableState, Witness, tick
from db_triggers.freshness.rounds import Signal, Waiter
from db_triggers.threads import block_on

T = TypeVar("T")


class _Asyncio:
    """Suspends the task, and lets its event loop go on."""

    async def wait(self, signal: Signal, timeout: float) -> bool:
        mirror = asyncio.wrap_future(signal)
        try:
            await asyncio.wait([mirror], timeout=timeout)
        finally:
            mirror.cancel()
        return signal.done()

    async def ready(self, socket: int, timeout: float, *, write: bool) -> bool:
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[bool] = loop.create_future()

        def settle(ready: bool) -> None:
            if not outcome.done():
                outcome.set_result(ready)

        (loop.add_writer if write else loop.add_reader)(socket, settle, True)
        timer = loop.call_later(timeout, settle, False)
        try:
            return await outcome
        finally:
            timer.cancel()
            (loop.remove_writer if write else loop.remove_reader)(socket)

    def stalls(self, thread: int) -> bool:
        return False


class _Thread:
    """Blocks the thread and never suspends, so that `run_blocking` can run the coroutine."""

    async def wait(self, signal: Signal, timeout: float) -> bool:
        return block_on(signal, timeout)

    async def ready(self, socket: int, timeout: float, *, write: bool) -> bool:
        poll = select.poll()  # gevent replaces this with one that lets other greenlets run
        poll.register(socket, select.POLLOUT if write else select.POLLIN)
        return bool(poll.poll(timeout * 1000))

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
        """What to wait for, and how long, if the listener is starting or idle, or `tables` are new to it."""

    def request_round(self) -> Signal | None:
        """The end of a heartbeat that is sent after this call, or `None` without a connection."""


async def warm_up(feed: Feed, tables: Iterable[TableState], waiter: Waiter) -> None:
    # Twice, for a table that was named while the first connection was being checked.
    for _ in range(2):
        pending = feed.warm_up(tables)
        if pending is None or not await waiter.wait(*pending):
            return


async def catch_up(feed: Feed, waiter: Waiter) -> None:
    """Returns once no entry that an earlier commit outdated can be served, to any caller in the process."""
    fork.notice()
    freshness = feed.freshness
    moment, began, shortcut = tick(), freshness.clock(), freshness.shortcut
    # Only a round of the listener's renews a lease that has run out.
    if shortcut is None or began >= freshness.lease or not await shortcut.catch_up(waiter):
        signal = feed.request_round()
        patience = max(0.0, began + freshness.max_staleness - freshness.clock())
        if signal is not None and not await waiter.wait(signal, patience):
            freshness.flush()  # with no answer, assume that everything changed
    freshness.caught_up_to(moment)
    freshness.distance.note(began, freshness.clock())


async def ask(feed: Feed, sql: str, waiter: Waiter) -> str | None:
    """Has the listener run a SELECT of one value. `None` if that fails or takes too long."""
    await warm_up(feed, (), waiter)
    # While tables await their turn, each round would hold the caller up for a group or two of them.
    if not feed.freshness.leased() or feed.freshness.doubted:
        return None
    feed.freshness.questions.append(question := Witness(sql))
    if signal := feed.request_round():
        await waiter.wait(signal, feed.freshness.max_staleness)
    return question.value


async def for_change(feed: Feed, tables: Collection[TableState], generation: int, timeout: float) -> bool:
    """On asyncio, waits until one of the tables has changed after `generation`. False if none did in time."""
    with feed.freshness.awaiting(tables, generation) as signal:
        feed.request_round()  # the listener may be idle, or about to be
        return await ASYNCIO.wait(signal, timeout)
