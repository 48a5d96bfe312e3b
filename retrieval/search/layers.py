"""The models that settings name, and the caches that go around them."""

from collections.abc import Hashable
from typing import Any

from pgfresh.core.store import Stats
from pgfresh.core.ttl_cache import TtlCache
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
    def __init__(self, settings: Settings, results: TtlCache[Any, Any] | None = None) -> None:
        self.results: TtlCache[Any, Any] = results or TtlCache(
            max_entries=settings.retrieval_cache_max_entries, ttl_seconds=settings.retrieval_cache_ttl_seconds
        )
        self.semantic: TtlCache[Key, Any] = TtlCache(
            max_entries=settings.retrieval_semantic_cache_max_entries,
            ttl_seconds=settings.retrieval_semantic_cache_ttl_seconds,
        )
        self.embeddings: TtlCache[Hashable, Vector] = TtlCache(
            max_entries=settings.retrieval_embedding_cache_max_entries,
            ttl_seconds=settings.retrieval_embedding_cache_ttl_seconds,
        )
        self.rerank_scores: TtlCache[Hashable, float] = TtlCache(
            max_entries=settings.retrieval_rerank_cache_max_entries,
            ttl_seconds=settings.retrieval_rerank_cache_ttl_seconds,
        )
        self.blocklist: TtlCache[int, bool] = TtlCache(
            max_entries=settings.retrieval_blocklist_cache_max_entries,
            ttl_seconds=settings.retrieval_cache_ttl_seconds,
        )
        self.graph: TtlCache[Hashable, Any] = TtlCache(
            max_entries=settings.retrieval_cache_max_entries, ttl_seconds=settings.retrieval_cache_ttl_seconds
        )

    def stats(self) -> dict[str, Stats]:
        return {name: cache.stats() for name, cache in vars(self).items()}
