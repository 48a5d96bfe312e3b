"""Connections that are shared, used through the driver, or lost."""

import asyncio

import pytest
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncEngine
from sqlalchemy.util import greenlet_spawn

from tests.support.attached import PRICE

SHOPS = "SELECT count(*) FROM shops"


@pytest.mark.parametrize("driver", ["asyncpg", "psycopg_async"])
async def test_tasks_that_share_a_connection_lose_no_write(app):
    engine = AsyncEngine(app.engine)
    try:
        async with engine.begin() as connection:
            await connection.execute(text(PRICE), {"id": 1})
            await greenlet_spawn(app.warm, SHOPS, connection.sync_connection)  # so that its state is known
            await asyncio.gather(
                connection.execute(text(PRICE), {"id": 1}),  # its second run, at which it is examined
                connection.execute(text("INSERT INTO shops VALUES (3, 'east')")),
            )
    finally:
        await engine.dispose()
    assert app.db.execute(SHOPS).fetchone() == (3,)
