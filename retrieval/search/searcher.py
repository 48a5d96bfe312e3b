"""One search, from the caches outwards: results, similar queries, then the pipeline."""

import inspect
import logging
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import replace
from functools import partial
from weakref import WeakSet

from sqlalchemy import Pool
from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession

from db_triggers.freshness.waiting import Feed
from pgfresh import drivers
from pgfresh.core.loads import Load, enclosing_load
from pgfresh.core.memo import Call, Memo
from pgfresh.core.store import Entry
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
from retrieval.search.reading import Reader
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
        # Engines with one URL may differ in their search_path. These were seen to read the watched tables.
        self._familiar: WeakSet[Pool] = WeakSet()
        self._semantic_search = settings.retrieval_semantic_search
        self._memo: Memo[Result] | None = None
        self._reviewer: Reviewer | None = None
        self.semantic: SemanticStore | None = None
        if feed is not None:
            # Kept, so that the listener goes on asking it.
            self._sources = feed.freshness.track_witness(SOURCES_WITNESS, outdates=True, exact=True)
            self._memo = Memo(layers.results, feed, WATCHES, name="search")
            self._reviewer = Reviewer(self._memo) if settings.retrieval_selective_invalidation else None
            self.semantic = SemanticStore(
                layers.semantic,
                feed,
                WATCHES,
                self._embed,
                threshold=settings.retrieval_semantic_threshold,
            )
        self._tables = self._memo.tables if self._memo else ()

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
        quick = isinstance(database, AsyncEngine) or (
            _pool(database) in self._familiar and drivers.idle(database)
        )
        if self._memo and quick and not strict and (entry := self._memo.peek(key)):
            result = entry.value
        elif isinstance(database, AsyncEngine):
            async with AsyncSession(database) as session:
                reader = Reader(session, self._tables, timeout=self._timeout)
                result, layer = await self._look_up(key, request, reader, strict)
        else:
            reader = Reader(database, self._tables, familiar=_pool(database) in self._familiar)
            result, layer = await self._look_up(key, request, reader, strict)
            if reader.guard.familiar:
                self._familiar.add(_pool(database))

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

    async def _look_up(
        self, key: CacheKey, request: Request, reader: Reader, strict: bool
    ) -> tuple[Result, Layer]:
        if not request.text:
            return self.pipeline.result(Findings(trace=(Step("hints", "the query is empty"),))), "database"
        if self._memo is None:
            if outer := enclosing_load():
                outer.spoil()  # nobody would tell it that this result had changed
            return await self._run(request, reader, probe=False), "database"

        layer: Layer = "cache"

        async def from_database(load: Load) -> Result:
            nonlocal layer
            layer = "database"
            result = await self._run(request, reader, probe=not load.spoiled)
            load.store = result.outcome.found
            if result.outcome.degraded:
                load.spoil()
            return result

        async def on_miss(load: Load) -> Result:
            nonlocal layer
            previous: Entry[Result] | None = load.previous
            if self._reviewer and previous and await self._reviewer.clears(previous, reader):
                return load.reuse(previous)
            if self.semantic is None or not self._semantic_search or load.spoiled:
                return await from_database(load)

            own: Result | None = None

            async def first_of_its_kind(inner: Load) -> tuple[str, Findings]:
                nonlocal own
                inner.ttl = min(inner.ttl, load.ttl)
                own = await from_database(inner)
                return request.text, own.findings

            layer = "semantic"
            similar = Key((replace(key, query_text=""), self.layers.results.clears), request.text)
            text, findings = await self.semantic.fetch(Call(similar, first_of_its_kind, guard=reader.guard))
            load.store, load.vetted = own is not None and findings.found, True
            step = Step("semantic cache", f"answered with the result for a similar query: {text}")
            return own or self.pipeline.result(replace(findings, trace=(step, *findings.trace)))

        result = await self._memo.fetch(Call(key, on_miss, guard=reader.guard, strict=strict))
        return result, layer

    async def _run(self, request: Request, reader: Reader, *, probe: bool) -> Result:
        return await self.pipeline.run(request, partial(reader.open, probe=probe), borrowed=reader.borrowed)

    async def _embed(self, text: str) -> Vector | None:
        if self.pipeline.embedder is None:
            return None
        try:
            vector = await self.pipeline.embedder.embed_query(text)
        except ModelError:
            return None
        return vector if vector.any() else None


def _pool(session: AsyncSession) -> Pool:
    return session.get_bind().engine.pool


async def _record(recorder: Recorder, record: SearchRecord) -> None:
    try:
        if inspect.isawaitable(pending := recorder(record)):
            await pending
    except Exception:  # tracing must not fail what it traces
        logger.exception("The search recorder failed.")
