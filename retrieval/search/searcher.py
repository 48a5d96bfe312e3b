"""One search, from the caches outwards: results, similar queries, then the pipeline."""

import inspect
import logging
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import replace
from functools import partial

from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession

from db_triggers.freshness.waiting import Feed
from pgfresh.connections.guard import Guard
from pgfresh.connections.usage import Usage
from pgfresh.core.calls import Call
from pgfresh.core.hit import enclosing_load
from pgfresh.core.loads import Load
from pgfresh.core.memo import Memo
from retrieval.models.protocols import Embedder, ModelError, Reranker
from retrieval.outcome import Layer, SearchOutcome, SearchRecord, Step
from retrieval.repo.gaps import GapRecorder
from retrieval.request import Request
from retrieval.schema import SOURCES_WITNESS, WATCHES
from retrieval.scoring import Vector, Weights
from retrieval.search.assembly import Findings
from retrieval.search.conversation import Conversation, history_of
from retrieval.search.layers import Layers
from retrieval.search.model_caches import CachedEmbedder, CachedReranker
from retrieval.search.pipeline import Pipeline, Result
from retrieval.search.reading import Reader, guard_for
from retrieval.search.review import Reviewer
from retrieval.search.search_key import CacheKey, hash_rule_boost
from retrieval.search.semantic import Key, SemanticStore
from retrieval.settings import Settings

logger = logging.getLogger("pgfresh")

Recorder = Callable[[SearchRecord], Awaitable[object] | object]

RANKING_VERSION = 2


class Searcher:
    """Shared by every request to one database with one configuration, on any thread or event loop."""

    def __init__(
        self,
        settings: Settings,
        layers: Layers,
        feed: Feed | None,
        gaps: GapRecorder | None,
        *,
        embedding: Embedder | None,
        reranker: Reranker | None,
        database: Hashable = None,
    ) -> None:
        """Without a `feed` of notifications, results are not cached."""
        self.layers = layers
        self.pipeline = Pipeline(
            embedder=CachedEmbedder(embedding, layers.embeddings) if embedding is not None else None,
            reranker=CachedReranker(reranker, layers.rerank_scores) if reranker is not None else None,
            weights=Weights(settings.retrieval_lexical_weight, settings.retrieval_dense_weight),
            min_similarity=settings.retrieval_min_similarity,
            mmr_lambda=settings.retrieval_mmr_lambda,
            budget=settings.retrieval_context_characters,
        )
        self._gaps = gaps
        self._database = database
        self._timeout = settings.retrieval_search_timeout_seconds
        self._semantic_search = settings.retrieval_semantic_search
        self._memo: Memo[Result] | None = None
        self._reviewer: Reviewer | None = None
        self.semantic: SemanticStore | None = None
        if feed is not None:
            # Kept, so that the listener goes on asking it.
            self._sources = feed.freshness.track_witness(SOURCES_WITNESS, outdates=True, exact=True)
            self._memo = Memo(layers.results, feed, WATCHES, name="search")
            self._callers = Usage(feed, varies=True, raw=True)
            self._reviewer = Reviewer(self._memo) if settings.retrieval_selective_invalidation else None
            self.semantic = SemanticStore(
                layers.semantic,
                feed,
                WATCHES,
                self._embed,
                threshold=settings.retrieval_semantic_threshold,
            )

    async def search(
        self,
        request: Request,
        database: AsyncSession | AsyncEngine,
        *,
        strict: bool,
        conversation: Conversation | None,
        recorder: Recorder | None,
    ) -> SearchOutcome:
        began = time.perf_counter()
        layer: Layer = "cache"
        filters: Hashable = request.restriction.filters
        if request.pin:
            request.pin.guard_enclosing_caches()
            # Two pins share no entry, even for equal filters: a hit would tell of the other's query.
            filters = request.pin, filters
        key = CacheKey(
            RANKING_VERSION,
            request.text,
            request.body_shape,
            request.occasion,
            request.restriction.entity_types,
            hash_rule_boost(request.boosts),
            request.top_k,
            filters,
            self.pipeline.signature,
            self._database,
            request.offset,
            request.min_score,
            request.budget,
        )
        session = None if isinstance(database, AsyncEngine) else database
        if entry := self._memo and not strict and self._memo.peek(self._with_state(key, session)):
            result = entry.value
        elif isinstance(database, AsyncEngine):
            async with AsyncSession(database) as own:
                result, layer = await self._look_up(
                    key, request, Reader(own, timeout=self._timeout), None, strict
                )
        else:
            result, layer = await self._look_up(key, request, Reader(database), session, strict)

        outcome = result.outcome
        if result.findings.is_gap and request.text and not request.offset and self._gaps:
            # A weak outcome is cached, and a hit must not wait for the database.
            await self._gaps.record(request.text, wait=layer == "database")
        if conversation is not None:
            budget = request.budget or self.pipeline.budget
            outcome = history_of(conversation).unseen(result.findings, budget, request.pin)
        if recorder is not None:
            seconds = time.perf_counter() - began
            await _record(
                recorder, SearchRecord(query_text=request.text, outcome=outcome, layer=layer, seconds=seconds)
            )
        return outcome

    def _with_state(self, key: CacheKey, session: AsyncSession | None) -> Hashable:
        """A caller's session may have another role or search_path than the next one's."""
        return key if session is None else self._callers.quick_key(key, session)

    async def _look_up(
        self, key: CacheKey, request: Request, reader: Reader, session: AsyncSession | None, strict: bool
    ) -> tuple[Result, Layer]:
        """`session` is the reader's, if it is the caller's."""
        if not request.text:
            return self.pipeline.result(Findings(trace=(Step("hints", "the query is empty"),))), "database"
        if self._memo is None:
            if outer := enclosing_load():
                outer.spoil()  # nobody would tell it that this result had changed
            return await self.pipeline.run(request, reader.open, borrowed=reader.borrowed), "database"

        layer: Layer = "cache"
        guard = guard_for(self._memo.feed) if session is None else Guard(self._callers, session)

        async def from_database(load: Load) -> Result:
            nonlocal layer
            layer = "database"
            result = await self.pipeline.run(request, reader.open, borrowed=reader.borrowed)
            load.keep = result.outcome.found
            if result.outcome.degraded:
                load.spoil()
            return result

        async def on_miss(load: Load) -> Result:
            nonlocal layer
            if self.semantic is None or not self._semantic_search or load.spoiled:
                return await from_database(load)

            own: Result | None = None

            async def first_of_its_kind(inner: Load) -> tuple[str, Findings]:
                nonlocal own
                inner.expire_by(load.expires)
                own = await from_database(inner)
                if own.findings.unknown_terms:
                    inner.keep = False  # they are named as typed, and "saml" is not judged as "SAML" is
                return request.text, own.findings

            layer = "semantic"
            partition = replace(key, query_text=""), guard.state, self.layers.results.clears
            call = Call(Key(partition, request.text), first_of_its_kind, guard=guard_for(load.feed, session))
            text, findings = await self.semantic.fetch(call)
            load.keep = own is not None and findings.found
            step = Step("semantic cache", f"answered with the result for a similar query: {text}")
            return own or self.pipeline.result(replace(findings, trace=(step, *findings.trace)))

        review = partial(self._reviewer.clears, reader, guard) if self._reviewer else None
        return await self._memo.fetch(
            Call(key, on_miss, guard=guard, strict=strict, revalidate=review)
        ), layer

    async def _embed(self, text: str) -> Vector | None:
        if self.pipeline.embedder is None:
            return None
        try:
            vector = await self.pipeline.embedder.embed_query(text)
        except ModelError:
            return None
        return vector if vector.any() else None


async def _record(recorder: Recorder, record: SearchRecord) -> None:
    try:
        if inspect.isawaitable(pending := recorder(record)):
            await pending
    except Exception:  # tracing must not fail what it traces
        logger.exception("The search recorder failed.")
