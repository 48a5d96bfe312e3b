"""Reads through a caller's session, and leaves it as it was."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from sqlalchemy.ext.asyncio import AsyncSession

from db_triggers.freshness.generations import TableState
from pgfresh import drivers
from pgfresh.core.guard import Guard
from retrieval.repo.engine import Executor, within
from retrieval.repo.errors import translated


class Reader:
    def __init__(
        self,
        session: AsyncSession,
        tables: Sequence[TableState],
        *,
        familiar: bool = True,
        timeout: float | None = None,
    ) -> None:
        """A `timeout` is only for our own sessions, as it costs the connection."""
        self._timeout = timeout
        self.guard = Guard(session, loads_objects=False, familiar=familiar)
        self._session = session
        self._tables = tables

    @property
    def borrowed(self) -> bool:
        """Whether the caller has a transaction, which will go on afterwards."""
        return not drivers.idle(self._session)

    @asynccontextmanager
    async def open(self, *, probe: bool) -> AsyncIterator[Executor]:
        """With `probe`, the guard examines the very connection that was read from."""
        session = self._session
        with translated():
            async with within(self._timeout), AsyncExitStack() as stack:
                if ours := not self.borrowed:
                    # Ended, so that the next search is a hit with no round trip. A commit, as a
                    # rollback would expire the caller's objects whatever expire_on_commit says.
                    await stack.enter_async_context(session.begin())
                elif session.autoflush:
                    await session.flush()
                yield session
                if probe and not await self.guard.probe_load(self._tables) and ours:
                    await session.rollback()  # the connection may have died, and a commit would raise
