"""What is kept about one statement, function or page, to say why it misses. No I/O."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal
from weakref import WeakMethod, ref

from db_triggers.freshness.waiting import Feed
from pgfresh.core.refusals import Refusal
from pgfresh.core.stamp import Dependency

Kind = Literal["query", "function", "page"]


@dataclass(frozen=True, kw_only=True)
class Report:
    """One statement's, function's or page's counts in this process."""

    statement: str
    """Its SQL, or else its name."""
    kind: Kind
    calls: int
    hits: int
    uncached: int
    seconds_saved: float
    reason: str | None
    """Why it ran uncached, the last time that it did."""
    remedy: str | None
    outdated_by: str | None
    """The table whose writes have outdated most of its results."""
    outdated: int
    """How many of them that table's writes have."""


class Tally:
    """Each entry points to that of its statement, function or page."""

    __slots__ = ("__weakref__", "_outdated", "kind", "name", "refusal", "uncached")

    def __init__(self, name: str, kind: Kind) -> None:
        self.name = name
        self.kind = kind
        self.uncached = 0
        self.refusal: Refusal | None = None
        self._outdated = Counter[str]()

    def count_refusal(self, refusal: Refusal) -> None:
        self.uncached += 1
        self.refusal = refusal

    def blame(self, read: Mapping[Dependency, int]) -> bool:
        """Counts one result against each table whose writes have outdated it. False if there is none."""
        tables = {each.table for each, generation in read.items() if each.written_since(generation)}
        self._outdated.update({table.full_name for table in tables})
        return bool(tables)

    def report(self, *, hits: int, calls: int, usual_seconds: float) -> Report:
        [(table, outdated)] = self._outdated.copy().most_common(1) or [("", 0)]
        return Report(
            statement=self.name,
            kind=self.kind,
            calls=calls,
            hits=hits,
            uncached=self.uncached,
            seconds_saved=hits * usual_seconds,
            reason=self.refusal.reason if self.refusal else None,
            remedy=self.refusal.remedy if self.refusal else None,
            outdated_by=table or None,
            outdated=outdated,
        )


_functions: dict[WeakMethod[Callable[[], Report]], ref[Feed]] = {}


def register(feed: Feed, method: Callable[[], Report]) -> None:
    """For as long as the method's object lives."""
    _functions[WeakMethod(method, _functions.pop)] = ref(feed)


def of_functions(feed: Feed) -> list[Report]:
    """Those of the listener's that have been called."""
    methods = [reference() for reference, owner in _functions.copy().items() if owner() is feed]
    return [report for method in methods if method and (report := method()).calls]
