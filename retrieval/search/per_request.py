"""`RetrievalService`: search on the caller's own session."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, Self

from sqlalchemy import URL
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session, scoped_session

from db_triggers.errors import InputError
from db_triggers.listener.api import Listener
from pgfresh.core.store import Store
from retrieval.filters import Filters
from retrieval.models.protocols import Embedder, Reranker
from retrieval.outcome import SearchOutcome
from retrieval.pins import Pin, PinnedError
from retrieval.request import Request
from retrieval.schema import content_hash
from retrieval.scoring import Weights
from retrieval.search.conversation import Conversation
from retrieval.search.layers import Layers, embedder_from, reranker_from
from retrieval.search.searcher import Recorder, Searcher
from retrieval.search.shared import shared
from retrieval.settings import Settings, require_settings


class RetrievalService:
    """Search for one request. It is cheap to make, and what is worth keeping outlives it.

    Args:
        embedding: `None` for search by words alone.
        top_k: For searches that give none.
        cache: `None` for no caching of results.
        listener: Keeps `cache` fresh. By default, the process-wide one for the session's URL.
        recorder: Gets a `SearchRecord` for every search, hits included.
    """

    def __init__(
        self,
        session: AsyncSession,
        *,
        embedding: Embedder | None,
        weights: Weights,
        top_k: int,
        cache: Store[Any, Any] | None = None,
        listener: Listener | None = None,
        reranker: Reranker | None = None,
        recorder: Recorder | None = None,
    ) -> None:
        url = _url_of(session)
        if not isinstance(weights, Weights):
            raise InputError(f"weights is a {type(weights).__name__}. Pass Weights(lexical=0.4, dense=0.6).")

        def make() -> Searcher:
            settings = Settings.model_construct(
                retrieval_cache_enabled=cache is not None,
                retrieval_lexical_weight=weights.lexical,
                retrieval_dense_weight=weights.dense,
            )
            return _searcher(settings, url, Layers(settings, cache), embedding, reranker, listener)

        # By identity, as a model need not be hashable. The searcher keeps each alive, so no id is reused.
        searcher = shared.searcher((url, weights, cache, listener, id(embedding), id(reranker)), make)
        self._bind(session, searcher, top_k, recorder)

    @classmethod
    def from_settings(
        cls, session: AsyncSession, settings: Settings, *, recorder: Recorder | None = None
    ) -> Self:
        """A service that shares its caches, models and listener with the others in this process."""
        url = _url_of(session)
        require_settings(settings)

        def make() -> Searcher:
            return _searcher(
                settings, url, Layers(settings), embedder_from(settings), reranker_from(settings)
            )

        key = (url, *(value for name, value in vars(settings).items() if name != "retrieval_top_k"))
        service: Self = cls.__new__(cls)
        service._bind(session, shared.searcher(key, make), settings.retrieval_top_k, recorder)
        return service

    def _bind(self, session: AsyncSession, searcher: Searcher, top_k: int, recorder: Recorder | None) -> None:
        self._session = session
        self._searcher = searcher
        self._top_k = top_k
        self._recorder = recorder
        self._pin: Pin | None = None

    def pinned(self, filters: Filters) -> Self:
        """As `KnowledgeBase.pinned`: a view that finds only the documents that pass `filters`."""
        view: Self = copy.copy(self)
        view._pin = Pin.parse(filters, within=self._pin)
        return view

    @property
    def cache(self) -> Store[Any, Any]:
        """The cache of results. It stays empty if caching is off."""
        if self._pin:
            raise PinnedError
        return self._searcher.layers.results

    async def search(
        self,
        query_text: str,
        body_shape: str | None = None,
        occasion: str | None = None,
        entity_types: Iterable[str] | None = None,
        filters: Filters | None = None,
        rule_boost: Mapping[int, float] | None = None,
        top_k: int | None = None,
        strict: bool = False,
        *,
        conversation: Conversation | None = None,
        offset: int = 0,
        min_score: float | None = None,
        context_characters: int | None = None,
    ) -> SearchOutcome:
        """As `KnowledgeBase.search`. Inside a transaction it sees that transaction's own writes."""
        top_k = self._top_k if top_k is None else top_k
        request = Request.parse(
            query_text,
            body_shape,
            occasion,
            entity_types,
            filters,
            rule_boost,
            top_k,
            offset,
            min_score,
            context_characters,
        ).under(self._pin)
        return await self._searcher.search(
            request, self._session, strict=strict, conversation=conversation, recorder=self._recorder
        )


def _searcher(
    settings: Settings,
    session_url: str | None,
    layers: Layers,
    embedding: Embedder | None,
    reranker: Reranker | None,
    listener: Listener | None = None,
) -> Searcher:
    url, feed = settings.database_url or session_url, None
    if settings.retrieval_cache_enabled:
        direct = settings.listener_database_url or url
        if listener is None:
            if direct is None:
                raise InputError("The session's URL names no database. Set DATABASE_URL, or pass listener=.")
            listener = shared.listener(direct, settings.retrieval_max_staleness_seconds)
        feed = listener.feed
    gaps = shared.gaps(url) if url else None
    database = content_hash(session_url or "").hex
    return Searcher(settings, layers, feed, gaps, embedding=embedding, reranker=reranker, database=database)


def _url_of(session: AsyncSession) -> str | None:
    if isinstance(session, Session | scoped_session) or not hasattr(session, "get_bind"):
        raise InputError(f"session is a {type(session).__name__}. Pass an open AsyncSession.")
    try:
        return _render(session.get_bind().engine.url)
    except UnboundExecutionError:
        raise InputError("The session has no engine. Make it with AsyncSession(engine).") from None


def _render(url: URL) -> str | None:
    named = url.host or url.database or url.query
    return url.render_as_string(hide_password=False) if named else None
