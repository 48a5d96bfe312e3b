"""What a cached value was read from, and whether that still stands. No I/O."""

from collections.abc import Iterable
from typing import NamedTuple

from db_triggers.state.freshness import Freshness, TableState, flush_all
from db_triggers.state.waiting import Source


class Reading(NamedTuple):
    """A table, or one scope of it, as it was at a generation."""

    source: Source
    table: TableState
    scope: str | None
    generation: int


class Stamp:
    """Readings, plus a shortcut: while `freshness` is still at `generation`, they all stand."""

    __slots__ = ("freshness", "generation", "readings")

    def __init__(self, readings: Iterable[Reading], freshness: Freshness, generation: int = -1) -> None:
        self.readings = tuple(readings)
        self.freshness = freshness
        self.generation = generation

    def renewed(self) -> "Stamp | None":
        """The same readings at today's generations, or `None` unless all are known to stand."""
        if not self.readings:
            return None
        if self.freshness.leased() and self.generation == self.freshness.generation:
            return self
        generations = {}
        for source in self.sources():
            # The lease first: it vouches only for changes that were counted before it was renewed.
            if not source.freshness.leased():
                return None
            generations[source] = source.freshness.generation
        if not all(r.source.freshness.unchanged(r.table, r.scope, r.generation) for r in self.readings):
            return None
        readings = [Reading(r.source, r.table, r.scope, generations[r.source]) for r in self.readings]
        shortcut = readings[0].generation if len(generations) == 1 else -1
        return Stamp(dict.fromkeys(readings), self.freshness, shortcut)

    def sources(self) -> set[Source]:
        return {reading.source for reading in self.readings}


UNSTAMPED = Stamp((), Freshness(max_staleness=0))


def invalidate_cache() -> None:
    """Outdates every cached result in this process at once, including loads under way.

    Triggers make this unnecessary for watched tables. Other processes are not affected.
    """
    flush_all()
