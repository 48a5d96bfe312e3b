"""Each recurring statement's record: its counts for the report, and whether it is worth trying. No I/O."""

import math
import re
from collections.abc import Hashable
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

from pgfresh.connections.wire import WRITE, Binding, Effect
from pgfresh.core.patience import Pace
from pgfresh.core.reports import Report, Tally
from pgfresh.core.store import Entry, Store
from pgfresh.queries import lists
from pgfresh.queries.discovery import first_look
from pgfresh.queries.discovery.lexing import names_in
from pgfresh.queries.parameters import Template
from pgfresh.queries.plans import Plan
from pgfresh.values.sizes import size_of

# Statements and plans may take this share of `max_bytes`, and results have whatever they leave.
SHARE_OF_BYTES = 1 / 3
# What a record or a plan takes besides its text and findings, and what a text takes that was seen once.
BYTES_OF_A_RECORD, BYTES_OF_A_SIGHTING = 2200, 100
# Each combination of parameter types is examined by itself.
MAX_SHAPES = 16

# A statement is tried while it has credit, which hits earn and misses spend.
FULL_CREDIT = 2048
# A hit earns as many misses as the time that it saves would pay for, within these bounds.
SECONDS_ADDED_BY_A_MISS = 0.0001
MIN_HIT_CREDIT, MAX_HIT_CREDIT = 4, 64
REST_SECONDS = 10.0
CREDIT_AFTER_REST = 256

_COMMIT = re.compile(r"\b(?:commit|end)\b", re.IGNORECASE)
_SAVEPOINT = re.compile(r"\s*(?:savepoint|release)\b", re.IGNORECASE)
_FOR_THE_SERVER = re.compile(
    r"""\b(?: pg_\w+ | information_schema | set_config | nextval | setval
           | insert | update | delete | for\s+(?:key\s+)?share )\b
      | ^\s*select\s+(?:now\(\)|version\(\)|current_\w+)[\s;]*$""",
    re.VERBOSE,
)


def may_expect_hits(sql: str) -> bool:
    """Not if it seems to write, lock, set something or ask about the server. It only decides a warning."""
    text = sql.lower()
    return "select" in text and not _FOR_THE_SERVER.search(text)


def effect_of(sql: object) -> Effect | None:
    """As far as its text tells. `None` for a statement that may be a pure read."""
    if type(sql) is not str:
        return Effect.UNKNOWN
    if WRITE.match(sql):
        return Effect.WRITE
    if (kind := first_look(sql)) == "read":
        return None
    if kind == "transaction" and _SAVEPOINT.match(sql):
        return Effect.NOTHING
    return Effect.COMMIT if _COMMIT.search(sql) else Effect.UNKNOWN


def cost_of_miss(*, futile: bool, pooled: bool) -> int:
    """A miss is futile if it first caught up for an entry that was outdated, or if it cannot be stored."""
    return 1 + 16 * futile + 4 * pooled


class Statement:
    def __init__(self, sql: str) -> None:
        self.sql = sql
        self.hits = self.misses = 0
        self.pace = Pace()
        self.tally = Tally(sql, "query")
        self.refused_by: Plan | None = None
        """Its latest plan, as long as no session has had a plan that could be followed."""
        self._was_followed = False
        self.being_examined = False
        self._shapes: set[int] = set()
        self._credit: float = FULL_CREDIT
        self._hit_credit: float = MIN_HIT_CREDIT
        self._rests_until = -math.inf

    @cached_property
    def family(self) -> int:
        """The same for all statements that are made of the same words."""
        return hash(frozenset(names_in(re.sub(r"%\([^)]*\)s", "", self.sql))))

    @cached_property
    def may_expect_hits(self) -> bool:
        return may_expect_hits(self.sql)

    @property
    def was_examined(self) -> bool:
        return bool(self._shapes)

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
        if self._credit < FULL_CREDIT:
            self._credit = min(self._credit + self._hit_credit, FULL_CREDIT)

    def count_miss(self, cost: int, now: float) -> None:
        self.misses += 1
        worth = self.pace.usual / SECONDS_ADDED_BY_A_MISS
        self._hit_credit = min(max(worth, MIN_HIT_CREDIT), MAX_HIT_CREDIT)
        self._credit -= cost
        if self._credit <= 0:
            self._credit, self._rests_until = CREDIT_AFTER_REST, now + REST_SECONDS

    def rests(self, now: float) -> bool:
        return now < self._rests_until

    def report(self) -> Report:
        calls = self.hits + self.misses + self.tally.uncached
        return self.tally.report(hits=self.hits, calls=calls, usual_seconds=self.pace.usual)


class Spelling:
    """One text of a statement. It has another for each length of its IN lists."""

    def __init__(self, sql: str, statement: Statement) -> None:
        self.statement = statement
        self._sql = sql
        self._templates: dict[tuple[Binding, bool], Template] = {}

    def template(self, binding: Binding, has_values: bool) -> Template:
        key = binding, has_values
        if key not in self._templates:
            self._templates[key] = Template.parse(self._sql, binding, has_values=has_values)
        return self._templates[key]


class Statements:
    """Keeps the text of a statement only once it recurs, so that one-off texts push nothing out."""

    def __init__(self, results: Store[Any, Any]) -> None:
        self._results = results
        self.known: Store[Hashable, Any] = Store(
            max_entries=2**31,
            max_bytes=math.ceil(results.max_bytes * SHARE_OF_BYTES),
            ttl=math.inf,
            clock=results.clock,
        )
        """A `Spelling` under each text, and a `Plan` under each form that one has for some sessions."""
        results.beside.append(self.known)
        self._with_lists = WeakValueDictionary[str, Statement]()
        self._seen_once: set[int] = set()
        self._most_seen_once = max(256, results.max_bytes // 25 // BYTES_OF_A_SIGHTING)

    def find(self, sql: object) -> Spelling | None:
        return self._use(sql) if type(sql) is str else None

    def plan(self, key: tuple[Hashable, ...]) -> Plan | None:
        return self._use(key)  # type: ignore[no-any-return]

    def _use(self, key: Hashable) -> Any:
        if (entry := self.known.glance(key)) is None:
            return None
        entry.used = next(self.known.ticks)
        return entry.value

    def admit(self, sql: str, *, at_once: bool) -> Spelling | None:
        """For a read that `find` does not know. `None` the first time, unless `at_once`."""
        identity = lists.identity(sql)
        statement = self._with_lists.get(identity or "")
        recurs = self.recurs(sql if statement else identity or sql)
        if statement and not recurs:
            return Spelling(sql, statement)
        if statement is None:
            if not (recurs or at_once):
                return None
            statement = Statement(lists.shortened(sql) if identity else sql)
            statement.tally.uncached = int(recurs)
            if identity:
                self._with_lists[identity] = statement
        spelling = Spelling(sql, statement)
        self._keep(sql, spelling, (10 if identity else 3) * len(sql))  # with its templates
        return spelling

    def recurs(self, sighting: Hashable) -> bool:
        if hash(sighting) in self._seen_once:
            return True
        if len(self._seen_once) >= self._most_seen_once:
            self._seen_once = set()
        self._seen_once.add(hash(sighting))
        return False

    def keep_plan(self, key: tuple[Hashable, ...], plan: Plan) -> None:
        self._keep(key, plan, size_of(key[:2], plan.finding, plan.premise and plan.premise.names))

    def _keep(self, key: Hashable, value: object, size: int) -> None:
        entry = Entry(value, math.inf)
        entry.size = size + BYTES_OF_A_RECORD
        self.known.put(key, entry)
        self._results.trim()

    def reports(self) -> list[Report]:
        known = [entry.value for entry in self.known.snapshot().values()]
        statements = dict.fromkeys(each.statement for each in known if isinstance(each, Spelling))
        return [each.report() for each in statements]
