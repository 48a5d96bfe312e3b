"""`SyncKnowledgeBase`: the methods of `KnowledgeBase`, blocking."""

import copy
import functools
import inspect
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Iterable
from functools import partial
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from db_triggers.listener.api import Listener
from pgfresh.core.store import Stats, Store
from retrieval.blocking.bridge import Bridge, ask_caller, telling_caller
from retrieval.filters import Filters
from retrieval.ingest.derived import Derived, DerivedStep
from retrieval.ingest.document import Document
from retrieval.knowledge_base import KnowledgeBase
from retrieval.models.protocols import Embedder, LanguageModel, Reranker
from retrieval.outcome import SearchRecord
from retrieval.runtime import Runtime
from retrieval.search.searcher import Recorder
from retrieval.search.semantic import SemanticCache
from retrieval.settings import Settings
from retrieval.sources.api import Sources

P = ParamSpec("P")
T = TypeVar("T")
Target = TypeVar("Target")


class _Blocking(Generic[Target]):
    """Stands for an object whose methods are coroutines."""

    def __init__(self, target: Target, bridge: Bridge) -> None:
        self._target = target
        self._bridge = bridge


def _blocking(
    method: Callable[Concatenate[Target, P], Coroutine[Any, Any, T]],
    adapt: Callable[[Any], Any] = lambda argument: argument,
) -> Callable[Concatenate[_Blocking[Target], P], T]:
    """The method of the target, with its signature. `adapt` gets each positional argument."""

    @functools.wraps(method)
    def call(self: _Blocking[Target], /, *args: P.args, **kwargs: P.kwargs) -> T:
        start: Callable[..., Coroutine[Any, Any, T]] = partial(method, self._target, *map(adapt, args))
        return self._bridge.run(lambda: start(**_progress_to_caller(kwargs)))

    return call


def _progress_to_caller(options: dict[str, Any]) -> dict[str, Any]:
    return options | {"progress": telling_caller(options["progress"])} if "progress" in options else options


def _read_by_caller(given: object) -> Any:
    """A generator may be reading from the caller's database connection."""
    if not isinstance(given, Iterable) or isinstance(given, str | os.PathLike | Document | list | tuple):
        return given

    async def documents() -> AsyncIterator[object]:
        iterator, end = await ask_caller(partial(iter, given)), object()
        while (document := await ask_caller(lambda: next(iterator, end))) is not end:
            yield document

    return documents()


async def _record_by_caller(recorder: Recorder, record: SearchRecord) -> None:
    if inspect.isawaitable(pending := await ask_caller(partial(recorder, record))):
        await pending


class SyncKnowledgeBase(_Blocking[KnowledgeBase]):
    """A `KnowledgeBase` without `await`. Share one among all threads; it also survives a fork.

    Your recorder, and the functions and iterables that you pass to a method, run on the calling thread.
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
        kb = KnowledgeBase(
            settings,
            embedding=embedding,
            reranker=reranker,
            language_model=language_model,
            recorder=None if recorder is None else partial(_record_by_caller, recorder),
        )
        super().__init__(kb, Bridge())
        self._is_view = False
        self.listener = kb.listener

    @property
    def runtime(self) -> Runtime:
        return self._target.runtime

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Calls that are under way on other threads then raise, and so do later ones."""
        if not self._is_view:
            self._bridge.close(self._target.close)

    def pinned(self, filters: Filters) -> Self:
        """As `KnowledgeBase.pinned`: a view that shows only the documents that pass `filters`."""
        view: Self = copy.copy(self)
        view._target, view._is_view = self._target.pinned(filters), True
        return view

    search = _blocking(KnowledgeBase.search)
    read = _blocking(KnowledgeBase.read)
    list_documents = _blocking(KnowledgeBase.list_documents)
    list_attributes = _blocking(KnowledgeBase.list_attributes)
    is_blocked = _blocking(KnowledgeBase.is_blocked)
    referrers = _blocking(KnowledgeBase.referrers)
    ingest = _blocking(KnowledgeBase.ingest, _read_by_caller)
    publish = _blocking(KnowledgeBase.publish)
    unpublish = _blocking(KnowledgeBase.unpublish)
    remove = _blocking(KnowledgeBase.remove)

    @property
    def sources(self) -> "SyncSources":
        """The tables of your own that are mirrored here."""
        return SyncSources(self._target.sources, self._bridge)

    @property
    def cache(self) -> Store[Any, Any]:
        """Search's cache of results."""
        return self._target.cache

    def stats(self) -> dict[str, Stats]:
        """The counters of each layer of caching."""
        return self._target.stats()

    def semantic_cache(self, name: str) -> "SyncSemanticCache":
        """A cache, by meaning, for anything derived from the knowledge base, such as a model's answers."""
        return SyncSemanticCache(self._target.semantic_cache(name), self._bridge)

    def derived(self, kind: str, /, **configuration: Any) -> "SyncDerivedStep":
        """A durable cache for a costly step. `configuration` is all but the content that affects it."""
        return SyncDerivedStep(self._target.derived(kind, **configuration), self._bridge)


class SyncSources(_Blocking[Sources]):
    add = _blocking(Sources.add)
    list = _blocking(Sources.list)
    sync = _blocking(Sources.sync)
    remove = _blocking(Sources.remove)


class SyncSemanticCache(_Blocking[SemanticCache]):
    def get_or_load(self, text: str, load: Callable[[], T], scope: Hashable = None) -> T:
        """The value for `text` or a rewording of it, else what `load` gives. Scopes never share values."""
        return self._bridge.run(lambda: self._target.get_or_load(text, _on_caller(load), scope))


class SyncDerivedStep(_Blocking[DerivedStep]):
    def get_or_compute(
        self, content: str, compute: Callable[[], Any], *, subject: str | None = None
    ) -> Derived:
        """As `DerivedStep.get_or_compute`, for a `compute` that blocks."""
        step = self._target
        return self._bridge.run(lambda: step.get_or_compute(content, _on_caller(compute), subject=subject))


def _on_caller(function: Callable[[], T]) -> Callable[[], Awaitable[T]]:
    return lambda: ask_caller(function)
