"""One question, from its text to an answer: link, parse, recall examples, plan, and run the plan."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from retrieval.graph.language import linking
from retrieval.graph.language.relations import Catalog
from retrieval.graph.learning.examples import Example, Lessons, Pick
from retrieval.graph.plan import Answer, Plan
from retrieval.graph.planning import expansion
from retrieval.graph.planning.expansion import Start
from retrieval.graph.planning.interpretation import Interpretation, interpret, unknown_words
from retrieval.graph.planning.model_planner import ModelPlanner
from retrieval.graph.planning.scoring import PlanScorer
from retrieval.graph.storage.memory import Memory
from retrieval.graph.storage.walker import Budget, Opener, OutOfTimeError, Walker, ranked, snapshot, support
from retrieval.models.protocols import LanguageModel, ModelError
from retrieval.outcome import Step


class Options(NamedTuple):
    """Everything but the question and the tables that can change an answer."""

    planner: str
    mmr_lambda: float
    indexed: bool
    expand: bool
    max_rows: int
    max_seconds: float


@dataclass
class Upkeep:
    """What answering found out about stored plans, by id. It is written afterwards."""

    used: set[int] = field(default_factory=set)
    broken: set[int] = field(default_factory=set)
    mended: set[int] = field(default_factory=set)


class Answering:
    def __init__(self, question: str, options: Options, memory: Memory, model: LanguageModel | None) -> None:
        self.upkeep = Upkeep()
        self.repeatable = True
        """False if a model failed or time ran out, so that another try might do better."""
        self._question, self._options, self._memory, self._model = question, options, memory, model
        self._budget = Budget(options.max_rows, options.max_seconds)
        self._trace: list[Step] = []
        self._degraded = False

    async def run(self, opener: Opener) -> Answer:
        try:
            return await self._run(opener)
        except OutOfTimeError:
            self.repeatable = False
            self._note("cap", f"capped at {self._options.max_seconds:g} seconds")
            return self._answer(capped=True)

    async def _run(self, opener: Opener) -> Answer:
        look = partial(snapshot, opener, self._budget)
        catalog, lessons = await self._memory.catalog(self._budget), await self._memory.lessons()
        async with look() as walker:
            meanings, forms = await self._interpret(walker, lessons, catalog)
            picks = [await self._recall(walker, meaning, lessons) for meaning in meanings]
        if not meanings:
            self._note("reading", "the question names no entity of the graph")
            return self._answer()
        unknown: dict[str, dict[str, float]] = {
            word: catalog.labels_with(forms[word]) if word in forms else {}
            for word in unknown_words(meanings, lessons, catalog)
        }
        try:
            unknown |= await self._memory.synonyms([word for word in unknown if not unknown[word]], catalog)
        except ModelError as error:
            self._do_without(error)
        starts = [
            Start(
                meaning.topic.entity,
                PlanScorer(meaning.parsed, lessons, own, meaning.values, unknown),
                meaning.prior,
            )
            for meaning, own in zip(meanings, picks, strict=True)
        ]
        if self._model is not None:
            try:
                planner = ModelPlanner(self._model, look, self._question, self._trace)
                plan = await planner.plan(starts, expand=self._options.expand)
            except ModelError as error:
                self._do_without(error)
            else:
                async with look() as walker:
                    return await self._execute(walker, plan, starts, capped=planner.capped)
        async with look() as walker:
            plan = await expansion.search(walker, starts, self._trace, expand=self._options.expand)
            return await self._execute(walker, plan, starts, capped=walker.capped)

    async def _interpret(
        self, walker: Walker, lessons: Lessons, catalog: Catalog
    ) -> tuple[list[Interpretation], dict[str, set[str]]]:
        """Also gives, for unknown words, the words of relations and examples that have the same stem."""
        mentions = linking.choose(self._question, await walker.mentions(self._question))
        meanings = interpret(self._question, mentions, lessons, catalog, {})
        forms = await walker.other_forms(
            {
                word: catalog.starting_like(word) | lessons.vocabulary.starting_like(word)
                for word in unknown_words(meanings, lessons, catalog)
            }
        )
        # A relation's own word is not put in its place, as the ending tells which way to read the relation.
        taught = {
            word: min(others) for word, others in forms.items() if not any(map(catalog.has_word, others))
        }
        return interpret(self._question, mentions, lessons, catalog, taught) if taught else meanings, forms

    async def _recall(self, walker: Walker, meaning: Interpretation, lessons: Lessons) -> list[Pick]:
        """The closest examples whose plans still run. Notes which to retire, and which to bring back."""
        indexed, mmr_lambda = self._options.indexed, self._options.mmr_lambda
        level, picks = lessons.index.pick(meaning.parsed, indexed=indexed, mmr_lambda=mmr_lambda)
        _, retired = lessons.retired.pick(meaning.parsed, indexed=indexed, mmr_lambda=mmr_lambda)
        running = await _running(walker, [pick.example for pick in (*picks, *retired)])
        self.upkeep.broken |= {pick.example.id for pick in picks} - running
        self.upkeep.mended |= {pick.example.id for pick in retired} & running
        picks = [pick for pick in picks if pick.example.id in running]
        self._note("reading", str(meaning))
        shown = "; ".join(" ".join(map(str, pick.example.plan.hops)) for pick in picks)
        self._note("examples", f"{len(picks)} from the index level {level!r}: {shown}" if picks else "none")
        return picks

    async def _execute(
        self, walker: Walker, plan: Plan | None, starts: Sequence[Start], *, capped: bool
    ) -> Answer:
        """`capped` tells whether planning met a cap, which matters only if it came to nothing."""
        reached = await walker.run(plan) if plan else None
        if reached and reached.paths:
            capped = reached.capped
        if capped:
            self._note("cap", f"capped at {self._options.max_rows:,} rows a hop")
        if plan is None or reached is None or not reached.paths:
            self._note("answer", "the graph does not support one")
            return self._answer(capped=capped)
        examples = (pick.example for start in starts for pick in start.scorer.picks)
        self.upkeep.used |= {example.id for example in examples if example.plan.hops == plan.hops}
        values = ranked(plan, reached)
        self._note("answer", f"{len(values):,} found by {plan}")
        return Answer(
            question=self._question,
            found=True,
            values=values,
            plan=plan,
            triples=support(plan, reached, values),
            capped=capped,
            degraded=self._degraded,
            trace=tuple(self._trace),
        )

    def _answer(self, *, capped: bool = False) -> Answer:
        return Answer(
            question=self._question, capped=capped, degraded=self._degraded, trace=tuple(self._trace)
        )

    def _do_without(self, error: ModelError) -> None:
        self._degraded, self.repeatable = True, False
        self._note("model", f"planned without it: {error}")

    def _note(self, stage: str, detail: str) -> None:
        self._trace.append(Step(stage, detail))


async def _running(walker: Walker, examples: Sequence[Example]) -> set[int]:
    """The ids of the examples whose plans lead somewhere. Only those that lost a witness are run."""
    held = await walker.held(triple for example in examples for triple in example.witness)
    return {
        example.id
        for example in examples
        if held.issuperset(example.witness) or (await walker.run(example.plan)).paths
    }
