"""Takes one request through the stages."""

import logging
import math
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from retrieval.cache import TtlCache
from retrieval.models.protocols import ModelError
from retrieval.outcome import SearchOutcome, Step
from retrieval.pipeline import candidates, evidence, hints
from retrieval.pipeline.assembly import as_evidence, assemble
from retrieval.pipeline.evidence import Block, Rules
from retrieval.pipeline.model_caches import CachedEmbedder, CachedReranker
from retrieval.pipeline.proof import Bar, Basis
from retrieval.repo import search
from retrieval.repo.engine import Executor
from retrieval.repo.search import Corpus
from retrieval.request import Request, Restriction
from retrieval.schema import passage_text
from retrieval.scoring import PassageScorer, Vector, Weights

logger = logging.getLogger("pgfresh")

# Below this, the best result under a hinted filter is not trusted to be the best there is.
WEAK = 0.3
# How many blocks the reranker and MMR choose from, at least.
WIDE_POOL = 20

_reported: TtlCache[str, bool] = TtlCache(max_entries=16, ttl_seconds=60)

Reading = Callable[[], AbstractAsyncContextManager[Executor]]


class Result(NamedTuple):
    outcome: SearchOutcome
    basis: Basis | None = None


@dataclass(kw_only=True)
class Pipeline:
    embedder: CachedEmbedder | None
    reranker: CachedReranker | None
    weights: Weights
    min_similarity: float
    mmr_lambda: float | None
    budget: int
    pgvector: bool = False
    """As the last search found it. If so, the next embeds before it takes a connection."""

    @cached_property
    def signature(self) -> str:
        """Everything here that can change a result."""
        models = [model and model.name for model in (self.embedder, self.reranker)]
        return repr((*models, self.weights, self.min_similarity, self.mmr_lambda, self.budget))

    async def run(self, request: Request, reading: Reading, *, borrowed: bool) -> Result:
        """`borrowed` says that the transaction is the caller's, and must be left as it was."""
        return await _Run(self, request).run(reading, borrowed)


class _Run:
    def __init__(self, pipeline: Pipeline, request: Request) -> None:
        self.pipeline = pipeline
        self.request = request
        self.embedder = pipeline.embedder if pipeline.weights.dense else None
        self.trace: list[Step] = []
        self.degraded = False
        self.members: set[int] = set()
        self.bars: list[Bar] = []
        wide = pipeline.reranker is not None or pipeline.mmr_lambda is not None
        self.places = max(WIDE_POOL, request.top_k + WIDE_POOL // 2) if wide else request.top_k

    async def run(self, reading: Reading, borrowed: bool) -> Result:
        pipeline, request = self.pipeline, self.request
        early = pipeline.pgvector
        vector = await self._embed() if early else None
        async with reading() as executor:
            corpus = await search.read_corpus(executor, request.text)
            pipeline.pgvector = corpus.pgvector
            if self.embedder and not corpus.pgvector:
                vector = None
                self._note("candidates", "words only: the database has no pgvector (see `pgfresh doctor`)")
            elif not early:
                vector = await self._embed()
            scorer = candidates.make_scorer(corpus, vector, pipeline.weights, pipeline.min_similarity)
            types_given = request.restriction.entity_types is not None
            rules = Rules(
                request.boosts,
                hints.derive(request.text, corpus.terms, corpus.types, types_given=types_given),
            )
            pool = await self._attempts(executor, corpus, scorer, rules)
            passages = [block.passage for block in pool]
            summaries = await search.read_summaries(executor, passages) if corpus.summaries and pool else {}
            if borrowed and vector is not None:
                await search.restore_settings(executor, corpus)

        blocks = await self._refine(pool)
        shown = [as_evidence(b, *summaries.get(b.passage.entity_id, (None, None))) for b in blocks]
        outcome = assemble(shown, self.trace, pipeline.budget, degraded=self.degraded)
        if len(corpus.types) >= search.MAX_TYPES:
            return Result(outcome)  # what it depends on is not all in the basis
        members = frozenset((*self.members, *rules.hints.witnesses))
        return Result(outcome, Basis(scorer, self._model, rules, members, tuple(self.bars), corpus.pgvector))

    @property
    def _model(self) -> str | None:
        return self.embedder.name if self.embedder else None

    async def _embed(self) -> Vector | None:
        if self.embedder is None:
            self._note("candidates", "words only: no embedding model is in use")
            return None
        try:
            [vector] = await self.embedder.embed([self.request.text])
        except ModelError as error:
            self._degrade("candidates", "words only", error)
            return None
        if not vector.any():
            self._note("candidates", "words only: the embedding model cannot read this query")
            return None
        return vector

    async def _attempts(
        self, executor: Executor, corpus: Corpus, scorer: PassageScorer, rules: Rules
    ) -> list[Block]:
        async def attempt(label: str, restriction: Restriction) -> tuple[list[Block], float]:
            passages = await candidates.gather(
                executor, corpus, scorer, self._model, restriction, rules.boosts, self.places
            )
            pool = evidence.rank(passages, scorer, rules, self.places)
            self.members.update(block.passage.entity_id for block in pool)
            self.bars.append(Bar(restriction, pool[-1].score if len(pool) == self.places else -math.inf))
            best = max((block.relevance for block in pool), default=0.0)
            self._note(
                "candidates", f"{label}: " + (f"{len(pool)} kept, best {best:.2f}" if pool else "none")
            )
            return pool, best

        given = self.request.restriction
        if types := rules.hints.types:
            self._note("hints", f"the query names the type {', '.join(types)}")
            pool, best = await attempt("with the hinted type", given._replace(entity_types=types))
            if best >= WEAK:
                return pool
            return (await attempt("that was weak, so again without the hint", given))[0]
        self._note("hints", "no type filter was hinted")
        return (await attempt("with the filters given" if given.filters else "as asked", given))[0]

    async def _refine(self, blocks: list[Block]) -> list[Block]:
        pipeline, top_k = self.pipeline, self.request.top_k
        self.trace += evidence.moves("rules", evidence.without_rules(blocks), blocks, top_k)
        if pipeline.reranker and blocks:
            texts = [passage_text(b.passage.title, b.passage.heading, b.passage.content) for b in blocks]
            try:
                scores = await pipeline.reranker.score(self.request.text, texts)
            except ModelError as error:
                self._degrade("evidence", "not reranked", error)
            else:
                if len(set(scores)) > 1:  # all equal means that it cannot read the query
                    before, blocks = blocks, evidence.rerank(blocks, scores)
                    self.trace += evidence.moves("the reranker", before, blocks, top_k)
        if pipeline.mmr_lambda is not None:
            before, blocks = blocks, evidence.diversify(blocks, pipeline.mmr_lambda, top_k)
            self.trace += evidence.moves("diversity (MMR)", before, blocks, top_k)
        if blocks:
            self._note("evidence", ", ".join(f"{b.passage.key} {b.score:.3f}" for b in blocks[:top_k]))
        return blocks[:top_k]

    def _note(self, stage: str, detail: str) -> None:
        self.trace.append(Step(stage, detail))

    def _degrade(self, stage: str, consequence: str, error: ModelError) -> None:
        self.degraded = True
        self._note(stage, f"{consequence}: {error}")
        if _reported.get(str(error)) is None:
            _reported.set(str(error), True)
            logger.warning("Search is degraded (%s). %s", consequence, error)
