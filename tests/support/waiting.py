"""Wait on a condition instead of sleeping."""

import asyncio
import inspect
import time

_INTERVAL = 0.005


def wait_until(predicate, timeout=10):
    """Return the first truthy result of `predicate`, or fail."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise AssertionError(_failure(predicate, value, timeout))
        time.sleep(_INTERVAL)
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError("A coroutine is always truthy; use await_until.")
    return value


async def await_until(predicate, timeout=10):
    """Like `wait_until`, for a sync or async predicate, leaving the event loop free."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        value = predicate()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        if time.monotonic() > deadline:
            raise AssertionError(_failure(predicate, value, timeout))
        await asyncio.sleep(_INTERVAL)


def _failure(predicate, value, timeout):
    try:
        condition = inspect.getsource(predicate).strip()
    except (OSError, TypeError):
        condition = repr(predicate)
    return f"Still {value!r} after {timeout} s: {condition}"
