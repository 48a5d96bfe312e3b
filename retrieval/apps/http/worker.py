"""What one worker process holds: its knowledge base, its health, and its share of the metrics."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any

from pydantic import TypeAdapter

from pgfresh.core.store import Store
from retrieval.apps.http.fleet import Fleet
from retrieval.apps.http.messages import Health
from retrieval.apps.http.watchdog import Watchdog
from retrieval.filters import Filters
from retrieval.knowledge_base import KnowledgeBase
from retrieval.models.protocols import ModelError
from retrieval.outcome import AttributeListing, Excerpt, Layer, Listing, SearchOutcome, SearchRecord
from retrieval.runtime import runtime_of
from retrieval.settings import Settings

logger = logging.getLogger("pgfresh")

TIME_LIMIT = 10.0
MODEL_PATIENCE = 20.0
CLOSE_TIMEOUT = 3.0

_record: ContextVar[SearchRecord] = ContextVar("record")
_serialise = TypeAdapter(SearchOutcome).dump_json
_serialise_excerpt = TypeAdapter(Excerpt).dump_json
_serialise_listing = TypeAdapter(Listing).dump_json
_serialise_attributes = TypeAdapter(AttributeListing).dump_json


class Worker:
    def __init__(self, settings: Settings, *, syncs: bool = False) -> None:
        self._settings = settings
        self._syncs = syncs
        self._kb = KnowledgeBase(settings, recorder=_record.set)
        self._watchdog = Watchdog(self._kb, limit=TIME_LIMIT)
        self.fleet = Fleet(self._kb)
        # Serialised responses, by the id() of an immutable outcome, so they cannot go stale.
        # Each entry keeps its outcome alive, so that no other object can get that id.
        self._bodies: Store[int, tuple[SearchOutcome, bytes]] = Store(
            max_entries=settings.retrieval_cache_max_entries, ttl=settings.retrieval_cache_ttl_seconds
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Starts whether or not the database is up."""
        syncing = asyncio.create_task(self._kb.sources.sync(watch=True)) if self._syncs else None
        try:
            await self._load_model()
            if self._settings.retrieval_cache_enabled:
                await self._kb.listener.acatch_up()
            async with self.fleet.joined():
                logger.info("Worker %d is ready.", os.getpid())
                yield
        finally:
            if syncing:
                syncing.cancel()
                await asyncio.wait([syncing], timeout=CLOSE_TIMEOUT)
            await asyncio.wait([asyncio.create_task(self._kb.close())], timeout=CLOSE_TIMEOUT)

    async def search(self, arguments: Mapping[str, Any], pin: Filters | None) -> tuple[bytes, Layer]:
        try:
            return await self._watchdog.run(self._search(self._view(pin), arguments))
        finally:
            self.fleet.after_search()

    async def read(self, arguments: Mapping[str, Any], pin: Filters | None) -> bytes | None:
        found = await self._watchdog.run(self._view(pin).read(**arguments))
        return None if found is None else _serialise_excerpt(found)

    async def list_documents(self, arguments: Mapping[str, Any], pin: Filters | None) -> bytes:
        return _serialise_listing(await self._watchdog.run(self._view(pin).list_documents(**arguments)))

    async def list_attributes(self, arguments: Mapping[str, Any], pin: Filters | None) -> bytes:
        found = await self._watchdog.run(self._view(pin).list_attributes(**arguments))
        return _serialise_attributes(found)

    async def health(self) -> Health:
        if outage := await self._watchdog.outage():
            return Health(status="down", reason=outage)
        reason = self._why_bypassing()
        return Health(status="bypassing" if reason else "caching", reason=reason)

    def _view(self, pin: Filters | None) -> KnowledgeBase:
        return self._kb if pin is None else self._kb.pinned(pin)

    async def _search(self, kb: KnowledgeBase, arguments: Mapping[str, Any]) -> tuple[bytes, Layer]:
        outcome = await kb.search(**arguments)
        layer = _record.get().layer
        if known := self._bodies.get(id(outcome)):
            return known[1], layer
        body = _serialise(outcome)
        if layer == "cache":
            self._bodies.set(id(outcome), (outcome, body))
        return body, layer

    def _why_bypassing(self) -> str | None:
        if not self._settings.retrieval_cache_enabled:
            return "RETRIEVAL_CACHE_ENABLED is off."
        status = self._kb.listener.status()
        if not status.serving:
            return status.reason
        for name, table in status.tables.items():
            if not table.serving or table.row_security:
                return f"{name}: {table.reason or 'It has row-level security.'}"
        return None

    async def _load_model(self) -> None:
        """Loads a local model before the first request needs it. A failure is left for search to report."""
        embedder = runtime_of(self._kb).passage_embedder
        if embedder is not None and not self._settings.retrieval_embedding_base_url:
            with suppress(ModelError, TimeoutError):
                await asyncio.wait_for(embedder.embed(["ready"]), MODEL_PATIENCE)
