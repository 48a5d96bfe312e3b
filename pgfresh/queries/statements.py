"""Each recurring statement's record: its counts for the report, and whether it is worth trying. No I/O."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

from db_triggers.freshness.generations import Clock
from pgfresh.core.store import Entry, Store
from pgfresh.queries.discovery import Uncacheable
from pgfresh.queries.parameters import Template
from pgfresh.queries.plans import Plan
from pgfresh.queries.wires import Binding

MAX_STATEMENTS = 10_000
MAX_STATEMENT_BYTES = 32 * 2**20
MAX_SEEN_ONCE = 50_000
# Each combination of parameter types is examined by itself. A list of small and large ids has countless.
MAX_SHAPES = 16

# A statement is tried while it has credit, which hits earn and misses spend.
FULL_CREDIT = 2048
# A hit earns as many misses as the time that it saves would pay for, within these bounds.
SECONDS_ADDED_BY_A_MISS = 0.0001
MIN_HIT_CREDIT, MAX_HIT_CREDIT = 4, 64
REST_SECONDS = 10.0
CREDIT_AFTER_REST = 256


@dataclass(frozen=True, kw_only=True)
class StatementReport:
    """One statement's counts in this process. `reason` and `remedy` are for its latest uncached run."""

    statement: str
    calls: int
    hits: int
    uncached: int
    seconds_saved: float
    reason: str | None
    remedy: str | None


def cost_of_miss(*, futile: bool, pooled: bool) -> int:
    """A miss is futile if it first caught up for an entry that was outdated, or if it cannot be stored."""
    return 1 + 16 * futile + 4 * pooled


class Statement:
    def __init__(self, sql: str) -> None:
        self.sql = sql
        self.hits = self.misses = self.uncached = 0
        self.load_seconds = 0.0
        self.refusal: Uncacheable | None = None
        self.refused_by: Plan | None = None
        """Its latest plan, as long as no session has had a plan that could be followed."""
        self._was_followed = False
        self.being_examined = False
        self._templates: dict[tuple[Binding, bool], Template] = {}
        self._shapes: set[int] = set()
        self._credit: float = FULL_CREDIT
        self._hit_credit: float = MIN_HIT_CREDIT
        self._rests_until = -math.inf

    def template(self, binding: Binding, has_values: bool) -> Template:
        key = binding, has_values
        if key not in self._templates:
            self._templates[key] = Template.parse(self.sql, binding, has_values=has_values)
        return self._templates[key]

    def admits(self, shapes: Hashable) -> bool:
        """Whether it may be examined with parameters of these types."""
        if len(self._shapes) < MAX_SHAPES:
            self._shapes.add(hash(shapes))
        return hash(shapes) in self._shapes

    def note_plan(self, plan: Plan) -> None:
        self._was_followed |= plan.unheard is None
        self.refused_by = None if self._was_followed else plan

    def count_hit(self) -> None:
        self.hits += 1
        self._credit = min(self._credit + self._hit_credit, FULL_CREDIT)

    def count_miss(self, seconds: float, cost: int, now: float) -> None:
        self.misses += 1
        self.load_seconds += seconds
        worth = self.load_seconds / self.misses / SECONDS_ADDED_BY_A_MISS
        self._hit_credit = min(max(worth, MIN_HIT_CREDIT), MAX_HIT_CREDIT)
        self._credit -= cost
        if self._credit <= 0:
            self._credit, self._rests_until = CREDIT_AFTER_REST, now + REST_SECONDS

    def count_refusal(self, refusal: Uncacheable) -> None:
        self.uncached += 1
        self.refusal = refusal

    def rests(self, now: float) -> bool:
        return now < self._rests_until

    def report(self) -> StatementReport:
        return StatementReport(
            statement=self.sql,
            calls=self.hits + self.misses + self.uncached,
            hits=self.hits,
            uncached=self.uncached,
            seconds_saved=self.hits * self.load_seconds / self.misses if self.misses else 0.0,
            reason=self.refusal.reason if self.refusal else None,
            remedy=self.refusal.remedy if self.refusal else None,
        )


class Statements:
    """Keeps the text of a statement only once it recurs, so that one-off texts push nothing out."""

    def __init__(self, clock: Clock) -> None:
        self._known: Store[str, Statement] = Store(
            max_entries=MAX_STATEMENTS, max_bytes=MAX_STATEMENT_BYTES, ttl=math.inf, clock=clock
        )
        self._seen_once: set[int] = set()

    def find(self, sql: str) -> Statement | None:
        entry = self._known.glance(sql)
        if entry is None:
            return None
        self._known.count_hit(entry)
        return entry.value

    def admit(self, sql: str, *, at_once: bool) -> Statement | None:
        """For a read that `find` does not know. `None` the first time, unless `at_once`."""
        if not at_once and hash(sql) not in self._seen_once:
            if len(self._seen_once) >= MAX_SEEN_ONCE:
                self._seen_once = set()
            self._seen_once.add(hash(sql))
            return None
        entry = Entry(Statement(sql), math.inf)
        entry.value.uncached = int(hash(sql) in self._seen_once)
        entry.size = 3 * len(sql)  # with its templates
        self._known.put(sql, entry)
        return entry.value

    def busiest(self, limit: int) -> list[StatementReport]:
        reports = [entry.value.report() for entry in self._known.snapshot().values()]
        return sorted(reports, key=lambda report: report.calls, reverse=True)[:limit]
