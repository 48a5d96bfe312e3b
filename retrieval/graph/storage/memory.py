"""What the graph remembers in this process. It lives as long as its knowledge base."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar

from sqlalchemy.ext.asyncio import AsyncSession

from pgfresh.core.calls import Call
from pgfresh.core.loads import Load
from pgfresh.core.memo import Memo
from pgfresh.core.store import Store
from retrieval.graph.language.relations import Catalog, nearest_labels
from retrieval.graph.learning.examples import Lessons
from retrieval.graph.plan import Answer
from retrieval.graph.schema import PLANS
from retrieval.graph.storage import store
from retrieval.graph.storage.walker import ONE_SNAPSHOT, Budget, Opener, snapshot
from retrieval.runtime import Runtime
from retrieval.schema import TRIPLES
from retrieval.scoring import Vector
from retrieval.search.reading import Reader, guard_for

V = TypeVar("V")

# A process updates a plan's `used_at` at most this often.
TOUCH_SECONDS = 3600


def memory_of(runtime: Runtime) -> "Memory":
    if not isinstance(memory := runtime.graph_memory, Memory):
        memory = runtime.graph_memory = Memory(runtime)
    return memory


class Memory:
    def __init__(self, runtime: Runtime) -> None:
        settings = runtime.settings
        self._engine, self._embedder = runtime.engine, runtime.query_embedder
        self._enabled = settings.retrieval_cache_enabled
        cache = partial(Store[Any, Any], ttl=settings.retrieval_cache_ttl_seconds)
        answers = runtime.layers.graph
        self.answers: Memo[Answer] = Memo(answers, runtime.feed, [TRIPLES, PLANS], name="the graph's answers")
        self._catalog: Memo[Catalog] = Memo(cache(max_entries=1), runtime.feed, [TRIPLES], name="relations")
        self._lessons: Memo[Lessons] = Memo(
            cache(max_entries=1), runtime.feed, [PLANS], name="the plan cache"
        )
        self.touched: Store[int, bool] = Store(max_entries=100_000, ttl=TOUCH_SECONDS)
        self._learnt: tuple[object, Lessons] | None = None
        self._learning = asyncio.Lock()
        self._labels: dict[str, Vector] = {}

    async def fetch(
        self,
        memo: Memo[V],
        key: Hashable,
        read: Callable[[Opener, Load], Awaitable[V]],
        *,
        strict: bool = False,
    ) -> V:
        if not strict and (entry := memo.peek(key)):
            return entry.value
        async with AsyncSession(self._engine) as session:
            load = partial(read, Reader(session).open)
            guard = guard_for(memo.feed)
            return await memo.fetch(Call(key, load, guard=guard, strict=strict, bypass=not self._enabled))

    async def catalog(self, budget: Budget) -> Catalog:
        async def read(opener: Opener, _: Load) -> Catalog:
            async with snapshot(opener, budget) as walker:
                return Catalog(await walker.relations())

        return await self.fetch(self._catalog, None, read)

    async def lessons(self) -> Lessons:
        """Learning is costly, so it is done again only when the database shows that the plans differ."""

        async def read(opener: Opener, _: Load) -> Lessons:
            async with self._learning:
                async with opener() as executor:
                    await executor.execute(ONE_SNAPSHOT)
                    digest = await store.digest(executor)
                    if self._learnt and self._learnt[0] == digest:
                        return self._learnt[1]
                    examples = await store.examples(executor)
                self._learnt = digest, await asyncio.to_thread(Lessons, examples)
                return self._learnt[1]

        return await self.fetch(self._lessons, None, read)

    async def synonyms(self, words: Sequence[str], catalog: Catalog) -> dict[str, dict[str, float]]:
        """For each word, the labels that mean the same. Raises `ModelError`."""
        if self._embedder is None or not words or not catalog.labels:
            return {}
        # Kept here, as a large schema would flush the embedder's own cache with every question.
        known = {label: self._labels[label] for label in catalog.labels if label in self._labels}
        missing = [label for label in catalog.labels if label not in known]
        vectors = await self._embedder.embed([*words, *missing])
        self._labels = known = known | dict(zip(missing, vectors[len(words) :], strict=True))
        return {w: nearest_labels(v, catalog.labels, known) for w, v in zip(words, vectors, strict=False)}
