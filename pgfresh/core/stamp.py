"""What a cached value was read from, and whether that still stands. No I/O."""

from collections.abc import Iterable
from typing import NamedTuple

from db_triggers.freshness.generations import Freshness, TableState, flush_all
from db_triggers.freshness.waiting import Feed


class Dependency(NamedTuple):
    """A table, or one scope of it, as it was at a generation."""

    feed: Feed
    table: TableState
    scope: str | None
    generation: int


class Stamp:
    """A value's dependencies, plus a shortcut: while `freshness` is still at `generation`, they all stand."""

    __slots__ = ("dependencies", "freshness", "generation")

    def __init__(
        self, dependencies: Iterable[Dependency], freshness: Freshness, generation: int = -1
    ) -> None:
        self.dependencies = tuple(dependencies)
        self.freshness = freshness
        self.generation = generation

    def renewed(self) -> "Stamp | None":
        """The same dependencies at today's generations, or `None` unless all are known to stand."""
        if not self.dependencies:
            return None
        if self.freshness.leased() and self.generation == self.freshness.generation:
            return self
        generations = {}
        for feed in self.feeds():
            # The lease first: it vouches only for changes that were counted before it was renewed.
            if not feed.freshness.leased():
                return None
            generations[feed] = feed.freshness.generation
        if not all(d.feed.freshness.unchanged(d.table, d.scope, d.generation) for d in self.dependencies):
            return None
        renewed = [Dependency(d.feed, d.table, d.scope, generations[d.feed]) for d in self.dependencies]
        alone = len(generations) == 1 and renewed[0].feed.freshness is self.freshness
        return Stamp(dict.fromkeys(renewed), self.freshness, renewed[0].generation if alone else -1)

    def outdated(self) -> bool:
        """Whether it can never stand again. A lapsed lease may yet be renewed, so that does not count."""
        return self.generation != self.freshness.generation and not all(
            d.feed.freshness.unchanged(d.table, d.scope, d.generation) for d in self.dependencies
        )

    def feeds(self) -> set[Feed]:
        return {dependency.feed for dependency in self.dependencies}


UNSTAMPED = Stamp((), Freshness(max_staleness=0))


def invalidate_cache() -> None:
    """Outdates every cached result in this process at once, including loads under way.

    Triggers make this unnecessary for watched tables. Other processes are not affected.
    """
    flush_all()
