"""Tells a parameter that is the clock from one that is a value, by comparing two loads. No I/O.

`expires_at > :now` looks like any other filter, but its rows change with no write. A date or a rounded time
can stay the same in many loads and still be the clock, so its result ends when it could next change.
"""

import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, date, datetime
from datetime import time as time_of_day
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

from pgfresh.core.loads import Load
from pgfresh.core.refusals import Refusal
from pgfresh.core.store import Store
from pgfresh.core.traces import Step
from pgfresh.values.kinds import YEAR, leaves

_UNDECIDED = Refusal(
    "one of its queries has a time as a parameter, and it takes two runs to tell whether that is the clock",
    "If it passes the current time to another cached function, have that one read the clock itself.",
    passing=True,
)
_UNMOVED = Refusal(
    "one of its queries has a parameter that may be the current time, and that has not changed yet",
    "Nothing to do: a later call will settle it.",
    passing=True,
)
_MOVES = Refusal(
    "one of its queries has a time parameter that changes with each call, and is not the current time",
    "Work it out in SQL, as in now() - interval '7 days'.",
)
_AS_TEXT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*|\b\d{10}(?:\d{3}){0,3}(?:\.\d+)?\b")
_DATE = re.compile(r"\b\d{4}-\d\d-\d\d\b(?![T ]\d\d:)")
# In seconds. Every time zone's midnight falls on a quarter of an hour.
_QUARTER = 900
# A number counts as a time if it is within a year of the present, in one of these parts of a second.
_UNITS = (1, 10**3, 10**6, 10**9)
_SLACK = 0.002  # for a time that was cut to milliseconds

Clock = Callable[[], Any]


class _Time(NamedTuple):
    step: int
    name: Any
    """The parameter's name or position, if the time is the whole of it."""
    value: Any
    clock: Clock | None
    """If it was the present, this gives the present in the same form."""
    since: float
    """When it first had this value."""


class Times:
    """For each of one function's keys, the times in its latest load's statements."""

    def __init__(self, max_entries: int, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._latest: Store[int, list[_Time]] = Store(max_entries=max_entries, ttl=math.inf)

    def settle(self, key: Hashable, load: Load, began: float) -> None:
        """Marks the clocks in the load's own steps, or refuses it. `began` is by the wall clock."""
        own = {number: step for number, step in enumerate(load.steps) if step.clocks is None}
        now = time.time()
        times = [
            _Time(number, name, value, None if name is None else _clock_of(value, began, now), now)
            for number, step in own.items()
            for name, value in _times_in(step, now)
        ]
        clocks = self._compare(hash(key), times, load, began, now) if times else {}
        if any(map(_has_date, own.values())):  # which may have been worked out from today's
            self._expire_at_next(_QUARTER, load, began, now)
        for number, step in own.items():
            its = clocks.get(number, {})
            load.steps[number] = replace(step, clocks=its, is_followed=step.is_followed and not its)

    def _compare(
        self, key: int, times: list[_Time], load: Load, began: float, now: float
    ) -> dict[int, dict[Any, Clock]]:
        """The clocks of each step."""
        earlier, clocks = self._latest.get(key) or [], defaultdict[int, dict[Any, Clock]](dict)
        self._latest.set(key, times)
        if [each[:2] for each in earlier] != [each[:2] for each in times]:
            load.refuse(_UNDECIDED)
            return {}
        for position, (before, each) in enumerate(zip(earlier, times, strict=True)):
            if each.value != before.value:
                if each.clock and before.clock:
                    clocks[each.step][each.name] = each.clock
                elif _is_on_the_minute(each.value, now) and _is_on_the_minute(before.value, now):
                    load.refuse(_UNDECIDED)
                else:
                    load.refuse(_MOVES)
            elif each.clock:  # one in whole seconds may not have had time to move
                load.refuse(_UNMOVED)
            else:
                times[position] = before
                if (unproven := before.since + 1 - now) > 0 and _may_tick(each.value, began, now):
                    load.expire_by(self._clock() + unproven)
                if _is_on_the_minute(each.value, now):  # as the present is, once it has been rounded
                    self._expire_at_next(60, load, began, now)
        return clocks

    def _expire_at_next(self, period: int, load: Load, began: float, now: float) -> None:
        load.expire_by(self._clock() + (began // period + 1) * period - now)


def at_present(step: Step) -> Any:
    """Its parameters, with each clock moved forward."""
    if not step.clocks:
        return step.parameters
    moved = {name: step.clocks[name]() if name in step.clocks else value for name, value in _items(step)}
    return moved if isinstance(step.parameters, Mapping) else tuple(moved.values())


def without_times(parameters: Any) -> str:
    """A statement's parameters as text, less any that may be a clock."""
    values, now = parameters.values() if isinstance(parameters, Mapping) else parameters or (), time.time()
    return repr([value for value in values if not (_is_time(value, now) or _is_date(value))])


def _items(step: Step) -> Iterator[tuple[Any, Any]]:
    parameters = step.parameters
    yield from parameters.items() if isinstance(parameters, Mapping) else enumerate(parameters or ())


def _times_in(step: Step, now: float) -> Iterator[tuple[Any, Any]]:
    for name, value in _items(step):
        yield from (
            (name if each is value else None, each) for each in leaves([value]) if _is_time(each, now)
        )
    yield from ((None, text) for text in _literals(step.sql) if _is_time(text, now))


@lru_cache(maxsize=512)
def _literals(sql: str) -> list[str]:
    return _AS_TEXT.findall(sql)


def _has_date(step: Step) -> bool:
    return _has_literal_date(step.sql) or any(map(_is_date, leaves(value for _, value in _items(step))))


@lru_cache(maxsize=512)
def _has_literal_date(sql: str) -> bool:
    return bool(_DATE.search(sql))


def _is_date(value: object) -> bool:
    if isinstance(value, str):
        return bool(_DATE.fullmatch(value))
    return isinstance(value, date) and not isinstance(value, datetime)


def _is_time(value: object, now: float) -> bool:
    if isinstance(value, str):
        return bool(_AS_TEXT.match(value)) and (value[4] == "-" or _is_time(int(value[:10]), now))
    if isinstance(value, int | float | Decimal):
        return _unit_of(value, now) is not None
    return isinstance(value, datetime | time_of_day)


def _unit_of(number: float | Decimal, now: float) -> int | None:
    if number != number or not 10**9 < number < 10**19:  # NaN has no order
        return None
    return next((unit for unit in _UNITS if abs(float(number) / unit - now) < YEAR), None)


def _second_of(value: Any, now: float) -> float:
    """How far a time is into its minute."""
    if isinstance(value, str) and value[4] == "-":
        seconds = re.match(r":(\d\d(\.\d+)?)", value[16:])
        return float(seconds[1]) if seconds else 0
    if isinstance(value, datetime | time_of_day):
        return value.second + value.microsecond / 10**6
    number = Decimal(_AS_TEXT.findall(value)[0] if isinstance(value, str) else value)
    return float(number / (_unit_of(number, now) or 1) % 60)


def _is_on_the_minute(value: Any, now: float) -> bool:
    return _second_of(value, now) == 0


def _may_tick(value: Any, began: float, now: float) -> bool:
    """Whether it could be a clock in whole seconds, plus or minus something.

    A time on the minute is taken for one only if the present was on the minute too.
    """
    second = _second_of(value, now)
    return second % 1 == 0 and (second != 0 or (began - 1) // 60 != now // 60)


def _clock_of(value: Any, began: float, now: float) -> Clock | None:
    for seconds, clock, is_whole in _readings(value, now):
        if began - (1 if is_whole else _SLACK) <= seconds <= now + _SLACK:
            return clock
    return None


def _readings(value: Any, now: float) -> Iterator[tuple[float, Clock, bool]]:
    """Each instant that it may stand for, how to write the present so, and whether in whole seconds."""
    if isinstance(value, int | float | Decimal):
        kind, unit = type(value), _unit_of(value, now) or 1  # Django wraps integers in the driver's classes
        yield float(value) / unit, lambda: kind(time.time() * unit), isinstance(value, int) and unit == 1
    elif isinstance(value, datetime):
        is_whole = not value.microsecond
        # A naive one is in the local zone, or in UTC.
        for zone in [value.tzinfo] if value.tzinfo else [None, UTC]:

            def clock(zone: Any = zone) -> datetime:
                present = datetime.now(zone).replace(tzinfo=value.tzinfo)
                return present.replace(microsecond=0) if is_whole else present

            if abs(value.year - 1970 - now / YEAR) < 2:  # or it may have no timestamp
                yield value.replace(tzinfo=zone).timestamp(), clock, is_whole
