"""The knowledge base's own engine."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, AsyncSession, create_async_engine

from db_triggers.connect import AsyncpgConnection, open_asyncpg
from db_triggers.dsn import Dsn
from db_triggers.errors import UnavailableError
from retrieval.repo.errors import translated
from retrieval.repo.pool import OneLoopPool

Executor = AsyncSession | AsyncConnection

# Behind a pooler, a named statement would outlive its transaction, on a backend that others share.
_UNNAMED_STATEMENTS = {"prepared_statement_cache_size": 0, "prepared_statement_name_func": str}


def make_engine(dsn: Dsn, *, behind_pooler: bool) -> AsyncEngine:
    """Unless told that it is `behind_pooler`, each connection finds that out for itself."""
    open_connection = partial(open_asyncpg, dsn, application_name="pgfresh")

    async def open_direct() -> AsyncpgConnection:
        connection = await open_connection()
        # A pooler makes up the process id that it gives its client. `execute` prepares nothing.
        is_direct = f"SELECT WHERE pg_catalog.pg_backend_pid() = {connection.get_server_pid()}"
        try:
            if await connection.execute(is_direct) != "SELECT 1":
                raise _PooledError
        except BaseException:
            connection.terminate()
            raise
        return connection

    def connect() -> Any:
        dbapi = engine.dialect.loaded_dbapi
        if not behind_pooler:
            with suppress(_PooledError):
                return dbapi.connect(async_creator_fn=open_direct)
        return dbapi.connect(async_creator_fn=open_connection, statement_cache_size=0, **_UNNAMED_STATEMENTS)

    engine = create_async_engine(
        "postgresql+asyncpg://",
        creator=connect,
        poolclass=OneLoopPool,
        pool_pre_ping=True,
        isolation_level="READ COMMITTED",
        hide_parameters=True,
    )
    return engine


class _PooledError(Exception):
    """The connection leads to a pooler."""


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
