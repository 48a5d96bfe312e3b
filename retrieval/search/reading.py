"""Reads through a session, and leaves it as it was."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sqlalchemy.ext.asyncio import AsyncSession

from db_triggers.freshness.waiting import Feed
from pgfresh.connections.guard import Guard
from pgfresh.connections.handles import describe
from pgfresh.connections.usage import Usage
from retrieval.repo.engine import Executor, within
from retrieval.repo.errors import translated


def guard_for(feed: Feed, session: AsyncSession | None = None) -> Guard:
    """One that leaves the key as it is. With no `session`, the load uses connections of our own."""
    return Guard(Usage(feed, varies=True, keyed=False, raw=True), session)


class Reader:
    def __init__(self, session: AsyncSession, *, timeout: float | None = None) -> None:
        """A `timeout` is only for our own sessions, as it costs the connection."""
        self._session = session
        self._timeout = timeout
        held = describe(session).sessions
        self.borrowed = session.in_transaction() or not all(each.is_idle() for each in held)
        """Whether the caller has a transaction, which will go on afterwards."""

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Executor]:
        session = self._session
        with translated():
            async with within(self._timeout):
                if self.borrowed:
                    if session.autoflush:
                        await session.flush()
                    yield session
                else:
                    # Ended, so that the next search is a hit with no round trip.
                    async with session.begin():
                        yield session
