"""Units of work, and the one rule that keeps an application from noticing its cache.

A hit needs a catch-up that began after the newest thing that its unit of work has seen: the unit's own
start, any reply from the database, or the load of any entry that it was served.

Moments are numbers from one counter, so that they order the events of all threads. No I/O happens here.
"""

import inspect
import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, Token
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast
from weakref import WeakKeyDictionary

from db_triggers import fork
from db_triggers.errors import InputError
from db_triggers.freshness import waiting
from db_triggers.freshness.rounds import Waiter
from db_triggers.freshness.waiting import Feed

if TYPE_CHECKING:
    from pgfresh.core.loads import Load

F = TypeVar("F", bound=Callable[..., Any])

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


class Block:
    """A context manager that also decorates functions. Those of `contextlib` end before an async one runs."""

    def __init__(self, name: str, make: Callable[[], AbstractContextManager[None]]) -> None:
        self._name = name
        self._make = make
        self._entered: list[AbstractContextManager[None]] = []

    def __enter__(self) -> None:
        self._entered.append(self._make())
        self._entered[-1].__enter__()

    def __exit__(self, *exception: Any) -> None:
        self._entered.pop().__exit__(*exception)

    def __call__(self, function: F) -> F:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InputError(f"{self._name}() cannot decorate a generator. Use `with` between its yields.")

        def call(*args: Any, **kwargs: Any) -> Any:
            with self._make():
                return function(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            with self._make():
                return await function(*args, **kwargs)

        return cast(F, wraps(function)(call_async if inspect.iscoroutinefunction(function) else call))


def fresh() -> Block:
    """Makes a block, or each call of a function, one unit of work.

    Inside it, cached results reflect every commit from before the block began, at the cost of one round
    trip. Enter it again after waiting for something that writes elsewhere, such as a lock in Redis.
    """
    return Block("fresh", _fresh)


def uncached() -> Block:
    """Sends every query and cached call in a block or a function to the database, and stores nothing."""
    return Block("uncached", _uncached)


@contextmanager
def _fresh() -> Iterator[None]:
    outer = context.get() or PLAIN
    unit = Unit(current_unit())
    _note(unit.began, unit.parent)
    token = context.set(outer._replace(unit=unit))
    try:
        yield
    finally:
        unit.open = False  # for tasks that were started inside and outlive it
        _leave("fresh", token)


@contextmanager
def _uncached() -> Iterator[None]:
    token = context.set((context.get() or PLAIN)._replace(uncached=True))
    try:
        yield
    finally:
        _leave("uncached", token)


def _leave(name: str, token: Token[Context | None]) -> None:
    try:
        context.reset(token)
    except ValueError:
        raise InputError(
            f"{name}() ended in another context than it began in, so it did not cover the code between. "
            "Around a dependency's yield, it needs an async def."
        ) from None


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
