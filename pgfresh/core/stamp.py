"""What a cached value was read from, and whether that still stands. No I/O."""

import math
from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

from db_triggers.freshness.generations import Freshness, TableState, flush_all
from db_triggers.freshness.waiting import Feed
from db_triggers.names import TableName


class Premise(TableState):
    """Something other than rows that a result rests on. Once it has changed, it never holds again."""

    def __init__(self) -> None:
        super().__init__(TableName(None, "premise"))


class Dependency(NamedTuple):
    """A table, or one scope of it."""

    feed: Feed
    table: TableState
    scope: str | None

    def unchanged_since(self, generation: int) -> bool:
        return self.feed.freshness.unchanged(self.table, self.scope, generation)

    def written_since(self, generation: int) -> bool:
        """As opposed to a change that was only assumed, as after a lost connection."""
        written = self.feed.freshness.last_change(self.table, self.scope)
        return written > max(generation, self.table.assumed_at)


class _Several:
    """Makes several listeners look like one, which is as far behind as the last of them."""

    def __init__(self, feeds: Collection[Feed]) -> None:
        self._each = [feed.freshness for feed in feeds]

    @property
    def caught_up(self) -> int:
        return min((each.caught_up for each in self._each), default=0)

    @property
    def lease(self) -> float:
        return min((each.lease for each in self._each), default=-math.inf)

    @property
    def generation(self) -> int:
        return sum(each.generation for each in self._each)


class Stamp:
    """A value's dependencies, which all stand for as long as `heard.generation` equals `generation`."""

    __slots__ = ("dependencies", "generation", "generations", "heard", "in_doubt", "inputs", "is_withheld")

    def __init__(
        self,
        dependencies: tuple[Dependency, ...],
        generations: Mapping[Feed, int],
        inputs: frozenset[Hashable] = frozenset(),
        in_doubt: bool = False,
    ) -> None:
        """`inputs` is what else the value depends on. The key of any result made from it must cover that.

        A value is `in_doubt` if it also read something whose changes nobody reports. It is never a plain hit.
        """
        self.in_doubt = in_doubt
        self.is_withheld = False
        self.dependencies = dependencies
        self.inputs = inputs
        self.generations = generations
        self.generation = -1 if in_doubt else sum(generations.values())
        self.heard: Freshness | _Several = (
            next(iter(generations)).freshness if len(generations) == 1 else _Several(generations)
        )

    @property
    def read(self) -> dict[Dependency, int]:
        generations = self.generations
        return {each: generations[each.feed] for each in self.dependencies}

    def withhold(self) -> None:
        """For shadow mode. From now on it never passes the rule for a hit."""
        self.is_withheld, self.generation = True, -1

    def resembles(self, other: "Stamp") -> bool:
        alike = (self.dependencies, self.inputs) == (other.dependencies, other.inputs)
        return alike and self.generation == other.generation >= 0

    def stands(self) -> bool:
        return not (self.in_doubt or self.outdated())

    def renew(self) -> bool:
        """Moves on to the present generations, unless a dependency has changed."""
        present = {feed: feed.freshness.generation for feed in self.generations}
        if self.in_doubt or self.is_withheld or self.outdated():
            return False
        self.generations, self.generation = present, sum(present.values())
        return True

    def outdated(self) -> bool:
        """Whether a dependency has changed. A lapsed lease may yet be renewed, so that does not count."""
        generations = self.generations
        return self.generation != self.heard.generation and not all(
            dependency.unchanged_since(generations[dependency.feed]) for dependency in self.dependencies
        )


UNSTAMPED = Stamp((), {})


def invalidate_cache() -> None:
    """Outdates every cached result in this process at once, including loads under way.

    Triggers make this unnecessary for watched tables. Other processes are not affected.
    """
    flush_all()
