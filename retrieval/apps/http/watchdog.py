"""Bounds the time that a request can take, and tells whether the database answers."""

import asyncio
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

import asyncpg
from sqlalchemy import text
from sqlalchemy.exc import SQLAlchemyError

from db_triggers.errors import PgfreshError, UnavailableError, first_line
from retrieval.knowledge_base import KnowledgeBase
from retrieval.repo.engine import transaction
from retrieval.runtime import runtime_of

T = TypeVar("T")

# How often a request that is still waiting asks whether the database is there at all.
PATIENCE = 0.5
PROBE_TIMEOUT = 2.0

_DRIVER_ERRORS = (
    SQLAlchemyError,
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    OSError,
)


class Watchdog:
    """Runs work as a task that it can abandon, since cancelling a query waits for a silent server."""

    def __init__(self, kb: KnowledgeBase, *, limit: float) -> None:
        self._kb = kb
        self._limit = limit
        self._probing: asyncio.Task[str | None] | None = None
        self._abandoned: set[asyncio.Task[Any]] = set()

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Raises `UnavailableError` soon if the database is silent, and at the limit whatever the cause."""
        task = asyncio.create_task(work)
        try:
            await asyncio.sleep(0)  # a hit finishes in one turn of the loop, and needs no timer
            if not task.done():
                await self._watch(task)
        except BaseException:
            self._abandon(task)
            raise
        try:
            return task.result()
        except _DRIVER_ERRORS as error:
            raise UnavailableError(_explain(error)) from None

    async def outage(self) -> str | None:
        """Why a search could not read the database just now, if it could not."""
        return await asyncio.shield(self._shared_probe())

    async def _watch(self, task: asyncio.Task[Any]) -> None:
        deadline = time.monotonic() + self._limit
        while not (await asyncio.wait([task], timeout=PATIENCE))[0]:
            if time.monotonic() >= deadline:
                raise UnavailableError(
                    f"There was no answer within {self._limit:g} s. Try again, and if it persists, look "
                    "for a lock on the knowledge base's tables, a slow model or too many requests."
                )
            status = self._kb.listener.status()
            if status.idle or not status.serving:  # it has no recent answer from the database
                probe = self._shared_probe()
                await asyncio.wait([task, probe], return_when=asyncio.FIRST_COMPLETED)
                if not task.done() and (outage := probe.result()):
                    raise UnavailableError(outage)

    def _shared_probe(self) -> asyncio.Task[str | None]:
        if self._probing is None or self._probing.done():
            self._probing = asyncio.create_task(self._probe())
        return self._probing

    async def _probe(self) -> str | None:
        async def read() -> None:
            async with transaction(runtime_of(self._kb).engine) as connection:
                await connection.execute(text("SELECT FROM kb_entity LIMIT 0"))

        task = asyncio.create_task(read())
        try:
            if not (await asyncio.wait([task], timeout=PROBE_TIMEOUT))[0]:
                return f"The database did not answer within {PROBE_TIMEOUT:g} s. Try again once it is up."
            task.result()
        except (PgfreshError, *_DRIVER_ERRORS) as error:
            return _explain(error)
        finally:
            self._abandon(task)
        return None

    def _abandon(self, task: asyncio.Task[Any]) -> None:
        task.cancel()
        self._abandoned.add(task)  # the loop holds a task only weakly
        task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._abandoned.discard(task)
        if not task.cancelled():
            task.exception()  # retrieved, so that the loop does not log it


def _explain(error: BaseException) -> str:
    if isinstance(error, PgfreshError):
        return str(error)
    cause = first_line(getattr(error, "orig", None) or error)
    return f"The database failed ({cause}). Try again, and if it persists, run `pgfresh doctor`."
