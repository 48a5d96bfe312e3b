"""Whether it pays to wait for a load or a catch-up, or to start the listener at all. No I/O."""

import os
import statistics
from collections import deque
from collections.abc import Hashable

from db_triggers.freshness.generations import NOT_STARTED, Freshness
from pgfresh.core import hit

# A load is overdue after this many usual load times, within these bounds in seconds.
LOAD_TIMES = 4
LEAST_WAIT, FIRST_WAIT, LONGEST_WAIT = 0.5, 2.0, 20.0
MAX_SIGHTINGS = 10_000


class Pace:
    """How long the loads of one function or statement take."""

    __slots__ = ("_recent",)

    def __init__(self) -> None:
        self._recent = deque[float](maxlen=5)

    def note(self, seconds: float) -> None:
        self._recent.append(seconds)

    @property
    def usual(self) -> float:
        return statistics.median(self._recent or [0.0])

    def allowance(self) -> float:
        """How long others wait for a load before one of them tries too."""
        return max(LEAST_WAIT, LOAD_TIMES * self.usual) if self._recent else FIRST_WAIT

    def is_worth(self, catch_up: float) -> bool:
        """Whether to wait that long for a hit. If not, the load counts towards the unit's next decision.

        So a unit of work catches up once it has spent as much as that costs on loads which could have hit.
        """
        if not catch_up:  # a quick one is always made, since it serves all the hits that follow it
            return True
        unit, usual = hit.current().open_unit(), self.usual
        worth = catch_up <= 1.5 * usual + (unit.forgone if unit else 0.0)
        if unit:
            unit.forgone = 0.0 if worth else unit.forgone + usual
        return worth


class Sightings:
    """Keeps a listener from starting in a process that may end before any hit, such as one job's."""

    def __init__(self, freshness: Freshness) -> None:
        self._freshness = freshness
        self._seen: set[int] = set()

    def is_first(self, call: Hashable) -> bool:
        """Whether the listener has yet to start, and this process has not made the call before."""
        mark = hash((os.getpid(), call))
        if self._freshness.outage != NOT_STARTED or mark in self._seen or len(self._seen) >= MAX_SIGHTINGS:
            return False
        self._seen.add(mark)
        return True
