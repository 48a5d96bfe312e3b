"""A task that is cancelled at any point never leaves its connection inside a transaction of ours."""

import asyncio
import itertools
from contextlib import suppress

import asyncpg
import psycopg
import pytest

from pgfresh import QueryCache


async def cancelled_after(turns, work, *, again):
    """Whether it was. With `again`, it is cancelled at each await until it ends."""
    task = asyncio.ensure_future(work)
    for _ in range(turns):
        await asyncio.wait([task], timeout=0.0005)
    was_cancelled = task.cancel()
    while again and task.cancel():  # noqa: ASYNC110 - it is the cancelling that repeats
        await asyncio.sleep(0)
    with suppress(asyncio.CancelledError):
        await task
    return was_cancelled


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize("kind", ["asyncpg", "psycopg"])
async def test_the_next_write_is_committed_or_fails(app, kind, again):
    cache, committed = QueryCache(app.listener), 0

    async def connect():
        if kind == "asyncpg":
            return await asyncpg.connect(app.dsn, connection_class=cache.asyncpg_class)
        return await cache.async_psycopg_class.connect(app.dsn, autocommit=True)

    for turns in itertools.count():
        connection = await connect()
        read = connection.fetch if kind == "asyncpg" else connection.execute
        await read(sql := f"SELECT {turns} FROM products")  # its next run is examined
        was_cancelled = await cancelled_after(turns, read(sql), again=again)
        try:
            await connection.execute("UPDATE products SET price = price + 1 WHERE id = 1")
            committed += 1
        except (asyncpg.InterfaceError, psycopg.OperationalError):
            assert again
        await connection.close()
        assert app.db.execute("SELECT price FROM products WHERE id = 1").fetchone() == (10 + committed,)
        if not was_cancelled:
            break
    assert turns > 2
