"""Lets one coroutine serve both sync and async callers: only the way that it waits differs."""

import asyncio
import concurrent.futures
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, Protocol, TypeVar

from db_triggers.state.freshness import Freshness, TableState
from db_triggers.state.rounds import Signal

T = TypeVar("T")

# Waits for a signal up to a timeout, and says whether it came.
Wait = Callable[[Signal, float], Awaitable[bool]]


async def suspend(signal: Signal, timeout: float) -> bool:
    """Waits on the caller's event loop."""
    mirror = asyncio.wrap_future(signal)
    try:
        await asyncio.wait([mirror], timeout=timeout)
    finally:
        mirror.cancel()
    return signal.done()


async def block(signal: Signal, timeout: float) -> bool:
    """Waits by blocking the thread, for `run_blocking`."""
    concurrent.futures.wait([signal], timeout)
    return signal.done()


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that never suspends, without an event loop."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    coroutine.close()
    raise RuntimeError("A synchronous call tried to await.")


class Source(Protocol):
    """What a cache needs from a listener."""

    freshness: Freshness

    def warm_up(self, tables: Iterable[TableState]) -> tuple[Signal, float] | None: ...

    def request_round(self) -> Signal | None: ...


async def warm_up(source: Source, tables: Iterable[TableState], wait: Wait) -> None:
    # Twice, for a table that was named while the first connection was being checked.
    for _ in range(2):
        pending = source.warm_up(tables)
        if pending is None or not await wait(*pending):
            return


async def catch_up(source: Source, wait: Wait) -> None:
    """Returns once no entry that an earlier commit outdated can be served."""
    signal = source.request_round()
    if signal is not None and not await wait(signal, source.freshness.max_staleness):
        source.freshness.flush()  # with no answer, assume that everything changed
