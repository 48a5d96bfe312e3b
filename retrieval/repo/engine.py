"""The knowledge base's own engine."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, AsyncSession, create_async_engine

from db_triggers.connect import open_asyncpg
from db_triggers.dsn import Dsn
from db_triggers.errors import UnavailableError
from retrieval.repo.errors import translated
from retrieval.repo.pool import OneLoopPool

Executor = AsyncSession | AsyncConnection


def make_engine(dsn: Dsn, *, behind_pooler: bool) -> AsyncEngine:
    async def connect(**options: Any) -> Any:
        return await open_asyncpg(dsn, application_name="pgfresh", **options)

    arguments: dict[str, Any] = {"async_creator_fn": connect}
    if behind_pooler:
        # A named statement would outlive its transaction, on a connection that others share.
        arguments |= {
            "statement_cache_size": 0,
            "prepared_statement_cache_size": 0,
            "prepared_statement_name_func": str,
        }
    return create_async_engine(
        "postgresql+asyncpg://",
        connect_args=arguments,
        poolclass=OneLoopPool,
        pool_pre_ping=True,
        isolation_level="READ COMMITTED",
        hide_parameters=True,
    )


async def count_changed(executor: Executor, statement: str, **parameters: object) -> int:
    """Runs an UPDATE or a DELETE."""
    counting = text(f"WITH changed AS ({statement} RETURNING 1) SELECT count(*) FROM changed")
    return int(await executor.scalar(counting, parameters))


@asynccontextmanager
async def within(seconds: float | None) -> AsyncIterator[None]:
    """Bounds a read, since neither driver notices a link that has frozen."""
    deadline = asyncio.timeout(seconds)
    try:
        async with deadline:
            yield
    except TimeoutError:
        if not deadline.expired():
            raise
        raise UnavailableError(
            f"The database did not answer within {seconds:g} s. Try again, and if it persists, look for a "
            "broken link or a lock on the knowledge base's tables, or raise RETRIEVAL_SEARCH_TIMEOUT_SECONDS."
        ) from None


@asynccontextmanager
async def transaction(engine: AsyncEngine) -> AsyncIterator[AsyncConnection]:
    with translated():
        async with engine.begin() as connection:
            yield connection
