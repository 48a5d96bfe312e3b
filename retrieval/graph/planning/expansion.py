"""Plans without a language model, by a beam search over the relations of the entities reached."""

import math
from collections.abc import Callable, Sequence
from enum import Enum
from functools import cache
from typing import NamedTuple, TypeVar

from retrieval.graph.plan import MAX_CONSTRAINTS, MAX_HOPS, Plan, extend
from retrieval.graph.planning.scoring import Fit, PlanScorer
from retrieval.graph.storage.walker import Walker
from retrieval.outcome import Step

T = TypeVar("T")

NARROW, WIDE = 3, 10
# Of two equivalent plans, prefer the one that stays under the cap on rows: its answer is complete.
CAPPED_PENALTY = 1.0


class Start(NamedTuple):
    """One entity that the question may be about, with the scorer for plans that start from it."""

    topic: str
    scorer: PlanScorer
    prior: float


class Move(Enum):
    DEEPER = "deeper"
    WIDER = "wider"
    STOP = "stop"


def dispatch(best: Fit | None, depth: int, width: int, *, open_ended: bool, pruned: bool) -> Move:
    """What the search does next.

    `open_ended` says that some plan reached the depth allowed, and `pruned` that the beam dropped some.
    """
    if best is not None and best.settled:
        return Move.STOP
    if open_ended and depth < MAX_HOPS:
        return Move.DEEPER
    return Move.WIDER if pruned and width < WIDE else Move.STOP


async def search(walker: Walker, starts: Sequence[Start], trace: list[Step], *, expand: bool) -> Plan | None:
    beams = [_Beam(walker, start) for start in starts]
    # The search starts at the depth of the closest example's plan.
    closest = max(
        (pick for s in starts for pick in s.scorer.picks[:1]), key=lambda p: p.relevance, default=None
    )
    depth, width = len(closest.example.plan.hops) if closest else 1, NARROW
    while True:
        fits = {plan: fit for beam in beams for plan, fit in (await beam.explore(depth, width)).items()}
        plan = max(fits, key=lambda plan: (fits[plan].objection is None, fits[plan].score), default=None)
        best = fits[plan] if plan else None
        open_ended, pruned = any(len(plan.hops) == depth for plan in fits), any(b.pruned for b in beams)
        move = dispatch(best, depth, width, open_ended=open_ended, pruned=pruned) if expand else Move.STOP
        if best is None:
            found = "no relation here matches the question"
        else:
            found = f"the best is {plan}" + (f", but {best.objection}" if best.objection else "")
        trace.append(Step("expansion", f"to depth {depth} and width {width}, {found}: {move.value}"))
        if move is Move.STOP:
            return plan if best and best.objection is None else None
        depth, width = (depth + 1, width) if move is Move.DEEPER else (depth, WIDE)


class _Beam:
    def __init__(self, walker: Walker, start: Start) -> None:
        self.pruned = False
        self._walker, self._start = walker, start
        self._promise, self._fit = self._timed(start.scorer.promise), self._timed(start.scorer.fit)

    def _timed(self, score: Callable[[Plan], T]) -> Callable[[Plan], T]:
        @cache
        def timed(plan: Plan) -> T:
            self._walker.time_left()
            return score(plan)

        return timed

    async def explore(self, depth: int, width: int) -> dict[Plan, Fit]:
        walker, fits = self._walker, {}
        level, self.pruned = [Plan(self._start.topic)], False
        for _ in range(depth):
            longer = [
                extend(p, hop) for p in level for hop in await walker.leaving((await walker.run(p)).paths)
            ]
            longer = [plan for plan in longer if self._promise(plan) > -math.inf]
            level = await self._constrained(self._best(longer, width), width)
            for plan in {*longer, *level}:
                fit, parsed = self._fit(plan), self._start.scorer.parsed
                doubtful = parsed.expects_kind and not (fit.objection or fit.taught)
                if doubtful and not parsed.admits((await walker.run(plan)).paths):
                    fit = Fit(fit.score, "it leads to another kind of thing than was asked for")
                capped = bool(plan.constraints) and (await walker.run(plan)).capped
                fits[plan] = fit._replace(score=fit.score + self._start.prior - CAPPED_PENALTY * capped)
        return dict(sorted(fits.items(), key=lambda item: str(item[0])))

    def _best(self, plans: Sequence[Plan], width: int) -> list[Plan]:
        self.pruned |= len(plans) > width
        return sorted(plans, key=self._promise, reverse=True)[:width]

    async def _constrained(self, plans: list[Plan], width: int) -> list[Plan]:
        """The plans, and the best of them with constraints added."""
        values, narrowed = self._start.scorer.values, list[Plan]()
        for value, places in values.items():
            for plan in [*plans, *narrowed]:
                free = all(set(places).isdisjoint(values[test.value]) for test in plan.constraints)
                if free and len(plan.constraints) < MAX_CONSTRAINTS:
                    narrowed += [extend(plan, test) for test in await self._walker.constraints(plan, value)]
            narrowed = self._best([plan for plan in narrowed if self._promise(plan) > -math.inf], width)
        return plans + narrowed
