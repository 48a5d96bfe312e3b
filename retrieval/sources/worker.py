"""Works through the sources' queue, once or for good. Any number of workers can share it."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import psycopg
from sqlalchemy.exc import DBAPIError

from db_triggers.errors import PgfreshError, UnavailableError, first_line
from db_triggers.freshness import waiting
from pgfresh.core.refusals import warn_once
from retrieval.ingest.chunking import ChunkSettings
from retrieval.ingest.embedding import Embedding
from retrieval.ingest.preparing import Preparer
from retrieval.ingest.sources import BATCH
from retrieval.models.protocols import ModelError
from retrieval.repo import statistics, vectors
from retrieval.repo.engine import transaction
from retrieval.runtime import Runtime
from retrieval.schema import QUEUE
from retrieval.sources import registry
from retrieval.sources.batch import DUE, NeedsComparingError, Outcome, sync_batch
from retrieval.sources.status import statuses
from retrieval.sources.threads import in_thread

logger = logging.getLogger("pgfresh")

Progress = Callable[[str, int, int], object]

# Without a notification, a worker looks this often: for retries, and for rows that a dead one had claimed.
LOOK_SECONDS = 2.0
# How often it looks for passages that a dead worker left without vectors.
SWEEP_SECONDS = 60.0
BUSY_SECONDS = 0.1
# Past this many passages that wait for vectors, they are found again in the database instead.
MAX_REMEMBERED = 2000
_EVER = datetime.max.replace(tzinfo=UTC)

_SOURCES = f"""
    SELECT name, {registry.NEEDS_COMPARING},
           EXISTS (SELECT FROM kb_source_queue WHERE source = name AND {DUE})
    FROM kb_source s ORDER BY name
"""
_RETRY_NOW = """
    UPDATE kb_source_queue SET retry_at = now() WHERE id IN (
        SELECT id FROM kb_source_queue WHERE source = $1 AND retry_at > now() FOR UPDATE SKIP LOCKED)
"""
_LATEST = "SELECT coalesce(max(queued_at), now()) FROM kb_source_queue WHERE source = $1"
_WAITING = f"""
    SELECT count(DISTINCT entity_id) FROM kb_source_queue WHERE source = $1 AND queued_at <= $2 AND {DUE}
"""


@dataclass(kw_only=True)
class SyncReport:
    """What one sync did. `problems` has each source and row that is still wrong, with its remedy."""

    added: int = 0
    changed: int = 0
    removed: int = 0
    embedded: int = 0
    problems: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.problems


def _cause(error: Exception) -> str:
    wrapped = getattr(error, "orig", None)
    return first_line((wrapped.__cause__ or wrapped) if wrapped else error)


class Worker:
    def __init__(self, runtime: Runtime, names: Collection[str]) -> None:
        """With no `names`, it serves every source, later ones too."""
        self._runtime = runtime
        self._names = names
        self._counts: Counter[str] = Counter()
        self._unembedded: dict[UUID, str] = {}
        self._sweep_at = 0.0
        self._has_renewed = False
        self._in_bulk: set[str] = set()
        self._wrote = asyncio.Event()
        self._trouble: dict[str, tuple[str, float]] = {}  # for each activity, its last error and when

    async def sync_once(self, progress: Progress) -> SyncReport:
        """Deals with all that was committed before the call, and tries the failed rows again."""
        preparer, problems = await self._preparer(), []
        await self._renew_triggers()
        for name, _, _ in await self._sources():
            try:
                await self._drain(name, preparer, progress)
            except UnavailableError:
                raise
            except PgfreshError as error:
                problems.append(f"{name}: {error}")
            except (DBAPIError, psycopg.Error) as error:
                problems.append(f"{name}: The database reported: {_cause(error)}. Run this again.")
        await statistics.refresh_if_due(self._runtime.engine)
        if embedding := preparer.embedding:
            try:
                await self._embed_all(embedding, progress)
            except ModelError as error:
                problems.append(f"Until this is run again, some passages are found by words only. {error}")
        for status in await in_thread(self._runtime, statuses):
            if not self._names or status.name in self._names:
                problems += status.failures
                if more := status.failed - len(status.failures):
                    problems.append(f"{status.name}: {more:,} more rows could not be stored.")
        return SyncReport(**self._counts, embedded=embedding.embedded if embedding else 0, problems=problems)

    async def _drain(self, name: str, preparer: Preparer, progress: Progress) -> None:
        async with transaction(self._runtime.engine) as connection:
            await connection.exec_driver_sql(_RETRY_NOW, (name,))
        while True:
            if await self._needs_comparing(name):
                await in_thread(self._runtime, registry.compare, name)
            async with transaction(self._runtime.engine) as connection:
                latest = await connection.exec_driver_sql(_LATEST, (name,))
            until, done = latest.scalar_one(), 0
            with suppress(NeedsComparingError):
                while left := await self._count_waiting(name, until):
                    total = done + left
                    while rows := (await self._batches(name, preparer, until)).rows:
                        progress("rows", done := done + rows, max(done, total))
                    if done < total:  # the rest is with other workers, or the table is locked
                        await asyncio.sleep(BUSY_SECONDS)
                return

    async def keep_syncing(self) -> None:
        """Runs until it is cancelled. Errors are logged once each, and whatever failed is tried again."""
        # Side by side, so that a slow model never keeps new text from being found by its words.
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_embedding())
            feed = self._runtime.feed
            queue = feed.freshness.track(QUEUE)
            await waiting.warm_up(feed, [queue], waiting.ASYNCIO)
            while True:
                generation, rows = feed.freshness.generation, 0
                with self._attempt("sync"):
                    rows = await self._one_batch_of_each()
                if not rows:
                    await waiting.for_change(feed, [queue], generation, LOOK_SECONDS)

    async def _one_batch_of_each(self) -> int:
        rows = 0
        await self._renew_triggers()
        for name, needs_comparing, waits in await self._sources():
            if self._rests(activity := f"source {name}"):
                continue
            with self._attempt(activity), suppress(NeedsComparingError):
                if needs_comparing:
                    await in_thread(self._runtime, registry.compare, name)
                if needs_comparing or waits:
                    outcome = await self._batches(name, await self._preparer(), _EVER)
                    rows += outcome.rows
                    self._hand_over(outcome)
        return rows

    async def _renew_triggers(self) -> None:
        if not self._has_renewed:
            await in_thread(self._runtime, registry.renew_triggers, self._names)
            self._has_renewed = True

    def _hand_over(self, outcome: Outcome) -> None:
        for failure in outcome.failures:
            logger.warning("Not searchable: %s", failure)
        self._unembedded |= outcome.passages
        if len(self._unembedded) > MAX_REMEMBERED:
            self._unembedded, self._sweep_at = {}, 0.0
        if outcome.rows:
            self._wrote.set()

    async def _keep_embedding(self) -> None:
        refresh_at = 0.0
        while True:
            self._wrote.clear()
            passages, self._unembedded = self._unembedded, {}
            if sweeping := time.monotonic() >= self._sweep_at:
                self._sweep_at = time.monotonic() + SWEEP_SECONDS
            with self._attempt("embedding"):
                if embedding := (await self._preparer()).embedding:
                    await embedding.ensure(passages)
                    if sweeping:
                        await self._embed_all(embedding, lambda *_: None)
                if time.monotonic() >= refresh_at:
                    await statistics.refresh_if_due(self._runtime.engine)
                    refresh_at = time.monotonic() + SWEEP_SECONDS / 6
            if "embedding" in self._trouble:
                self._sweep_at = 0.0
                await asyncio.sleep(LOOK_SECONDS)
            else:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wrote.wait(), SWEEP_SECONDS)

    @contextmanager
    def _attempt(self, activity: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # whatever it is, the other sources must go on
            message = _cause(error)
            if activity not in self._trouble or self._trouble[activity][0] != message:
                logger.warning("The %s is held up, and will be tried again. %s", activity, message)
            self._trouble[activity] = message, time.monotonic()
        else:
            self._trouble.pop(activity, None)

    def _rests(self, activity: str) -> bool:
        """Each write to a table that cannot be followed wakes the worker, and should not cost a new try."""
        return activity in self._trouble and time.monotonic() < self._trouble[activity][1] + LOOK_SECONDS

    async def _sources(self) -> list[tuple[str, bool, bool]]:
        """Each one's name, whether it needs comparing, and whether it has rows waiting."""
        async with transaction(self._runtime.engine) as connection:
            found: Sequence[Any] = (await connection.exec_driver_sql(_SOURCES)).all()
        return [(name, due, waits) for name, due, waits in found if not self._names or name in self._names]

    async def _needs_comparing(self, name: str) -> bool:
        return any(due for each, due, _ in await self._sources() if each == name)

    async def _count_waiting(self, name: str, until: datetime) -> int:
        async with transaction(self._runtime.engine) as connection:
            return int((await connection.exec_driver_sql(_WAITING, (name, until))).scalar_one())

    async def _batches(self, name: str, preparer: Preparer, until: datetime) -> Outcome:
        """One batch, or two at once in a bulk change of attributes, which is mostly the database's work."""
        lanes = 2 if name in self._in_bulk else 1
        results = await asyncio.gather(
            *(self._batch(name, preparer, until) for _ in range(lanes)), return_exceptions=True
        )
        total = Outcome()
        for result in results:
            if isinstance(result, BaseException):
                raise result
            total.rows += result.rows
            total.passages |= result.passages
            total.failures += result.failures
        if total.rows > lanes * BATCH and not total.passages:
            self._in_bulk.add(name)
        else:
            self._in_bulk.discard(name)
        return total

    async def _batch(self, name: str, preparer: Preparer, until: datetime) -> Outcome:
        try:
            async with transaction(self._runtime.engine) as connection:
                outcome = await sync_batch(connection, preparer, name, until)
        except DBAPIError as error:
            state = getattr(error.orig, "sqlstate", None) or ""
            if state.startswith(("55P03", "40")):  # a lock, or a deadlock with another writer of ours
                return Outcome()
            if state.startswith("42") and await self._needs_comparing(name):
                raise NeedsComparingError from None  # a column has just been renamed, say
            raise
        self._counts += outcome.counts
        return outcome

    async def _preparer(self) -> Preparer:
        runtime, embedder = self._runtime, self._runtime.passage_embedder
        if embedder is not None:
            async with transaction(runtime.engine) as connection:
                embedder = embedder if await vectors.has_pgvector(connection) else None
        chunking = ChunkSettings(max_characters=runtime.settings.retrieval_chunk_characters)
        return Preparer(runtime.engine, chunking, embedder, None, "")

    async def _embed_all(self, embedding: Embedding, progress: Progress) -> None:
        if total := await embedding.count_pending():
            await embedding.catch_up(lambda _: progress("chunks", embedding.embedded, total))
        if note := await embedding.index():
            warn_once(note)
