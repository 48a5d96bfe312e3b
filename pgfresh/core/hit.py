"""The one rule for a hit, and the caller's context that it asks. No I/O.

An entry is served if it has not expired, its listener's lease holds, nothing that it read has changed, and
the listener has caught up since the moment that is *due* for this caller. In a unit of work, that is the
newest thing that the unit has seen: its own start, any reply from the database, or the load of any entry
that it was served. So an application cannot notice that some of its answers came from memory.
"""

import linecache
import math
import threading
import zlib
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Any

from db_triggers import fork
from db_triggers.freshness.generations import tick
from db_triggers.freshness.waiting import Feed
from pgfresh.core.given import Given
from pgfresh.core.loads import Load
from pgfresh.core.store import Entry, Store
from pgfresh.core.traces import OF_A_STATEMENT

# The rule is kept as text, because a function call would cost a fifth of a hit. `@cached` writes it into
# each wrapper, and every other caller uses the function that `compile_rule` makes of it. The prefix keeps a
# wrapper's arguments from hiding these names.
#
# The order matters: a catch-up or a lease vouches only for the changes that were counted before it ended.
RULE = """\
    if (
        (_pg_entry := {entry}) is not None
        and (_pg_now := _pg_clock()) < _pg_entry.expires
        and {due} <= (_pg_heard := (_pg_stamp := _pg_entry.stamp).heard).caught_up
        and _pg_now < _pg_heard.lease
        and (_pg_stamp.generation == _pg_heard.generation or _pg_stamp.renew())
    ):
        _pg_entry.used = _pg_next(_pg_ticks)
        if _pg_context is not None:
            _pg_context.took(_pg_entry)
        return {result}
"""
_DUE = "(_pg_process.committed if (_pg_context := _pg_get()) is None else _pg_context.due(_pg_feed))"


class Unit:
    """A unit of work: a web request, or a `fresh()` block."""

    __slots__ = ("began", "forgone", "given", "has_examined", "open", "parent", "seen", "spare_trips")

    def __init__(self, parent: "Unit | None") -> None:
        self.parent = parent
        self.began = self.seen = tick()
        self.open = True
        self.given: Given | None = parent.given if parent else None
        """Set for a request whose page may be cached."""
        self.forgone = 0.0
        """Seconds that it has spent on loads, to spare a slow catch-up."""
        self.has_examined = False
        self.spare_trips = 0
        """The round trips that examining statements may still add to it."""


class _Process:
    """The latest moments that concern every caller."""

    def __init__(self) -> None:
        self.committed = 0
        self.seen = 0  # by any caller: the stand-in for a unit, for those outside one
        self.seen_outside = 0  # by a caller outside any unit, which may be a thread that works for one
        self.strayed = 0  # a read with no context at all, as in a thread that a view has started
        self.lock = threading.RLock()
        fork.register(self._after_fork)

    def _after_fork(self) -> None:
        self.lock = threading.RLock()
        # A worker never returns to the block in which it was forked, so it would stay in that unit for good.
        while unit := current().open_unit():
            unit.open = False


_process = _Process()


@dataclass(frozen=True, slots=True)
class Context:
    """What the caller is in the middle of. A task may outlive the load or unit in which it was started."""

    load: Load | None = None
    unit: Unit | None = None
    uncached: bool = False

    def open_unit(self) -> Unit | None:
        unit = self.unit
        while unit is not None and not unit.open:
            unit = unit.parent
        return unit

    def open_load(self) -> Load | None:
        load = self.load
        while load is not None and load.done.done():
            load = load.parent
        return load

    def with_new_unit(self) -> "Context":
        fork.notice()  # which ends the units that were open at the fork, and must not end this one
        unit = Unit(self.open_unit())
        if unit.parent:
            self.saw(unit.began)
        else:
            with _process.lock:
                _process.seen = max(_process.seen, unit.began)
        return type(self)(self.load, unit, self.uncached)

    def due(self, feed: Feed, units: bool = True, transaction: int = 0) -> float:
        """The moment after which a catch-up must have begun.

        Args:
            units: If false, only this process's own commits count.
            transaction: When the caller's began, if it has one. Outside a unit, it stands for one.
        """
        if self.uncached:
            return math.inf
        due: float = _process.committed
        if units:
            if (unit := self.open_unit()) is not None:
                due = max(due, unit.seen, _process.seen_outside)
            elif transaction:
                due = max(due, transaction, _process.seen)
        if self.load is not None and (load := self.open_load()):
            due = max(due, load.due_inside(feed))
        return due

    def took(self, entry: Entry[Any]) -> None:
        """The caller is served this entry."""
        unit = self.unit
        if unit is None or entry.loaded > unit.seen or not unit.open:
            self.saw(entry.loaded)
        if self.load is not None and (load := self.open_load()):
            load.took(entry)
        if unit is not None and unit.given and unit.given.is_collecting and entry.trace is not OF_A_STATEMENT:
            unit.given.note_result(entry)

    def saw(self, moment: int) -> None:
        """The caller may now know of anything that was committed before `moment`."""
        unit = self.open_unit()
        if moment > (unit.seen if unit else _process.seen_outside):
            with _process.lock:
                _process.seen = max(_process.seen, moment)
                if unit is None:
                    _process.seen_outside = max(_process.seen_outside, moment)
                while unit is not None:
                    unit.seen, unit = max(unit.seen, moment), unit.parent


_PLAIN = Context()
# One variable for all three, so that a hit outside them needs a single look.
context: ContextVar[Context | None] = ContextVar("pgfresh_context", default=None)


def current() -> Context:
    return context.get() or _PLAIN


def enclosing_load() -> Load | None:
    return current().open_load()


def given() -> Given | None:
    """That of the caller's request."""
    unit = current().open_unit()
    return unit.given if unit else None


def note_read() -> Given | None:
    """As `given`, for a caller that reads the database."""
    if (found := context.get()) is None:
        _process.strayed = tick()
        return None
    return found.unit.given if found.unit else None


def has_strayed(since: int) -> bool:
    """Whether a thread that belongs to no request and no cached function has read the database."""
    return _process.strayed > since


def committed() -> None:
    """This process may just have committed a write, which all its callers must see from now on."""
    with _process.lock:
        _process.committed = tick()


def rule_for_key(key: str, result: str) -> str:
    """The rule as lines for a function's body. They return `result`, or fall through."""
    return RULE.format(entry=f"_pg_find({key})", due=_DUE, result=result)


def compile_rule(store: Store[Any, Any], feed: Feed) -> Callable[[Entry[Any] | None, float, Context], Any]:
    """The rule as a function of an entry, the moment due and the context. It gives the entry, or `None`."""
    rule = RULE.format(entry="_pg_entry", due="_pg_due", result="_pg_entry")
    return define("hit", f"def _pg_defined(_pg_entry, _pg_due, _pg_context):\n{rule}", store, feed)


def define(
    name: str, source: str, store: Store[Any, Any], feed: Feed, **helpers: object
) -> Callable[..., Any]:
    """Compiles `def _pg_defined`, which finds each helper under `_pg_` and the helper's name."""
    helpers |= {"find": store.glance, "clock": store.clock, "next": next, "ticks": store.ticks}
    helpers |= {"feed": feed, "process": _process, "get": context.get}
    namespace: dict[str, Any] = {f"_pg_{key}": helper for key, helper in helpers.items()}
    namespace["__name__"] = __name__  # so that its code is not taken for the application's
    exec(_compiled(source), namespace)
    defined: Callable[..., Any] = namespace.pop("_pg_defined")
    defined.__code__ = defined.__code__.replace(co_name=name, co_qualname=name)
    return defined


@lru_cache(maxsize=256)
def _compiled(source: str) -> CodeType:
    # Tracebacks and debuggers find source text in linecache, which leaves entries with no mtime alone.
    filename = f"<pgfresh hit {zlib.crc32(source.encode()):08x}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    return compile(source, filename, "exec")
