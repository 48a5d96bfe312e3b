"""Reads the graph a hop at a time, within caps on rows and time, and runs plans."""

import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from retrieval.graph.language import linking
from retrieval.graph.language.linking import Mention
from retrieval.graph.plan import Constraint, Hop, Plan, Triple, extend, reverse, triple_of
from retrieval.graph.storage import sql
from retrieval.repo.engine import Executor

MAX_RELATIONS = 5000
# Listing what leaves a set of entities may take this many probes for each row that a hop may return.
PROBES_PER_ROW = 10

ONE_SNAPSHOT = text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
_CANCELLED = "57014"
# Every query here is a series of index probes, whatever stale or missing statistics suggest.
_SET_UP = text("""
    SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
        set_config('enable_sort', 'off', true), set_config('jit', 'off', true),
        set_config('plan_cache_mode', 'force_generic_plan', true), set_config('statement_timeout', :ms, true)
""")

Opener = Callable[[], AbstractAsyncContextManager[Executor]]


class OutOfTimeError(Exception):
    pass


@dataclass
class Budget:
    """The caps on one question. They bound reads of the graph, so time spent in models does not count."""

    rows: int
    seconds: float


class Reached(NamedTuple):
    """Where a plan leads, with the number of paths to each entity, and the edges of each hop."""

    paths: Counter[str]
    edges: tuple[Sequence[tuple[str, str]], ...] = ()
    capped: bool = False


@asynccontextmanager
async def snapshot(opener: Opener, budget: Budget) -> AsyncIterator["Walker"]:
    """One snapshot, so that an answer never joins facts that were not true together."""
    async with opener() as executor:
        await executor.execute(ONE_SNAPSHOT)
        walker = Walker(executor, budget)
        yield walker
        budget.seconds = walker.deadline - time.monotonic()


class Walker:
    def __init__(self, executor: Executor, budget: Budget) -> None:
        self.capped = False
        """Whether any read stopped at the cap on rows."""
        self.deadline = time.monotonic() + budget.seconds
        self._executor, self._budget = executor, budget
        self._allowed = float("inf")
        self._reached: dict[Plan, Reached] = {}
        self._leaving: dict[tuple[str, ...], list[Hop]] = {}

    def time_left(self) -> float:
        if (seconds := self.deadline - time.monotonic()) <= 0:
            raise OutOfTimeError
        return seconds

    async def _rows(self, name: str, *, inverse: bool = False, **parameters: object) -> Sequence[Any]:
        try:
            # The server's timeout is for each statement, so it is shortened as time passes.
            if (seconds := self.time_left()) < 0.9 * self._allowed:
                self._allowed = seconds
                await self._executor.execute(_SET_UP, {"ms": str(min(int(seconds * 1000) + 1, 2**31 - 1))})
            return (await self._executor.execute(text(sql.read(name, inverse=inverse)), parameters)).all()
        except DBAPIError as error:
            if getattr(error.orig, "sqlstate", None) == _CANCELLED:
                raise OutOfTimeError from None
            raise

    async def relations(self) -> list[str]:
        return [relation for (relation,) in await self._rows("relations", limit=MAX_RELATIONS)]

    async def sample(self, relations: Sequence[str], each: int) -> list[Triple]:
        return [Triple(*row) for row in await self._rows("sample", relations=relations, each=each)]

    async def mentions(self, question: str) -> set[Mention]:
        spans = linking.spans(question)
        typed = [question[start:end] for start, end in spans]
        whole = {
            Mention(spans[place - 1][0], spans[place - 1][1], entity)
            for inverse in (False, True)
            for place, entity in await self._rows("named", inverse=inverse, spans=typed, limit=500)
        }
        return whole | await self._by_first_name(question, linking.possible_first_names(question, whole))

    async def _by_first_name(self, question: str, spans: Sequence[linking.Span]) -> set[Mention]:
        """A first name counts only if one entity has it."""
        words = [question[start:end] for start, end in spans]
        bearers: dict[linking.Span, set[str]] = defaultdict(set)
        for inverse in (False, True) if words else ():
            for place, entity in await self._rows("first_named", inverse=inverse, words=words):
                bearers[spans[place - 1]].add(entity)
        return {Mention(start, end, *found) for (start, end), found in bearers.items() if len(found) == 1}

    async def other_forms(self, candidates: Mapping[str, Collection[str]]) -> dict[str, set[str]]:
        """For each word, those of its candidates that have its stem in the knowledge base's language."""
        if not any(candidates.values()):
            return {}
        stems: dict[str, set[str]] = defaultdict(set)
        for word, stem in await self._rows("stems", words=list(set(candidates).union(*candidates.values()))):
            stems[word].add(stem)
        return {
            word: forms
            for word, others in candidates.items()
            if (forms := {other for other in others if stems[other] & stems[word]})
        }

    async def held(self, triples: Iterable[Triple]) -> set[Triple]:
        if not (columns := list(zip(*triples, strict=True))):
            return set()
        arrays = dict(zip(("subjects", "relations", "objects"), columns, strict=True))
        return {Triple(*row) for row in await self._rows("held", inverse=False, **arrays)}

    async def leaving(self, entities: Collection[str]) -> list[Hop]:
        key = tuple(sorted(entities))
        if key not in self._leaving:
            hops, limit = [], max(PROBES_PER_ROW * self._budget.rows, MAX_RELATIONS)
            for inverse in (False, True):
                rows = await self._rows("leaving", inverse=inverse, entities=key, limit=limit)
                self.capped |= sum(probes for _, probes in rows) >= limit
                hops += sorted(Hop(relation, inverse) for relation, _ in rows)
            self._leaving[key] = hops
        return self._leaving[key]

    async def constraints(self, plan: Plan, value: str) -> list[Constraint]:
        """The ways in which some of what the plan reaches is tied to the value."""
        arriving = {reverse(hop) for hop in await self.leaving([value])}
        shared = [hop for hop in await self.leaving((await self.run(plan)).paths) if hop in arriving]
        tests = [Constraint(len(plan.hops), hop, value) for hop in shared[:PROBES_PER_ROW]]
        return [test for test in tests if (await self.run(extend(plan, test))).paths]

    async def run(self, plan: Plan) -> Reached:
        if plan not in self._reached:
            self._reached[plan] = await self._run(plan)
        return self._reached[plan]

    async def _run(self, plan: Plan) -> Reached:
        if not plan.hops:
            return Reached(Counter([plan.topic]))
        if plan.constraints and (test := plan.constraints[-1]).after == len(plan.hops):
            before = await self.run(Plan(plan.topic, plan.hops, plan.constraints[:-1]))
            facts = {entity: triple_of(test.hop, entity, test.value) for entity in before.paths}
            held = await self.held(facts.values())
            return before._replace(paths=Counter({e: n for e, n in before.paths.items() if facts[e] in held}))
        before, hop = await self.run(Plan(plan.topic, plan.hops[:-1], plan.constraints)), plan.hops[-1]
        limit = self._budget.rows
        rows = await self._rows(
            "follow",
            inverse=hop.inverse,
            entities=sorted(before.paths),
            relation=hop.relation,
            limit=limit + 1,
        )
        self.capped |= len(rows) > limit
        edges = sorted({(source, target) for source, target in rows[:limit]})
        paths: Counter[str] = Counter()
        for source, target in edges:
            paths[target] += before.paths[source]
        return Reached(paths, (*before.edges, edges), before.capped or len(rows) > limit)


def ranked(plan: Plan, reached: Reached) -> tuple[str, ...]:
    """The values, by number of paths. In a tie the topic comes last, since it is seldom the answer."""
    return tuple(sorted(reached.paths, key=lambda value: (-reached.paths[value], value == plan.topic, value)))


def support(
    plan: Plan, reached: Reached, values: Iterable[str], *, one_path: bool = False
) -> tuple[Triple, ...]:
    """The triples on the way to these values, without the dead ends."""
    wanted, triples = set(values), list[Triple]()
    for done in range(len(plan.hops), 0, -1):
        edges = [edge for edge in reached.edges[done - 1] if edge[1] in wanted][: 1 if one_path else None]
        tests = [test for test in plan.constraints if test.after == done]
        triples[:0] = [triple_of(plan.hops[done - 1], *edge) for edge in edges] + [
            triple_of(test.hop, target, test.value) for test in tests for _, target in edges
        ]
        wanted = {source for source, _ in edges}
    return tuple(dict.fromkeys(triples))
