"""What discovery found for a statement, and for how long that holds."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from db_triggers.freshness.generations import Freshness, TableState, tick
from db_triggers.names import TableName
from db_triggers.watches.catalog import Reason, Verdict
from pgfresh.connections.state import State
from pgfresh.core.loads import Pins
from pgfresh.core.refusals import Refusal
from pgfresh.queries import refusals
from pgfresh.queries.discovery import Param, Reads, Uncacheable
from pgfresh.queries.parameters import Listed
from pgfresh.queries.premises import Definitions
from pgfresh.queries.shapes import pin_value

# Past this many values, checking each costs more than a whole-table dependency loses.
MAX_PINNED_VALUES = 100


class Plan:
    """One statement, with parameters of one shape, in sessions to which its text means the same."""

    def __init__(
        self,
        finding: Reads | Refusal,
        verdicts: Mapping[TableState, Verdict],
        premise: Definitions | None,
        expires: float,
        freshness: Freshness,
        unwatched: Callable[[TableName], Refusal],
    ) -> None:
        """`verdicts` has one for each relation that the finding rests on. Any later change replaces it."""
        self.finding = finding
        self.verdicts = verdicts
        self.premise = premise
        self.number = tick()
        """Stands for it in the keys of results, which must not keep it alive."""
        self.held_at = -1
        """A generation at which it held. Whatever ends that moves the generation."""
        self.retry_at = 0.0
        """Until then the statement is not examined again, even if this plan no longer holds."""
        self.description: Any = None  # of the cursor, noted by the first load
        self.harmless = isinstance(finding, Reads) or (isinstance(finding, Uncacheable) and finding.harmless)
        self.repeatable = isinstance(finding, Reads) or (
            isinstance(finding, Uncacheable) and finding.repeatable
        )
        self.settings = finding.settings if isinstance(finding, Reads | Uncacheable) else frozenset()
        self.arity = _arity(finding) if isinstance(finding, Reads) else 0
        self._expires = expires
        self._freshness = freshness
        self._tables = {table.name: table for table in verdicts}
        self._defined_at = max((table.flushed_at for table in verdicts), default=0)
        if premise:
            self._defined_at = max(self._defined_at, freshness.last_change(premise.catalog.anything, None))
        self.unheard = self._refusal(unwatched, by_log=False)
        """Why even `@cached` cannot follow this statement."""
        self.refusal = self._refusal(unwatched, by_log=True)
        """Why the statement's own results are not cached."""

    @property
    def in_doubt(self) -> bool:
        """Whether the listener has yet to find out if one of its relations, such as a view, has changed."""
        return any(table.in_doubt for table in self.verdicts)

    def holds(self) -> bool:
        generation = self._freshness.generation
        if (self.premise and self.premise.changed_at) or self.in_doubt:
            return False
        if any(table.verdict is not verdict for table, verdict in self.verdicts.items()):
            return False
        if self.verdicts and self._expires == math.inf:
            self.held_at = generation
        return self._freshness.clock() < self._expires

    def reads(self, values: Sequence[object]) -> Iterator[tuple[TableState, Pins]]:
        assert isinstance(self.finding, Reads)
        for occurrence in self.finding.occurrences:
            pins = {column: _resolve(pinned, values) for column, pinned in occurrence.pins.items()}
            yield (
                self._tables[occurrence.table],
                {column: found for column, found in pins.items() if 0 < len(found) <= MAX_PINNED_VALUES},
            )

    def last_change(self, values: Sequence[object]) -> int:
        """The generation of the latest change to its rows, or to the definitions that it was found with."""
        reads = self.reads(values) if isinstance(self.finding, Reads) else ()
        latest = self._defined_at
        for table, pins in reads:
            scopes: Sequence[str | None] = table.scopes_of(pins) or (None,)
            latest = max(latest, *(self._freshness.last_change(table, scope) for scope in scopes))
        return latest

    def _refusal(self, unwatched: Callable[[TableName], Refusal], *, by_log: bool) -> Refusal | None:
        if isinstance(self.finding, Refusal):
            return self.finding
        for occurrence in self.finding.occurrences:
            name, verdict = occurrence.table, self.verdicts[self._tables[occurrence.table]]
            watch = verdict.watch
            install = refusals.install_command(name) + " --replace" * bool(watch)
            if verdict.problem:
                if verdict.reason is Reason.NO_WATCH:
                    return unwatched(name)
                return Refusal(f"it reads {name}, whose watch is not working", verdict.problem)
            if watch and (watch.where or watch.columns):
                return Refusal(f"it reads {name}, whose watch covers only some rows or columns", install)
            # With NOTIFY, a row can be visible a moment before its notification is sent.
            if watch and by_log and watch.via != "log":
                return Refusal(f"it reads {name}, which is watched by NOTIFY and not by the log", install)
        return None if self.finding.occurrences else refusals.NO_TABLE


class Query(NamedTuple):
    """A statement as one session runs it, with one set of values."""

    key: tuple[Hashable, ...]
    plan: Plan
    state: State
    settings: tuple[str | None, ...]
    """The values of those that it reads."""
    values: Sequence[object]
    refusal: Refusal | None
    """Why its result is not cached, if that lies in its plan or its values."""


def _arity(reads: Reads) -> int:
    """How many values it takes to fill each parameter that the finding names."""
    pinned = [value for each in reads.occurrences for values in each.pins.values() for value in values]
    indexes = [value.index for value in (*pinned, reads.limit) if isinstance(value, Param)]
    return max([-1, *indexes, *reads.clock_parameters]) + 1


def _resolve(pinned: Sequence[object], values: Sequence[object]) -> list[object]:
    found: list[object] = []
    for each in pinned:
        value = values[each.index] if isinstance(each, Param) else each
        if type(value) is Listed:
            found += value
        elif isinstance(each, Param) and each.is_array:
            if type(value) is not list and type(value) is not tuple:
                return []  # an array written as text, say
            found += value
        else:
            found.append(value)
    return [pin_value(value) for value in found if value is not None]  # NULL equals nothing
