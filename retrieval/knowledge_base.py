"""`KnowledgeBase`: the public face of search and ingestion. `runtime.py` holds what they run on."""

import copy
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any, Self

from sqlalchemy.ext.asyncio import AsyncConnection

from db_triggers.errors import InputError
from db_triggers.listener.api import Listener
from pgfresh.core.hit import enclosing_load
from pgfresh.core.store import Stats, Store
from retrieval.filters import Filters, Restriction, checked_text, filter_items
from retrieval.ingest.chunking import ChunkSettings
from retrieval.ingest.derived import DerivedStep, DerivedValues
from retrieval.ingest.document import MAX_KEY, check_name
from retrieval.ingest.preparing import Preparer
from retrieval.ingest.readers import FileReader, ReadOptions
from retrieval.ingest.report import IngestReport
from retrieval.ingest.run import Ingest
from retrieval.ingest.sources import Input, sources
from retrieval.ingest.summaries import Summarizer
from retrieval.models.protocols import Embedder, LanguageModel, Reranker
from retrieval.outcome import AttributeListing, Excerpt, Listing, SearchOutcome
from retrieval.pins import Pin, PinnedError
from retrieval.repo import entities, listing, vectors
from retrieval.repo.derived import BUILT_IN
from retrieval.repo.engine import transaction, within
from retrieval.repo.excerpts import read_excerpt
from retrieval.request import MAX_LISTED, MAX_PASSAGES, Request, check_whole
from retrieval.runtime import Runtime
from retrieval.search.conversation import Conversation
from retrieval.search.searcher import Recorder
from retrieval.search.semantic import SemanticCache
from retrieval.settings import Settings, require_settings
from retrieval.sources.api import Sources


class KnowledgeBase:
    """Search and ingestion over one database. Use it as `async with`, on one event loop at a time.

    Args:
        settings: By default, from the environment and `.env`.
        embedding, reranker, language_model: Your own models, in place of those that `settings` name.
        recorder: Gets a `SearchRecord` for every search, hits included.
    """

    listener: Listener
    """Keeps the caches fresh. Your own `@cached` functions over this database can use it too."""

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        embedding: Embedder | None = None,
        reranker: Reranker | None = None,
        language_model: LanguageModel | None = None,
        recorder: Recorder | None = None,
    ) -> None:
        self._settings = require_settings(Settings() if settings is None else settings)
        self._shared = Runtime(
            self._settings, embedding=embedding, reranker=reranker, language_model=language_model
        )
        self._recorder = recorder
        self._pin: Pin | None = None
        self.listener = self.runtime.listener

    @property
    def runtime(self) -> Runtime:
        """For this package's other parts. It is closed to a pinned view, and so is all that uses it."""
        if self._pin:
            raise PinnedError
        return self._shared

    def pinned(self, filters: Filters) -> Self:
        """A view that shows only the documents that pass `filters`, whatever a call asks for.

        It can search, read, list and use semantic caches, and nothing else. It shares this knowledge base's
        connections, models and caches, so it is cheap to make for each request, and needs no closing.
        """
        view: Self = copy.copy(self)
        view._pin = Pin.parse(filters, within=self._pin)
        return view

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if not self._pin:
            await self.runtime.close()

    # Reading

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
        """The best passages of the `top_k` most relevant published entities.

        Args:
            body_shape, occasion: Short for filters on the attributes of those names.
            entity_types: Only entities of these types.
            filters: Only entities whose attributes have these values, or one of a list of values, or lie
                in a range such as `{"gte": "2026-01-01"}`.
            rule_boost: Added to the scores of these entity ids, if they are relevant at all.
            strict: Catch up with the database first, so that every earlier commit shows.
            conversation: Give other passages than those that this conversation was given before.
            offset: Skip this many entities, for the next page.
            min_score: Leave out what scores less. The outcome is then `weak` if that is all that was found.
            context_characters: The most that `context` may hold, in place of the setting.
        """
        top_k = self._settings.retrieval_top_k if top_k is None else top_k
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
        return await self._shared.searcher.search(
            request, self._shared.engine, strict=strict, conversation=conversation, recorder=self._recorder
        )

    async def read(
        self,
        key: str,
        *,
        around: int | None = None,
        offset: int = 0,
        limit: int | None = None,
        entity_types: Iterable[str] | None = None,
        filters: Filters | None = None,
    ) -> Excerpt | None:
        """A document's passages in reading order, or `None` unless search could show it. It is not cached.

        Args:
            around: A passage's `position`, to get it with its surroundings.
            offset: Skip this many passages. An excerpt's `next_offset` reads on.
            limit: The most passages to give: by default 3 with `around`, and otherwise 1,000.
            entity_types, filters: As for `search`.
        """
        checked_text("key", key)
        if limit is None:
            limit = MAX_PASSAGES if around is None else 3
        check_whole("limit", limit, 1, MAX_PASSAGES)
        check_whole("offset", offset, 0, 2**31)
        if around is not None:
            check_whole("around", around, -(2**31), 2**31)
            if offset:
                raise InputError("Give around or offset, not both. To read on from an excerpt, give offset.")
        async with self._reading(entity_types, filters) as (connection, restriction):
            return await read_excerpt(connection, key, restriction, around=around, offset=offset, limit=limit)

    async def list_documents(
        self,
        *,
        offset: int = 0,
        limit: int = 100,
        entity_types: Iterable[str] | None = None,
        filters: Filters | None = None,
    ) -> Listing:
        """A page of the documents that search could show, in the order of their keys. It is not cached."""
        check_whole("limit", limit, 1, MAX_LISTED)
        check_whole("offset", offset, 0, 2**31)
        async with self._reading(entity_types, filters) as (connection, restriction):
            return await listing.list_documents(
                connection, restriction, self._pin, offset=offset, limit=limit
            )

    async def list_attributes(
        self, *, entity_types: Iterable[str] | None = None, filters: Filters | None = None
    ) -> AttributeListing:
        """What those documents can be filtered on, the commonest first. Each call reads them all."""
        async with self._reading(entity_types, filters) as (connection, restriction):
            return await listing.list_attributes(connection, restriction, self._pin)

    @asynccontextmanager
    async def _reading(
        self, entity_types: Iterable[str] | None, filters: Filters | None
    ) -> AsyncIterator[tuple[AsyncConnection, Restriction]]:
        """A transaction for a read that is not cached, and what that read may show under this view's pin."""
        restriction = Restriction.parse(entity_types, filter_items(filters))
        if outer := enclosing_load():
            outer.spoil()  # nothing would tell it that the documents had changed
        timeout = self._settings.retrieval_search_timeout_seconds
        async with within(timeout), transaction(self._shared.engine) as connection:
            yield connection, self._pin.narrow(restriction) if self._pin else restriction

    async def is_blocked(self, entity_id: int) -> bool:
        """Whether the entity is in `kb_blocked`. For code that shows entities other than through search."""
        return await self.runtime.blocklist.contains(
            entity_id, bypass=not self._settings.retrieval_cache_enabled
        )

    async def referrers(self, key: str) -> list[str]:
        """The keys of the published documents that link to this one."""
        check_name("key", key, MAX_KEY)
        if outer := enclosing_load():
            outer.spoil()  # links have no watch, so nothing that is made from them may be cached
        async with transaction(self.runtime.engine) as connection:
            return await entities.referrers(connection, key)

    # Caches

    @property
    def cache(self) -> Store[Any, Any]:
        """Search's cache of results."""
        return self.runtime.layers.results

    def stats(self) -> dict[str, Stats]:
        """The counters of each layer of caching."""
        return self.runtime.layers.stats()

    def semantic_cache(self, name: str) -> SemanticCache:
        """A cache, by meaning, for anything derived from the knowledge base, such as a model's answers."""
        return SemanticCache(self._shared.semantic, name, self._pin)

    def derived(self, kind: str, /, **configuration: Any) -> DerivedStep:
        """A durable cache for a costly step. `configuration` is all but the content that affects it."""
        if kind in (*BUILT_IN, "vectors"):
            raise InputError(f"pgfresh uses the kind {kind!r} itself. Choose another name.")
        return DerivedStep(DerivedValues(self.runtime.engine, kind, configuration))

    # Writing

    async def ingest(
        self,
        *inputs: Input,
        publish: bool = False,
        prune: bool = False,
        allow_empty: bool = False,
        summarize: bool = False,
        dry_run: bool = False,
        prefix: str = "",
        source: str | None = None,
        id_column: str | None = None,
        title_column: str | None = None,
        text_column: str | None = None,
        encoding: str | None = None,
        progress: Callable[[int], object] = lambda count: None,
    ) -> IngestReport:
        """Stores files, folders and `Document`s, paying only for what changed.

        The options are the flags of `pgfresh ingest`; `progress` is told each further count of bytes
        read. Bad files and records do not raise: see `IngestReport.ok`.
        """
        options = ReadOptions(
            id_column=id_column, title_column=title_column, text_column=text_column, encoding=encoding
        )
        for what, name in (("prefix", prefix), ("source", source)):
            if name:
                check_name(what, name, MAX_KEY)
        summarizer = self._summarizer() if summarize else None
        embedder = self.runtime.passage_embedder
        async with transaction(self.runtime.engine) as connection:
            pgvector = await vectors.has_pgvector(connection)
        chunking = ChunkSettings(max_characters=self._settings.retrieval_chunk_characters)
        run = Ingest(
            engine=self.runtime.engine,
            preparer=Preparer(
                self.runtime.engine, chunking, embedder if pgvector else None, summarizer, prefix
            ),
            prefix=prefix,
            publish=publish,
            prune=prune,
            allow_empty=allow_empty,
            dry_run=dry_run,
        )
        if embedder and not pgvector:
            run.report.notes.append(vectors.NO_PGVECTOR)
        try:
            with FileReader(options, progress) as reader:
                return await run.run(sources(inputs, source, reader))
        finally:
            await self.runtime.catch_up()

    @property
    def sources(self) -> Sources:
        """The tables of your own that are mirrored here."""
        return Sources(self.runtime)

    def _summarizer(self) -> Summarizer:
        return Summarizer(
            self.runtime.engine,
            self.runtime.language_model(needed_for="Summaries need"),
            language=self._settings.retrieval_summary_language,
            temperature=self._settings.retrieval_summary_temperature,
        )

    async def publish(self, *keys: str) -> int:
        """Returns how many documents changed. If a key is unknown, it raises and changes none."""
        async with self._writing(keys) as connection:
            return await entities.set_status(connection, keys, "published", was=["draft", "archived"])

    async def unpublish(self, *keys: str, archive: bool = False) -> int:
        """Makes the documents drafts or, with `archive`, archives them, so no ingest publishes them."""
        status, was = ("archived", ["published", "draft"]) if archive else ("draft", ["published"])
        async with self._writing(keys) as connection:
            return await entities.set_status(connection, keys, status, was=was)

    async def remove(self, *keys: str) -> int:
        """Deletes the documents with their chunks."""
        async with self._writing(keys) as connection:
            return await entities.remove(connection, keys)

    @asynccontextmanager
    async def _writing(self, keys: Collection[str]) -> AsyncIterator[AsyncConnection]:
        """A transaction for changing these documents. Raises if one of them is unknown."""
        async with self.runtime.writing() as connection:
            if keys:
                await entities.require(connection, keys)
            yield connection
