"""Lists what each cache did for one caller, and why, for the debug toolbar. No I/O.

Hits are noted by a subclass of the caller's `Context`, so one that nobody observes does nothing more.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from pgfresh.core import hit
from pgfresh.core.loads import Load
from pgfresh.core.refusals import Refusal
from pgfresh.core.reports import Tally
from pgfresh.core.store import Entry

# Outdated entries are not freed for this many seconds after a caller was observed, as they explain misses.
KEEP_OUTDATED = 600.0

Outcome = Literal["hit", "would hit", "miss", "uncached", "recheck"]

_VERDICTS = {
    False: "It ran anyway, and gave the same result.",
    True: "It ran anyway, and gave another result. The hit would have been wrong.",
    None: "It ran anyway, but the two results could not be judged.",
}


@dataclass
class Event:
    kind: str
    name: str
    outcome: Outcome
    reason: str
    depth: int
    """How many cached functions and pages it is inside of."""
    seconds: float | None = None


class Journal:
    last_opened: ClassVar[float] = -math.inf

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.runs: dict[Load, Event] = {}

    def note(self, tally: Tally, outcome: Outcome, reason: str = "") -> Event:
        outer = hit.enclosing_load()
        depth = sum(not each.is_statement for each in outer.lineage()) if outer else 0
        self.events.append(event := Event(tally.kind, tally.name, outcome, reason, depth))
        return event

    def note_uncached(self, tally: Tally, refusal: Refusal) -> None:
        self.note(tally, "uncached", explained(refusal))

    def note_recheck(self, entry: Entry[Any], load: Load) -> Event:
        """From inside the load that it is part of."""
        event = self.note(entry.tally or Tally(load.name, "function"), "recheck", _why_missed(entry))
        event.depth -= 1
        return event

    def last_hit(self, tally: Tally) -> Event:
        name = tally.name
        found = (each for each in reversed(self.events) if each.name is name and each.outcome == "hit")
        return next(found, None) or self.note(tally, "hit")


def note_run(tally: Tally, load: Load, earlier: Entry[Any] | None) -> None:
    """As the load starts, so that it is listed ahead of the calls inside it."""
    if (journal := current()) and not load.is_audit:
        journal.runs[load] = journal.note(tally, "miss", _why_missed(earlier))


def note_end(load: Load) -> None:
    if (journal := current()) and (event := journal.runs.pop(load, None)):
        event.seconds = time.perf_counter() - load.started
        if load.refusal:
            event.outcome, event.reason = "uncached", explained(load.refusal)


def tell_verdict(event: Event, is_wrong: bool | None, seconds: float | None) -> None:
    event.outcome, event.reason, event.seconds = "would hit", _VERDICTS[is_wrong], seconds


_journal: ContextVar[Journal | None] = ContextVar("pgfresh_journal", default=None)
current = _journal.get


class _Observed(hit.Context):
    __slots__ = ()

    def took(self, entry: Entry[Any]) -> None:
        if (journal := current()) and entry.tally:
            journal.note(entry.tally, "hit")
        super().took(entry)


@contextmanager
def observing() -> Iterator[list[Event]]:
    outer, Journal.last_opened = hit.current(), time.monotonic()
    opened = _journal.set(journal := Journal())
    observed = hit.context.set(_Observed(outer.load, outer.unit, outer.uncached))
    try:
        yield journal.events
    finally:
        hit.context.reset(observed)
        _journal.reset(opened)


def is_in_use() -> bool:
    return time.monotonic() < Journal.last_opened + KEEP_OUTDATED


def explained(refusal: Refusal) -> str:
    return f"{refusal.reason[0].upper()}{refusal.reason[1:]}. {refusal.remedy or ''}".rstrip()


def _why_missed(earlier: Entry[Any] | None) -> str:
    if earlier is None:
        return "No result was stored: it is new, or has expired or been evicted."
    stamp = earlier.stamp
    if tables := {each.table.full_name for each, read in stamp.read.items() if each.written_since(read)}:
        return f"There was a write to {' and '.join(sorted(tables))}."
    if stamp.outdated():
        return "The cache was emptied, or a table's definition has changed."
    if stamp.in_doubt:
        return "It reads the clock, or a table with no watch."
    return "Making sure of the stored result would have taken longer than running."
