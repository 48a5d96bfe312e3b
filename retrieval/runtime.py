"""What the parts of a knowledge base share: its engine, listener, models and caches.

Nothing here is public. `KnowledgeBase` is the public face, and the graph, the apps and the metrics get
what is behind it from `runtime_of(kb)`.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from functools import cached_property
from typing import TypeVar

from sqlalchemy.ext.asyncio import AsyncConnection

from db_triggers import fork
from db_triggers.dsn import Dsn
from db_triggers.errors import InputError
from db_triggers.freshness import waiting
from db_triggers.listener.api import Listener
from retrieval.models.openai import OpenAIEmbedder, OpenAILanguageModel
from retrieval.models.protocols import Embedder, LanguageModel, Reranker
from retrieval.repo.engine import make_engine, transaction
from retrieval.repo.gaps import GapRecorder
from retrieval.schema import SOURCES_WITNESS, TRIPLES
from retrieval.search.blocklist import Blocklist
from retrieval.search.layers import Layers, embedder_from, language_model_from, reranker_from
from retrieval.search.model_caches import CachedEmbedder
from retrieval.search.searcher import Searcher
from retrieval.search.semantic import SemanticStore
from retrieval.settings import Settings, require_url

T = TypeVar("T")


class Runtime:
    """The arguments are those of `KnowledgeBase`. Nothing connects or loads until it is first used."""

    def __init__(
        self,
        settings: Settings,
        *,
        embedding: Embedder | None,
        reranker: Reranker | None,
        language_model: LanguageModel | None,
    ) -> None:
        url = require_url(settings)
        dsn = Dsn.parse(url)
        self.settings = settings
        self.listener = Listener(
            settings.listener_database_url or url, max_staleness=settings.retrieval_max_staleness_seconds
        )
        self.feed = self.listener.feed
        """The side of the listener that caches use."""
        self.sources_witness = self.feed.freshness.track_witness(SOURCES_WITNESS)
        self.engine = make_engine(dsn, behind_pooler=bool(settings.listener_database_url))
        self.layers = Layers(settings)
        self._gaps = GapRecorder(dsn)
        self.graph_memory: object = None
        """Made by the first graph over it, for all of them."""
        self._clients = ExitStack()
        self._language_model = language_model or self._own(language_model_from(settings))
        embedding = self._own(embedder_from(settings)) if embedding is None else embedding
        self.passage_embedder = (
            None if embedding is None else CachedEmbedder(embedding, self.layers.embeddings, evict=False)
        )
        """Never evicts the vectors of queries, since those of passages are stored in Postgres anyway."""
        self.searcher = Searcher(
            settings,
            self.layers,
            self.feed if settings.retrieval_cache_enabled else None,
            self._gaps,
            embedding=embedding,
            reranker=reranker_from(settings) if reranker is None else reranker,
        )
        self.query_embedder = self.searcher.pipeline.embedder
        self.blocklist = Blocklist(
            self.layers.blocklist, self.feed, self.engine, settings.retrieval_search_timeout_seconds
        )
        fork.register(self._after_fork)

    @cached_property
    def semantic(self) -> SemanticStore | None:
        """The store behind users' semantic caches."""
        return self.searcher.semantic and self.searcher.semantic.following(TRIPLES)

    def _own(self, model: T) -> T:
        """Arranges to close the HTTP client of a model that was made here."""
        if isinstance(model, OpenAIEmbedder | OpenAILanguageModel):
            self._clients.callback(model.close)
        return model

    def _after_fork(self) -> None:
        fork.abandon(self.engine.pool, ())  # its connections are the parent's
        self.engine.sync_engine.dispose(close=False)

    async def close(self) -> None:
        for close in (self.listener.close, self._gaps.close, self._clients.close):
            await asyncio.to_thread(close)
        await self.engine.dispose()

    def language_model(self, *, needed_for: str) -> LanguageModel:
        """Raises if there is none. `needed_for` begins the message, as in "Summaries need"."""
        if self._language_model is None:
            raise InputError(
                f"{needed_for} a language model. Set RETRIEVAL_LANGUAGE_MODEL, with "
                "RETRIEVAL_LANGUAGE_MODEL_BASE_URL for an endpoint other than OpenAI's."
            )
        return self._language_model

    async def catch_up(self) -> None:
        """Waits for the caches to hear of every earlier commit."""
        await waiting.catch_up(self.feed, waiting.ASYNCIO)

    @asynccontextmanager
    async def writing(self) -> AsyncIterator[AsyncConnection]:
        """A transaction whose changes this process's next search will see."""
        async with transaction(self.engine) as connection:
            yield connection
        await self.catch_up()


def runtime_of(kb: object) -> Runtime:
    runtime = getattr(kb, "runtime", None)
    if not isinstance(runtime, Runtime):
        raise InputError(
            f"Expected a KnowledgeBase, not {type(kb).__name__}. Create one with KnowledgeBase()."
        )
    return runtime
