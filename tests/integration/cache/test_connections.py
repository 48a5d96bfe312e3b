"""Committed data only, with every kind of connection, pool and session."""

import inspect
from contextlib import AsyncExitStack, asynccontextmanager

import asyncpg
import psycopg
import psycopg_pool
import pytest
import sqlalchemy as sa
from psycopg.rows import dict_row
from sqlalchemy import orm
from sqlalchemy.ext import asyncio as aio

from pgfresh import cached
from tests.support.shop import PRICE, awarm, logged
from tests.support.urls import with_parts

TRANSACTIONAL = [
    "asyncpg",
    "asyncpg pooled",
    "psycopg",
    "psycopg async",
    "Connection",
    "AsyncConnection",
    "Session",
    "AsyncSession",
    "scoped_session",
    "async_scoped_session",
]
POOLS = ["asyncpg pool", "psycopg pool", "psycopg async pool", "Engine", "AsyncEngine"]


async def done(result):
    return await result if inspect.isawaitable(result) else result


@asynccontextmanager
async def opened(kind, dsn):
    async with AsyncExitStack() as stack:
        enter, aenter = stack.enter_context, stack.enter_async_context
        engine = sa.create_engine(dsn.replace("://", "+psycopg://"))
        async_engine = aio.create_async_engine(
            "postgresql+asyncpg://", async_creator=lambda: asyncpg.connect(dsn)
        )
        stack.callback(engine.dispose)
        stack.push_async_callback(async_engine.dispose)
        match kind:
            case "asyncpg":
                handle = await asyncpg.connect(dsn)
                stack.push_async_callback(handle.close)
            case "asyncpg pool" | "asyncpg pooled":
                handle = await aenter(asyncpg.create_pool(dsn, min_size=1, max_size=1))
                if kind == "asyncpg pooled":
                    handle = await aenter(handle.acquire())
            case "psycopg":
                handle = enter(psycopg.connect(dsn, row_factory=dict_row))
            case "psycopg async":
                handle = await aenter(await psycopg.AsyncConnection.connect(dsn, row_factory=dict_row))
            case "psycopg pool":
                handle = enter(psycopg_pool.ConnectionPool(dsn, min_size=1, open=False))
            case "psycopg async pool":
                handle = await aenter(psycopg_pool.AsyncConnectionPool(dsn, min_size=1, open=False))
            case "Engine":
                handle = engine
            case "AsyncEngine":
                handle = async_engine
            case "Connection":
                handle = enter(engine.connect())
            case "AsyncConnection":
                handle = await aenter(async_engine.connect())
            case "Session":
                handle = enter(orm.Session(engine))
            case "AsyncSession":
                handle = await aenter(aio.AsyncSession(async_engine))
            case "scoped_session":
                handle = orm.scoped_session(orm.sessionmaker(engine))
                stack.callback(handle.remove)
            case "async_scoped_session":
                handle = aio.async_scoped_session(aio.async_sessionmaker(async_engine), lambda: None)
                stack.push_async_callback(handle.remove)
        yield handle


async def run(handle, query):
    """The first value of the query's first row."""
    match type(handle).__module__.partition(".")[0], handle:
        case "asyncpg", _:
            return await handle.fetchval(query)
        case "psycopg", _:
            cursor = await done(handle.cursor(row_factory=psycopg.rows.scalar_row).execute(query))
            return await done(cursor.fetchone())
        case _, psycopg_pool.ConnectionPool() | sa.Engine():
            with handle.connect() if isinstance(handle, sa.Engine) else handle.connection() as connection:
                return await run(connection, query)
        case _, psycopg_pool.AsyncConnectionPool() | aio.AsyncEngine():
            borrow = handle.connect if isinstance(handle, aio.AsyncEngine) else handle.connection
            async with borrow() as connection:
                return await run(connection, query)
    return await done(handle.scalar(sa.text(query)))


async def begin(handle):
    if not hasattr(handle, "rollback"):
        await handle.execute("BEGIN")


async def end(handle, how="rollback"):
    await done(getattr(handle, how)() if hasattr(handle, how) else handle.execute(how))


@pytest.fixture
def price(products, listener):
    @cached(listener, "products", connection="handle")
    async def price(handle):
        return await run(handle, PRICE)

    return price


@pytest.mark.parametrize("kind", TRANSACTIONAL + POOLS)
async def test_outside_a_transaction_a_hit_costs_no_round_trip(price, proxy, db, listener, kind):
    async with opened(kind, proxy.url) as handle:
        for expected in (10, 11):
            assert await price(handle) == expected
            if kind in TRANSACTIONAL:
                await end(handle)
            queries = proxy.queries
            assert await price(handle=handle) == expected
            assert proxy.queries == queries
            db.execute("UPDATE products SET price = 11")
            await listener.acatch_up()
    assert (price.stats()["hits"], price.stats()["misses"]) == (2, 2)


@pytest.mark.parametrize("kind", TRANSACTIONAL)
async def test_own_writes_are_seen_and_never_cached(price, dsn, db, listener, kind):
    db.execute("ALTER TABLE products ADD UNIQUE (price) DEFERRABLE INITIALLY DEFERRED")
    await listener.acatch_up()
    async with opened(kind, dsn) as handle:
        for how in ("rollback", "commit"):  # first on a cold cache, then on a warm one
            await begin(handle)
            await run(handle, "UPDATE products SET price = 20 RETURNING 1")
            assert await price(handle) == 20
            if how == "commit":
                with pytest.raises(Exception, match="duplicate key"):
                    await end(handle, how)
            await end(handle)
            await begin(handle)
            assert await price(handle) == 10
            hits = price.stats()["hits"]
            assert await price(handle) == 10
            assert price.stats()["hits"] == hits + 1, "a transaction that has only read gets hits"
            await end(handle)


@pytest.mark.parametrize("kind", TRANSACTIONAL)
async def test_an_older_snapshot_neither_fills_nor_hits(price, dsn, db, listener, kind):
    async with opened(kind, dsn) as handle, opened("psycopg", dsn) as current:
        await begin(handle)
        as_statement = sa.text if type(handle).__module__.startswith("sqlalchemy") else str
        await done(handle.execute(as_statement("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")))
        assert await run(handle, PRICE) == 10
        db.execute("UPDATE products SET price = 11")
        await listener.acatch_up()
        assert [await price(handle), await price(current), await price(handle)] == [10, 11, 10]
        await end(handle)


@pytest.mark.parametrize("kind", ["asyncpg", "psycopg", "AsyncSession"])
async def test_a_function_that_writes_is_not_cached(products, listener, dsn, kind):
    @cached(listener, "products", connection="handle")
    async def discounted(handle):
        await begin(handle)
        return await run(handle, "UPDATE products SET price = 1 RETURNING price")

    async with opened(kind, dsn) as handle:
        assert await discounted(handle) == 1
        await end(handle)
    assert discounted.stats()["size"] == 0


@pytest.mark.parametrize("kind", ["asyncpg", "psycopg", "Session"])
async def test_an_aborted_transaction_gets_the_driver_s_own_error(price, dsn, kind):
    async with opened(kind, dsn) as handle:
        await awarm(price, handle)
        await begin(handle)
        with pytest.raises(Exception, match="division by zero"):
            await run(handle, "SELECT 1 / 0")
        with pytest.raises(Exception, match="transaction is aborted"):
            await price(handle)
        await end(handle)


@pytest.mark.parametrize("kind", ["psycopg", "psycopg async", "Connection", "AsyncSession"])
async def test_the_probe_leaves_no_transaction_open(products, listener, dsn, db, kind):
    @cached(listener, "products", connection="handle")
    async def tidy(handle):
        found = await run(handle, PRICE)
        await end(handle, "commit")
        return found

    async with opened(kind, dsn) as handle:
        await tidy(handle)
        states = "SELECT state FROM pg_stat_activity WHERE datname = current_database()"
        assert ("idle in transaction",) not in db.execute(states).fetchall()
    assert tidy.stats()["size"] == 1


@pytest.mark.parametrize("kind", ["psycopg", *POOLS])
async def test_another_search_path_does_not_fill(price, dsn, db, caplog, kind):
    db.execute("CREATE SCHEMA other; CREATE TABLE other.products AS SELECT 1 AS id, 77 AS price")
    async with opened(kind, with_parts(dsn, options="-c search_path=other")) as handle:
        assert await price(handle) == 77
    assert price.stats()["size"] == 0
    [warning] = logged(caplog)
    assert "search_path" in warning


async def test_a_temporary_table_of_the_same_name_gets_no_hit_in_a_transaction(price, dsn):
    async with opened("asyncpg", dsn) as handle:
        await awarm(price, handle)
        await handle.execute("CREATE TEMP TABLE products AS SELECT 1 AS id, 77 AS price")
        async with handle.transaction():
            assert await price(handle) == 77


async def test_another_database_does_not_fill(price, databases, caplog):
    async with opened("asyncpg", databases.create()) as handle:
        await handle.execute("CREATE TABLE products AS SELECT 1 AS id, 77 AS price")
        assert await price(handle) == 77
    assert price.stats()["size"] == 0
    assert "another server or database" in logged(caplog)[0]
