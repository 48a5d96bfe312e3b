"""Takes one request through the stages."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

from pgfresh.core.store import Store
from retrieval.filters import Restriction
from retrieval.models.protocols import ModelError
from retrieval.outcome import SearchOutcome, Step
from retrieval.repo import listing, passages, search
from retrieval.repo.engine import Executor
from retrieval.repo.search import Candidate, Corpus
from retrieval.repo.vectors import Space
from retrieval.request import Request
from retrieval.schema import passage_text
from retrieval.scoring import PassageScorer, Vector, Weights
from retrieval.search import candidates, evidence, hidden, hints
from retrieval.search.assembly import Findings, as_evidence, assemble
from retrieval.search.evidence import Block, Rules
from retrieval.search.model_caches import CachedEmbedder, CachedReranker
from retrieval.search.offers import EARNED, make_offers
from retrieval.search.proof import Basis
from retrieval.search.vocabulary import Vocabulary, look_up, typed_words
from retrieval.search.weakness import Judge

logger = logging.getLogger("pgfresh")

# How many blocks the reranker and MMR choose from, at least. So many entities are also read whole.
WIDE_POOL = 20

_reported: Store[str, bool] = Store(max_entries=16, ttl=60)

Reading = Callable[[], AbstractAsyncContextManager[Executor]]


class Result(NamedTuple):
    outcome: SearchOutcome
    findings: Findings
    basis: Basis | None = None


class Proposed(NamedTuple):
    """The candidates for a query, and what they were chosen by."""

    corpus: Corpus
    scorer: PassageScorer
    space: Space | None
    found: list[Candidate]


@dataclass(kw_only=True)
class Pipeline:
    embedder: CachedEmbedder | None
    reranker: CachedReranker | None
    weights: Weights
    min_similarity: float
    mmr_lambda: float | None
    budget: int
    pgvector: bool = False
    """As the last search found it, since the next embeds before it takes a connection."""

    @cached_property
    def signature(self) -> str:
        """Everything here that can change a result."""
        models = [model and model.name for model in (self.embedder, self.reranker)]
        return repr((*models, self.weights, self.min_similarity, self.mmr_lambda, self.budget))

    async def run(self, request: Request, reading: Reading, *, borrowed: bool) -> Result:
        """`borrowed` says that the transaction is the caller's, and must be left as it was."""
        return await _Run(self, request).run(reading, borrowed)

    def result(self, findings: Findings, basis: Basis | None = None) -> Result:
        return Result(assemble(findings, findings.budget or self.budget)[0], findings, basis)


class _Run:
    def __init__(self, pipeline: Pipeline, request: Request) -> None:
        self.pipeline = pipeline
        self.request = request
        self.embedder = pipeline.embedder if pipeline.weights.dense else None
        self.trace: list[Step] = []
        self.degraded = False
        # The query's everyday words, if the model can tell them.
        self.common: set[str] | None = None
        # The reranker and MMR reorder within windows that are the same for every page. A pool that grew
        # with the offset would give some entities twice, and others never.
        self.window = max(WIDE_POOL, request.top_k + WIDE_POOL // 2)
        step = 1 if pipeline.reranker is None and pipeline.mmr_lambda is None else self.window
        self.places = math.ceil((request.offset + request.top_k) / step) * step
        self.skipped = request.offset // step * step
        # Where the page starts and ends, among the entities after those skipped.
        self.start = request.offset - self.skipped
        self.end = self.start + request.top_k

    async def run(self, reading: Reading, borrowed: bool) -> Result:
        pipeline, request = self.pipeline, self.request
        reuse_plans = not borrowed and request.restriction == Restriction()
        expected = pipeline.pgvector
        vector = await self._embed(pgvector=expected)
        async with reading() as executor:
            corpus = await search.read_corpus(executor, request.text, reuse_plans=reuse_plans)
            pipeline.pgvector = corpus.pgvector
            if as_expected := self.embedder is None or corpus.pgvector == expected:
                backlog = await hidden.before_gathering(executor, request, corpus)
                proposed, words = await self._propose_as_spelled(executor, corpus, vector)
                blocks, basis = await self._read(executor, proposed, words)
                withheld = await hidden.after_gathering(executor, request, corpus, backlog, basis)
                unknown: tuple[str, ...] = ()
                excluded = not basis.members and await listing.filters_pass_none(
                    executor, request.restriction, request.pin
                )
                if not basis.members:
                    unknown = await listing.unknown_attributes(executor, request.restriction, request.pin)
                if borrowed and vector is not None:
                    await search.restore_settings(executor, corpus)
        if not as_expected:
            # Begun again, so that no transaction stands idle while the model loads and works.
            return await pipeline.run(request, reading, borrowed=borrowed)

        found = bool(basis.members if request.offset else blocks)
        blocks = await self._refine(blocks, basis.rules)
        if request.min_score is None:
            weak = bool(blocks) and await self._is_weak(blocks, proposed, words)
        else:
            reaching = [block for block in blocks if block.score >= request.min_score]
            weak, blocks = found and not reaching and not request.offset, reaching
        if blocks:
            self._note("evidence", ", ".join(f"{block.entity.key} {block.score:.3f}" for block in blocks))
        findings = Findings(
            trace=tuple(self.trace),
            found=found,
            weak=weak,
            degraded=self.degraded,
            evidence=tuple(map(as_evidence, blocks)),
            offers=make_offers(blocks, request.budget or pipeline.budget, request.min_score),
            shares=basis.scorer.shares,
            unknown_terms=tuple(words.unknown),
            corrections=words.spellings,
            incomplete=withheld.could_answer(answered=found and not weak),
            unknown_attributes=unknown,
            filters_pass_none=excluded,
            budget=request.budget,
        )
        # While passages are in several languages, the query's terms depend on which are left.
        # An incomplete result has no proof either, since it must end with the sync of any hidden document.
        provable = len(corpus.analyses) == 1 and not findings.incomplete
        return pipeline.result(findings, basis if provable else None)

    async def _embed(self, *, pgvector: bool) -> Vector | None:
        if self.embedder is None:
            self._note("candidates", "words only: no embedding model is in use")
            return None
        if not pgvector:
            self._note("candidates", "words only: the database has no pgvector (see `pgfresh doctor`)")
            return None
        try:
            vector = await self.embedder.embed_query(self.request.text)
            common = await self.embedder.common_among(typed_words(self.request.text))
        except ModelError as error:
            self._degrade("candidates", "words only", error)
            return None
        if not vector.any():
            self._note("candidates", "words only: the embedding model cannot read this query")
            return None
        self.common = common
        return vector

    async def _propose_as_spelled(
        self, executor: Executor, corpus: Corpus, vector: Vector | None
    ) -> tuple[Proposed, Vocabulary]:
        """Asks for candidates a second time if a near spelling changes the query."""
        request = self.request
        proposed = await self._propose(executor, corpus, vector)
        common, pinned = self.common or set(), bool(request.pin)
        words = await look_up(
            executor, request.text, corpus.terms, proposed.found, request.restriction, common, pinned=pinned
        )
        if words.corrections:
            corpus = await search.read_corpus(executor, words.corrected(request.text), reuse_plans=False)
        if pinned:  # or the scores would tell that another tenant has such a word
            corpus = corpus.lacking(words.absent)
        if corpus is not proposed.corpus:
            proposed = await self._propose(executor, corpus, vector, proposed)
        return proposed, words

    async def _propose(
        self, executor: Executor, corpus: Corpus, vector: Vector | None, earlier: Proposed | None = None
    ) -> Proposed:
        pipeline, request = self.pipeline, self.request
        scorer = candidates.make_scorer(corpus, vector, pipeline.weights, pipeline.min_similarity)
        if earlier and scorer.shares.keys() == earlier.scorer.shares.keys():
            return earlier._replace(corpus=corpus, scorer=scorer)
        space = None if self.embedder is None or vector is None else (self.embedder.name, len(vector))
        found = await candidates.gather(
            executor, corpus, scorer, space, request.restriction, request.boosts, self.places
        )
        return Proposed(corpus, scorer, space, found)

    async def _read(
        self, executor: Executor, proposed: Proposed, words: Vocabulary
    ) -> tuple[list[Block], Basis]:
        """Chooses entities among the candidates, then reads them."""
        request, restriction = self.request, self.request.restriction
        corpus, scorer, space, found = proposed
        types_given = restriction.entity_types is not None
        hinted = hints.derive(words.corrected(request.text), corpus.terms, types_given=types_given)
        rules = Rules(request.boosts, hinted)
        rated = evidence.relevant(found, scorer)
        pool = evidence.choose(rated, rules, self.places)

        due = pool[self.skipped :]
        whole = {place.entity_id: number % self.window < WIDE_POOL for number, place in enumerate(due)}
        # A passage below its entity's floor could earn no place in the context.
        floors = {place.entity_id: EARNED * place.relevance for place in due if whole[place.entity_id]}
        matches = {place.chunk_id for place in due}
        matches.update(c.chunk_id for c, relevance in rated if relevance >= floors.get(c.entity_id, math.inf))
        blocks = []
        if due:
            terms = list(scorer.shares)
            known = {c.content_hash: c.features for c in found if c.entity_id in whole}
            entities = await passages.read_entities(
                executor, whole, matches, known, terms, space, restriction
            )
            blocks = evidence.rank(entities, scorer, rules)
        label = "with the filters given" if restriction.filters else "as asked"
        self._note("candidates", f"{label}: {len(pool) or 'none'} kept")

        members = frozenset(place.entity_id for place in pool)
        bar = pool[-1].score if len(pool) == self.places else -math.inf
        if in_part := [floors[b.entity.id] for b in blocks if b.entity.in_part and b.entity.id in floors]:
            # A long document is read around its candidates, and any entity's passages can crowd those out.
            floor = min(in_part)
            members |= {c.entity_id for c, relevance in rated if relevance >= floor}
            bar = min(bar, floor + min([0, *rules.boosts.values()]))
        model = self.embedder.name if self.embedder else None
        witnesses, awaited = frozenset(words.witnesses(members)), " ".join(words.absent | words.near)
        return blocks, Basis(
            scorer, model, rules, members, restriction, bar, corpus.pgvector, witnesses, awaited
        )

    async def _refine(self, blocks: list[Block], rules: Rules) -> list[Block]:
        """The page that was asked for, in its final order."""
        pipeline, request = self.pipeline, self.request
        self.trace += evidence.moves("rules", evidence.without_rules(blocks), blocks, self.end)
        if pipeline.reranker and blocks:
            texts = [
                passage_text(b.entity.title, b.best.passage.heading, b.best.passage.content) for b in blocks
            ]
            try:
                scores = await pipeline.reranker.score(request.text, texts)
            except ModelError as error:
                self._degrade("evidence", "not reranked", error)
            else:
                if len(set(scores)) > 1:  # all equal means that it cannot read the query
                    windows = (evidence.rerank(blocks[at], scores[at]) for at in self._windows(blocks))
                    before, blocks = blocks, list(chain(*windows))
                    self.trace += evidence.moves("the reranker", before, blocks, self.end)
        if pipeline.mmr_lambda is not None:
            share = pipeline.mmr_lambda
            windows = (
                evidence.diversify(blocks[at], share, self.end - at.start) for at in self._windows(blocks)
            )
            before, blocks = blocks, list(chain(*windows))
            self.trace += evidence.moves("diversity (MMR)", before, blocks, self.end)
        page = blocks[self.start : self.end]
        hinted = evidence.favour_named_types(page, rules.hints)
        self.trace += evidence.moves("a type that the query names", page, hinted, self.end)
        return hinted

    def _windows(self, blocks: Sequence[Block]) -> list[slice]:
        return [slice(start, start + self.window) for start in range(0, len(blocks), self.window)]

    async def _is_weak(self, blocks: Sequence[Block], proposed: Proposed, words: Vocabulary) -> bool:
        judge = Judge(
            query=self.request.text,
            corpus=proposed.corpus,
            scorer=proposed.scorer,
            words=words,
            common=self.common,
            embedder=self.embedder if proposed.space else None,
            degrade=partial(self._degrade, "evidence", "judged by words only"),
        )
        if objection := await judge.objection(blocks):
            self._note("evidence", f"weak: {objection}")
        return objection is not None

    def _note(self, stage: str, detail: str) -> None:
        self.trace.append(Step(stage, detail))

    def _degrade(self, stage: str, consequence: str, error: ModelError) -> None:
        self.degraded = True
        self._note(stage, f"{consequence}: {error}")
        if _reported.get(str(error)) is None:
            _reported.set(str(error), True)
            logger.warning("Search is degraded (%s). %s", consequence, error)
