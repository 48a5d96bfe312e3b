"""Threads, locks and signals of the operating system, even where gevent has replaced those of `threading`.

Python keeps one running event loop for each real thread. On a greenlet, the listener's loop would look
current in every other greenlet, where Django then refuses to query; and a busy request would stall it.
And between two real threads, gevent's locks now and then lose a wake-up.
"""

import _thread
import asyncio
import concurrent.futures
import selectors
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, TypeVar, TypeVarTuple

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

# time.monotonic stands still while Linux is suspended, which would stretch a lease. And freezegun moves it,
# and swaps it in every module that names it, so that a timer which was set meanwhile would never go off.
system_clock: Callable[[], float] = (
    partial(time.clock_gettime, time.CLOCK_BOOTTIME)
    if hasattr(time, "CLOCK_BOOTTIME")
    else partial(time.monotonic)
)

# For whatever the listener's thread shares with callers. Nothing may wait while it holds one.
OsLock = _thread.RLock


class OsFuture(concurrent.futures.Future[None]):
    """A future that is guarded by such a lock."""

    def __init__(self) -> None:
        super().__init__()
        self._condition = threading.Condition(OsLock())


def block_on(signal: concurrent.futures.Future[None], timeout: float) -> bool:
    """Whether the signal came in time. Under gevent, the other greenlets run meanwhile."""
    if gevent := _patched_gevent():
        came, loop = import_module("gevent.event").Event(), gevent.get_hub().loop
        signal.add_done_callback(lambda _: loop.run_callback_threadsafe(came.set))
        came.wait(max(0, timeout))
    else:
        concurrent.futures.wait([signal], timeout)
    return signal.done()


class OsThread:
    """A daemon thread, which starts at once."""

    def __init__(self, name: str, target: Callable[[], None]) -> None:
        self._target = target
        self._ended = OsFuture()
        self._thread = None
        if gevent := _patched_gevent():
            gevent.get_hub()  # two threads that each make a first hub deadlock on its imports
            gevent.monkey.get_original("_thread", "start_new_thread")(self._run, ())
        else:
            self._thread = threading.Thread(target=self._run, name=name, daemon=True)
            self._thread.start()

    def _run(self) -> None:
        try:
            self._target()
        finally:
            del self._target  # and all that it refers to, which may include an earlier thread
            # Its sockets gave this thread a hub, which holds descriptors. That goes first, since the
            # interpreter crashes if it exits while a hub is being destroyed.
            if gevent := _patched_gevent():
                gevent.get_hub().destroy(destroy_loop=True)
            self._ended.set_result(None)

    def join(self, timeout: float) -> bool:
        """Whether it has ended."""
        ended = block_on(self._ended, timeout)
        if ended and self._thread is not None and not _patched_gevent():
            self._thread.join()
        return ended


def new_selector() -> selectors.BaseSelector:
    """Not epoll or kqueue, whose descriptor a forked child would share.

    Make it, and its loop, on the thread that runs them: gevent ties them to the one that makes them.
    """
    return getattr(selectors, "PollSelector", selectors.SelectSelector)()


class EventLoop(asyncio.SelectorEventLoop):
    """Gives each blocking call, such as a DNS look-up, a real thread. Under gevent, an executor has none."""

    def time(self) -> float:
        return system_clock()

    def run_in_executor(self, executor: Any, func: Callable[[*Ts], T], *args: *Ts) -> asyncio.Future[T]:
        outcome: asyncio.Future[T] = self.create_future()

        def report(settle: Callable[[Any], None], value: object) -> None:
            with suppress(RuntimeError):  # the loop has closed
                self.call_soon_threadsafe(lambda: None if outcome.done() else settle(value))

        def run() -> None:
            try:
                report(outcome.set_result, func(*args))
            except Exception as error:
                report(outcome.set_exception, error)

        OsThread("pgfresh helper", run)
        return outcome

    def cancel_tasks(self) -> None:
        """Cancelled helpers and aborted sockets finish closing on later turns of the loop."""
        while rest := asyncio.all_tasks(self):
            for task in rest:
                task.cancel()
            self.run_until_complete(asyncio.wait(rest))
        self.run_until_complete(asyncio.sleep(0))


def _patched_gevent() -> Any:
    """The module, once it has patched `threading`."""
    monkey = sys.modules.get("gevent.monkey")
    return sys.modules["gevent"] if monkey and monkey.is_module_patched("threading") else None
