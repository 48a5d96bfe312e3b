"""Whether anyone in this process is using the listener. If nobody is, it falls idle. No I/O.

An idle listener holds no lease, so the next call takes the slow path, and that wakes the listener.
Counting calls only spares a busy process that detour. A call that goes uncounted is still right.
"""

import math
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from db_triggers.threads import OsLock


class Counted(Protocol):
    """A cache's own counters. The listener reads them now and then, so that a hit has nothing more to do."""

    misses: int

    @property
    def hits(self) -> int: ...


class Activity:
    def __init__(self) -> None:
        self.idle_until = -math.inf
        """Infinite while the listener is idle. As it wakes, the time at which callers stop waiting for it."""
        self._caches = weakref.WeakSet[Counted]()
        self._requests = 0
        self._waiters = 0
        self._lock = OsLock()

    def after_fork(self) -> None:
        self._lock, self._waiters = OsLock(), 0

    def follow(self, cache: Counted) -> None:
        with self._lock:
            self._caches.add(cache)

    def note(self) -> None:
        """Someone has asked the listener for something."""
        self._requests += 1  # a lost update still changes the count

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Keeps the listener awake for someone who waits to hear of a change."""
        with self._lock:
            self._waiters += 1
        try:
            yield
        finally:
            with self._lock:
                self._waiters -= 1
            self.note()

    def count(self) -> int:
        """A number that stays the same only while the listener goes unused."""
        if self._waiters > 0:
            self.note()
        with self._lock:
            caches = list(self._caches)
        return self._requests + sum(cache.hits + cache.misses for cache in caches)
