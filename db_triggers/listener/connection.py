"""The connections that transports run over."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from db_triggers.connect import AsyncpgConnection, open_asyncpg
from db_triggers.dsn import Dsn


@asynccontextmanager
async def bare_connection(dsn: Dsn, name: str) -> AsyncIterator[AsyncpgConnection]:
    # Cached statements would fail behind a pooler, and hide the real cause.
    connection = await open_asyncpg(dsn, application_name=name, statement_cache_size=0)
    try:
        yield connection
    finally:
        connection.terminate()  # a polite close would hang on a frozen link
