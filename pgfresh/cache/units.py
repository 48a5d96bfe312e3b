"""Units of work, and the one rule that keeps an application from noticing its cache.

A hit needs a catch-up that began after the newest thing that its unit of work has seen: the unit's own
start, any reply from the database, or the load of any entry that it was served.

Moments are numbers from one counter, so that they order the events of all threads. No I/O happens here.
"""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from db_triggers import fork
from db_triggers.state import waiting
from db_triggers.state.waiting import Feed, Waiter

if TYPE_CHECKING:
    from pgfresh.cache.loads import Load

tick = itertools.count(1).__next__


class Unit:
    """A web request, or a `fresh()` block."""

    __slots__ = ("began", "open", "parent", "seen")

    def __init__(self, parent: "Unit | None") -> None:
        self.parent = parent
        self.began = self.seen = tick()
        self.open = True


class Context(NamedTuple):
    """What the caller is in the middle of."""

    load: "Load | None" = None
    unit: Unit | None = None
    uncached: bool = False


PLAIN = Context()
# One variable for all three, so that the quick test for a hit needs a single look.
context: ContextVar[Context | None] = ContextVar("pgfresh_context", default=None)


class Horizon:
    """How far one listener is known to have caught up."""

    __slots__ = ("behind", "caught_up", "strict")

    def __init__(self) -> None:
        self.caught_up = tick()  # as yet there is nothing that could be stale
        """When the latest finished catch-up began."""
        self.behind = False
        """Whether this process has committed since then."""
        self.strict = True
        """If not, units of work ask nothing of this listener."""


class _Process:
    def __init__(self) -> None:
        self.seen = 0  # by any caller: the stand-in for a unit, for those outside one
        self.seen_outside = 0  # by a caller outside any unit, which may be a thread that works for one
        self.committed = 0
        self.horizons = WeakKeyDictionary[Feed, Horizon]()
        self.lock = threading.RLock()
        fork.register(self._after_fork)

    def _after_fork(self) -> None:
        self.lock = threading.RLock()
        # A worker never returns to the block in which it was forked, so it would stay in that unit for good.
        while unit := current_unit():
            unit.open = False


_process = _Process()


@contextmanager
def fresh() -> Iterator[None]:
    """Makes a block, or a synchronous function, one unit of work.

    Inside it, cached results reflect every commit from before the block began, at the cost of one round
    trip. Enter it again after waiting for something that writes elsewhere, such as a lock in Redis.
    """
    outer = context.get() or PLAIN
    unit = Unit(current_unit())
    _note(unit.began, unit.parent)
    token = context.set(outer._replace(unit=unit))
    try:
        yield
    finally:
        unit.open = False  # for tasks that were started inside and outlive it
        context.reset(token)


@contextmanager
def uncached() -> Iterator[None]:
    """Sends every query and cached call in a block to the database, and stores nothing."""
    token = context.set((context.get() or PLAIN)._replace(uncached=True))
    try:
        yield
    finally:
        context.reset(token)


@contextmanager
def outside_any_load() -> Iterator[None]:
    """Hides the enclosing load, from a lookup that tells it what it needs in a way of its own."""
    outer = context.get()
    token = context.set(outer and outer._replace(load=None))
    try:
        yield
    finally:
        context.reset(token)


def current_unit() -> Unit | None:
    unit = (context.get() or PLAIN).unit
    while unit is not None and not unit.open:
        unit = unit.parent
    return unit


def saw(moment: int) -> None:
    """The caller may now know of anything that was committed before `moment`."""
    unit = current_unit()
    if unit is None and moment > _process.seen_outside:
        with _process.lock:
            _process.seen_outside = max(_process.seen_outside, moment)
    _note(moment, unit)


def _note(moment: int, unit: Unit | None) -> None:
    if moment > (unit or _process).seen:
        with _process.lock:
            _process.seen = max(_process.seen, moment)
            while unit is not None:
                unit.seen, unit = max(unit.seen, moment), unit.parent


def committed() -> None:
    """This process may just have committed a write, which all its callers must see from now on."""
    with _process.lock:
        _process.committed = tick()
        for horizon in _process.horizons.values():
            horizon.behind = True


def horizon_of(feed: Feed) -> Horizon:
    with _process.lock:
        if feed not in _process.horizons:
            _process.horizons[feed] = Horizon()
        return _process.horizons[feed]


def due(*, strict: bool, transaction: int = 0) -> int:
    """The moment after which a catch-up must have begun. `transaction` is when the caller's began, if any."""
    if strict:
        if unit := current_unit():
            return max(unit.seen, _process.seen_outside, _process.committed)
        if transaction:
            return max(transaction, _process.seen, _process.committed)
    return _process.committed


async def catch_up(feed: Feed, waiter: Waiter) -> None:
    """Catches up, for the benefit of every caller in the process."""
    began, horizon = tick(), horizon_of(feed)
    await waiting.catch_up(feed, waiter)
    with _process.lock:
        horizon.caught_up = max(horizon.caught_up, began)
        horizon.behind = horizon.caught_up < _process.committed
