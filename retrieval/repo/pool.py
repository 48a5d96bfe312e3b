"""A connection pool that can pass from one event loop to the next, as under repeated `asyncio.run`."""

import asyncio
from collections.abc import AsyncGenerator

from sqlalchemy import AsyncAdaptedQueuePool, PoolProxiedConnection
from sqlalchemy.util import await_only, greenlet_spawn

from db_triggers.errors import PgfreshError


class OneLoopPool(AsyncAdaptedQueuePool):
    """asyncpg's connections work only on the loop that opened them, so they are closed when it ends."""

    _loop: asyncio.AbstractEventLoop | None = None

    def connect(self) -> PoolProxiedConnection:
        loop = asyncio.get_running_loop()
        if self._loop is None:
            self._loop, self._lease = loop, self._until_the_loop_ends()
            await_only(anext(self._lease))
        elif self._loop is not loop:
            raise PgfreshError(
                "This KnowledgeBase is in use on another event loop. Make one for each loop, or use "
                "SyncKnowledgeBase or RetrievalService, which work from any thread."
            )
        return super().connect()

    async def _until_the_loop_ends(self) -> AsyncGenerator[None]:
        """A loop has no hook for its end, except that it closes the generators that are left open."""
        try:
            yield
        finally:
            await greenlet_spawn(self.dispose)
            self._loop = None
