"""Gives vectors to passages that have none. Several processes can do so at once, and none repeats another."""

import itertools
from collections.abc import Callable, Collection, Mapping
from uuid import UUID

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncEngine

from retrieval.ingest.fitting import embed_whole
from retrieval.repo import vectors
from retrieval.repo.engine import transaction
from retrieval.search.model_caches import CachedEmbedder

# Each batch is committed on its own, so this is the most work that a crash can lose.
BATCH = 128
# The transaction holds the claims while the model works, which a server may take for a forgotten one.
_MAY_IDLE = (
    "SELECT set_config(name, '0', true) FROM pg_settings "
    "WHERE name IN ('idle_in_transaction_session_timeout', 'transaction_timeout') AND setting <> '0'"
)


class Embedding:
    def __init__(self, engine: AsyncEngine, embedder: CachedEmbedder) -> None:
        self.embedded = 0
        self._engine = engine
        self._embedder = embedder

    async def missing(self, passages: Mapping[UUID, str]) -> set[UUID]:
        async with transaction(self._engine) as connection:
            return await vectors.missing(connection, self._embedder.name, passages)

    async def count_pending(self, besides: Collection[UUID] = ()) -> int:
        async with transaction(self._engine) as connection:
            return await vectors.count_pending(connection, self._embedder.name, besides)

    async def ensure(self, passages: Mapping[UUID, str]) -> None:
        # Texts of like length pad each other less.
        due = iter(sorted(await self.missing(passages), key=lambda key: len(passages[key])))
        while batch := {key: passages[key] for key in itertools.islice(due, BATCH)}:
            await self._embed(batch, wait=True)

    async def catch_up(self, progress: Callable[[int], object] = lambda count: None) -> None:
        """Embeds whatever lacks a vector: first what no one else is working on, then the rest."""
        for wait in (False, True):
            after, left_to_others = None, False
            while True:
                async with transaction(self._engine) as connection:
                    batch = await vectors.pending(connection, self._embedder.name, after, BATCH)
                if not batch:
                    break
                before = self.embedded
                left_to_others |= not await self._embed(batch, wait=wait)
                progress(self.embedded - before)
                after = max(batch)
            if not left_to_others:
                return

    async def index(self) -> str | None:
        """Building at the end is several times quicker than inserting into an index all along."""
        async with transaction(self._engine) as connection:
            return await vectors.ensure_index(connection, self._embedder.name)

    async def _embed(self, passages: Mapping[UUID, str], *, wait: bool) -> bool:
        """Returns whether all could be claimed."""
        model = self._embedder.name
        async with transaction(self._engine) as connection:
            await connection.execute(text(_MAY_IDLE))
            claimed = await vectors.claim(connection, model, passages, wait=wait)
            due = list(await vectors.missing(connection, model, claimed))
            computed = await embed_whole(self._embedder, [passages[key] for key in due])
            await vectors.store(connection, model, dict(zip(due, computed, strict=True)))
        self.embedded += len(due)
        return len(claimed) == len(passages)
