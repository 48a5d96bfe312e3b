"""Runs coroutines for blocking callers, on one event loop that has a thread of its own.

The caller's own code, such as a semantic cache's `load`, is sent back to the caller's thread. Only there
does it find its database connection and its transaction, and only there may it block.
"""

import asyncio
import contextvars
import selectors
import weakref
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, InvalidStateError
from contextlib import closing, suppress
from functools import partial
from typing import Any, TypeVar

from db_triggers import fork
from db_triggers.errors import PgfreshError
from db_triggers.threads import EventLoop, OsFuture, OsLock, OsThread, block_on, new_selector

T = TypeVar("T")

# A wait needs some bound. It is begun again for as long as the work goes on.
_WAIT = 3600.0
_CLOSED = "This SyncKnowledgeBase has been closed. Keep one open for the life of the process."


class _Call:
    """One blocked caller, and the work that it has been sent."""

    def __init__(self, start: Callable[[], Coroutine[Any, Any, Any]]) -> None:
        self.start = start
        self.context = contextvars.copy_context()
        self.context.run(_current_call.set, self)
        self.task: asyncio.Task[Any] | None = None
        self._errands: deque[Callable[[], object]] = deque()
        self._ended = False
        self._news = OsFuture()

    def send(self, errand: Callable[[], object]) -> None:
        self._errands.append(errand)
        self._wake()

    def end(self) -> None:
        self._ended = True
        self._wake()

    def _wake(self) -> None:
        with suppress(InvalidStateError):  # it is awake already
            self._news.set_result(None)

    def serve(self) -> None:
        """On the caller's thread: runs errands until the call has ended."""
        while True:
            self._news = OsFuture()  # before looking, so that nothing comes unnoticed
            ended = self._ended
            while self._errands:
                self._errands.popleft()()
            if ended:
                return
            block_on(self._news, _WAIT)

    def result(self) -> Any:
        assert self.task is not None
        if self.task.cancelled():
            raise PgfreshError(_CLOSED)
        return self.task.result()

    def cancel(self) -> None:
        if self.task is not None:
            self.task.cancel()


_current_call: contextvars.ContextVar[_Call] = contextvars.ContextVar("pgfresh_blocking_call")


def telling_caller(callback: Callable[..., object]) -> Callable[..., None]:
    """Has the blocked caller run each call of `callback`, unawaited. An error there cancels the work."""
    call = _current_call.get()
    return lambda *arguments: call.send(partial(callback, *arguments))


async def ask_caller(function: Callable[[], T]) -> T:
    """Has the blocked caller run a function in this task's context, which says what load it is part of."""
    outcome: Future[T] = Future()
    context, done, loop = contextvars.copy_context(), asyncio.Event(), asyncio.get_running_loop()

    def errand() -> None:
        try:
            outcome.set_result(context.run(function))
        except Exception as error:
            outcome.set_exception(error)
        with suppress(RuntimeError):  # the loop has closed meanwhile
            loop.call_soon_threadsafe(done.set)

    _current_call.get().send(errand)
    await done.wait()
    return outcome.result()


class _LoopThread:
    def __init__(self) -> None:
        self._selector: selectors.BaseSelector | None = None
        self._loop: EventLoop | None = None
        self._posted: deque[Callable[[], object]] = deque()
        self._calls: set[_Call] = set()
        self._stopping = asyncio.Event()
        self.thread = OsThread("pgfresh knowledge base", self._run)

    def post(self, callback: Callable[[], object]) -> None:
        """From any thread, even before the loop exists."""
        self._posted.append(callback)
        if self._loop is not None:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._run_posted)

    def _run_posted(self) -> None:
        while self._posted:
            self._posted.popleft()()

    def begin(self, call: _Call) -> None:
        async def work() -> Any:
            return await call.start()

        def end(task: asyncio.Task[Any]) -> None:
            self._calls.discard(call)
            if not task.cancelled():
                task.exception()  # retrieved, or the loop would log it if the caller has left
            call.end()

        self._calls.add(call)
        call.task = asyncio.get_running_loop().create_task(work(), context=call.context)
        call.task.add_done_callback(end)

    def cancel_calls(self) -> None:
        for call in self._calls:
            call.cancel()

    def stop(self) -> None:
        self.post(self._stopping.set)

    def descriptors(self) -> list[int]:
        watched = self._selector.get_map() if self._selector else None
        return [key.fd for key in (watched or {}).values()]

    def _run(self) -> None:
        self._selector = new_selector()
        with closing(EventLoop(self._selector)) as self._loop:
            self._loop.call_soon(self._run_posted)
            self._loop.run_until_complete(self._stopping.wait())
            self._loop.cancel_tasks()
            self._loop.run_until_complete(self._loop.shutdown_asyncgens())  # which closes the pool
            self._loop.cancel_tasks()


class Bridge:
    """The thread starts on first use, and again in a forked child."""

    def __init__(self) -> None:
        self._running: _LoopThread | None = None
        self._closed = False
        self._lock = OsLock()
        fork.register(self._after_fork)

    def _after_fork(self) -> None:
        self._lock = OsLock()
        if self._running is not None:
            self._stop_if_dropped.detach()
            fork.abandon(self._running, self._running.descriptors())
            self._running = None

    def run(self, start: Callable[[], Coroutine[Any, Any, T]]) -> T:
        fork.notice()
        call = _Call(start)
        with self._lock:  # so that no call is posted after the stop
            running = self._loop_thread()
            running.post(partial(running.begin, call))
        try:
            call.serve()
        except BaseException:  # such as Ctrl-C, or a server's timeout
            running.post(call.cancel)
            raise
        result: T = call.result()
        return result

    def _loop_thread(self) -> _LoopThread:
        if self._closed:
            raise PgfreshError(_CLOSED)
        if self._running is None:
            self._running = _LoopThread()
            self._stop_if_dropped: weakref.finalize[[], Bridge] = weakref.finalize(self, self._running.stop)
            self._stop_if_dropped.atexit = False
        return self._running

    def close(self, last: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Cancels the calls that are under way, runs a last one, and waits for the thread to end."""
        fork.notice()
        with self._lock:
            if self._closed:
                return
            running, self._closed = self._loop_thread(), True
        call = _Call(last)
        try:
            running.post(running.cancel_calls)
            running.post(partial(running.begin, call))
            call.serve()
        finally:
            running.stop()
        running.thread.join(_WAIT)
        call.result()
