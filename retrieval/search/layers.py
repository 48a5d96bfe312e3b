"""The models that settings name, and the caches that go around them."""

from collections.abc import Hashable
from typing import Any

from pgfresh.core.store import Stats, Store
from retrieval.models.local import LocalEmbedder, LocalReranker
from retrieval.models.openai import OpenAIEmbedder, OpenAILanguageModel
from retrieval.models.protocols import Embedder, LanguageModel, Reranker
from retrieval.scoring import Vector
from retrieval.search.semantic import Key
from retrieval.settings import Settings


def embedder_from(settings: Settings) -> Embedder | None:
    name, url = settings.retrieval_embedding_model, settings.retrieval_embedding_base_url
    if name.lower() == "none":
        return None
    query, passage = (
        "" if prefix and prefix.lower() == "none" else prefix
        for prefix in (settings.retrieval_embedding_query_prefix, settings.retrieval_embedding_passage_prefix)
    )
    if url:
        key = settings.retrieval_embedding_api_key
        return OpenAIEmbedder(name, base_url=url, api_key=key, query_prefix=query, passage_prefix=passage)
    return LocalEmbedder(name, query_prefix=query, passage_prefix=passage)


def reranker_from(settings: Settings) -> Reranker | None:
    name = settings.retrieval_reranker_model
    return None if name.lower() == "none" else LocalReranker(name)


def language_model_from(settings: Settings) -> LanguageModel | None:
    if settings.retrieval_language_model.lower() == "none":
        return None
    return OpenAILanguageModel(
        settings.retrieval_language_model,
        base_url=settings.retrieval_language_model_base_url,
        api_key=settings.retrieval_language_model_api_key,
    )


class Layers:
    def __init__(self, settings: Settings, results: Store[Any, Any] | None = None) -> None:
        self.results: Store[Any, Any] = results or Store(
            max_entries=settings.retrieval_cache_max_entries, ttl=settings.retrieval_cache_ttl_seconds
        )
        self.semantic: Store[Key, Any] = Store(
            max_entries=settings.retrieval_semantic_cache_max_entries,
            ttl=settings.retrieval_semantic_cache_ttl_seconds,
        )
        self.embeddings: Store[Hashable, Vector] = Store(
            max_entries=settings.retrieval_embedding_cache_max_entries,
            ttl=settings.retrieval_embedding_cache_ttl_seconds,
        )
        self.rerank_scores: Store[Hashable, float] = Store(
            max_entries=settings.retrieval_rerank_cache_max_entries,
            ttl=settings.retrieval_rerank_cache_ttl_seconds,
        )
        self.blocklist: Store[int, bool] = Store(
            max_entries=settings.retrieval_blocklist_cache_max_entries,
            ttl=settings.retrieval_cache_ttl_seconds,
        )
        self.graph: Store[Hashable, Any] = Store(
            max_entries=settings.retrieval_cache_max_entries, ttl=settings.retrieval_cache_ttl_seconds
        )

    def stats(self) -> dict[str, Stats]:
        return {name: cache.stats() for name, cache in vars(self).items()}
