"""Housekeeping that caches leave to the listener's thread, since they may not be called again for hours."""

import asyncio
import time
import weakref
from collections.abc import Callable, Iterator
from types import MethodType

from db_triggers.freshness.generations import Freshness

INTERVAL = 1.0
# Long chores are done less often, so that they take at most this share of the thread's time.
MAX_SHARE = 0.01

# A generator, which yields often enough for heartbeats and notifications not to be held up.
Chore = Callable[[], Iterator[None]]

_chores: dict[weakref.WeakMethod[Chore], weakref.ref[Freshness]] = {}


def register(freshness: Freshness, chore: Chore) -> None:
    """Has the listener that keeps `freshness` run a bound method regularly, while its object lives."""
    assert isinstance(chore, MethodType)
    _chores[weakref.WeakMethod(chore, _chores.pop)] = weakref.ref(freshness)


def steps(freshness: Freshness) -> Iterator[None]:
    """Does each chore once."""
    for reference, owner in _chores.copy().items():
        if owner() is freshness and (chore := reference()):
            yield from chore()


async def keep_doing(freshness: Freshness) -> None:
    spent = 0.0
    while True:
        await asyncio.sleep(max(INTERVAL, spent / MAX_SHARE))
        began = time.thread_time()
        # The entries of a table in doubt look outdated, but will most likely stand again.
        for _ in () if freshness.doubted else steps(freshness):
            await asyncio.sleep(0)
            if freshness.doubted:
                break
        spent = time.thread_time() - began
