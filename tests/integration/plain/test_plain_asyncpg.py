"""What only asyncpg has."""

import asyncio
import json

import asyncpg
import pytest
from sqlalchemy import NullPool, text
from sqlalchemy.ext.asyncio import create_async_engine

import pgfresh
import pgfresh.sqlalchemy
from pgfresh import InputError, QueryCache, cached
from tests.support.shop import awarm, logged

PRICES = "SELECT price, id FROM products WHERE shop_id = $1 ORDER BY id"


@pytest.fixture
def cache(app):
    return QueryCache(app.listener, strict=False)


@pytest.fixture
async def connection(app, cache):
    connection = await asyncpg.connect(app.proxy.url, connection_class=cache.asyncpg_class)
    yield connection
    await connection.close()


async def hit(cache, ask):
    for _ in range(4):
        before, result = cache.stats()["hits"], await ask()
        if cache.stats()["hits"] > before:
            return result
    raise AssertionError(cache.report())


async def test_each_way_to_fetch(cache, connection):
    row = await hit(cache, lambda: connection.fetchrow(PRICES, 1))
    assert (type(row), row["price"]) == (asyncpg.Record, 10)
    assert await hit(cache, lambda: connection.fetch(PRICES, 1)) == [(10, 1), (20, 2)]
    assert await hit(cache, lambda: connection.fetchval(PRICES, 2, column=1, timeout=5)) == 3
    assert await hit(cache, lambda: connection.fetchrow(PRICES, 9)) is None
    assert await connection.execute(PRICES, 1) == "SELECT 2"


async def test_only_the_first_row_is_read_and_rechecked(app, cache, connection):
    failing_later = "SELECT 100 / (id - 3) FROM products WHERE price > 0"

    @cached(app.listener)
    async def first(connection):
        return await connection.fetchval(failing_later)

    assert await awarm(first, connection) == -50
    app.db.execute("UPDATE products SET price = 31 WHERE id = 3")
    with pgfresh.fresh():
        assert (await first(connection), first.stats()["saved"]) == (-50, 1)


async def test_a_record_class(cache, connection):
    closed = type("Closed", (asyncpg.Record,), {"__slots__": ()})
    assert type(await hit(cache, lambda: connection.fetchrow(PRICES, 1, record_class=closed))) is closed
    assert type(await connection.fetchrow(PRICES, 1)) is asyncpg.Record
    with_attributes = type("Open", (asyncpg.Record,), {})
    for _ in range(3):
        assert type(await connection.fetchrow(PRICES, 1, record_class=with_attributes)) is with_attributes
    assert "record_class" in cache.report()[0].reason


async def test_a_pools_codecs_are_its_own(app, cache, connection):
    document = "SELECT to_jsonb(ARRAY[price]) FROM products WHERE id = 1"

    def init(new):
        return new.set_type_codec("jsonb", schema="pg_catalog", encoder=json.dumps, decoder=json.loads)

    options = {"connection_class": cache.asyncpg_class, "init": init, "min_size": 2}
    async with asyncpg.create_pool(app.dsn, **options) as pool, pool.acquire() as one, pool.acquire() as two:
        assert await hit(cache, lambda: connection.fetchval(document)) == "[10]"
        assert await hit(cache, lambda: one.fetchval(document)) == [10]
        hits = cache.stats()["hits"]
        assert (await two.fetchval(document), cache.stats()["hits"]) == ([10], hits + 1)


@pytest.mark.parametrize(
    "leave",
    ["SET app.stray = 'x'", "SELECT set_config('app.stray', 'x', false)", "SELECT pg_advisory_lock(1)"],
)
@pytest.mark.parametrize("by", ["fetch", "prepare", "cursor"])
async def test_a_pool_still_resets_what_was_left_behind(app, cache, leave, by):
    locks = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
    async with asyncpg.create_pool(
        app.dsn, connection_class=cache.asyncpg_class, min_size=1, max_size=1
    ) as pool:
        await hit(cache, lambda: pool.fetch(PRICES, 1))
        for _ in range(3):
            async with pool.acquire() as connection, connection.transaction():
                if by == "cursor":
                    await (await connection.cursor(leave)).fetchrow()
                else:
                    await (
                        connection.fetch(leave)
                        if by == "fetch"
                        else (await connection.prepare(leave)).fetch()
                    )
            assert await pool.fetchval(f"SELECT concat(current_setting('app.stray', true), ({locks}))") == ""


@pytest.mark.parametrize("by", ["prepare", "executemany", "copy"])
async def test_any_write_shows_at_once_on_other_connections(app, cache, connection, by):
    count, add = "SELECT count(*) FROM shops", "INSERT INTO shops VALUES ($1, $2)"
    writer = await asyncpg.connect(app.dsn, connection_class=cache.asyncpg_class)
    statement = await writer.prepare(add)
    assert await hit(cache, lambda: connection.fetchval(count)) == 2
    writes = {
        "prepare": lambda: statement.fetch(3, "east"),
        "executemany": lambda: writer.executemany(add, [(3, "east")]),
        "copy": lambda: writer.copy_records_to_table("shops", records=[(3, "east")]),
    }
    await writes[by]()
    assert await connection.fetchval(count) == 3
    await writer.close()


async def test_a_copy_into_a_table_whose_name_is_a_command(app, cache, connection):
    app.db.execute("ALTER TABLE shops RENAME TO commit")
    count = "SELECT count(*) FROM commit"
    with pgfresh.fresh():
        await hit(cache, lambda: connection.fetchval(count))
        async with connection.transaction():
            await connection.copy_records_to_table("commit", records=[(3, "east")])
            assert await connection.fetchval(count) == 3


@pytest.mark.parametrize("by", ["prepare", "cursor"])
async def test_reads_that_only_ever_run_uncached_get_a_warning(connection, caplog, by):
    statement = await connection.prepare(PRICES)
    for _ in range(30):
        async with connection.transaction():
            await (statement.fetch(1) if by == "prepare" else connection.cursor(PRICES, 1))
    [warning] = logged(caplog)
    assert "in a way that runs uncached" in warning


async def test_an_unnamed_statement_outlasts_our_own(app, connection):
    await (await connection.prepare("DELETE FROM products", name="")).fetch()
    assert app.db.execute("SELECT count(*) FROM products").fetchone() == (0,)


async def test_a_class_of_the_applications_must_come_before_the_cache(app, cache):
    class OfOneShop(asyncpg.Connection):
        async def fetch(self, query):
            return await super().fetch(f"{query} WHERE shop_id = 2")

    with pytest.raises(InputError, match="List OfOneShop before"):
        type("Both", (cache.asyncpg_class, OfOneShop), {})
    both = await asyncpg.connect(app.dsn, connection_class=type("Both", (OfOneShop, cache.asyncpg_class), {}))
    assert await hit(cache, lambda: both.fetch("SELECT id FROM products")) == [(3,)]
    await both.close()


async def test_a_pool_whose_own_hook_sends_the_reset_query(app, cache):
    options = {"reset": lambda used: used.execute(used.get_reset_query()), "min_size": 1}
    async with asyncpg.create_pool(app.dsn, connection_class=cache.asyncpg_class, **options) as pool:
        assert await hit(cache, lambda: pool.fetchval(PRICES, 1)) == 10


async def test_a_connection_that_is_given_back_during_a_catch_up_fails_no_other_caller(app):
    cache = QueryCache(app.listener)
    options = {"connection_class": cache.asyncpg_class, "min_size": 1, "max_size": 1}
    async with asyncpg.create_pool(app.dsn, **options) as pool:
        for _ in range(2):
            await hit(cache, lambda: pool.fetch(PRICES, 1))
        connection = await pool.acquire()
        forgotten = asyncio.create_task(connection.fetch(PRICES, 1))
        await asyncio.sleep(0)
        await asyncio.gather(pool.release(connection), return_exceptions=True)
        assert await pool.fetchval(PRICES, 2) == 30
        await asyncio.gather(forgotten, return_exceptions=True)


async def test_two_tasks_on_one_connection_fail_as_they_would_and_lose_no_write(connection):
    await connection.fetch(PRICES, 1)
    outcomes = await asyncio.gather(
        connection.fetch(PRICES, 1), connection.execute("DELETE FROM products"), return_exceptions=True
    )
    assert [type(each) for each in outcomes] == [list, asyncpg.InterfaceError]


async def test_a_timeout_covers_the_wait_for_a_lock_and_leaves_the_connection_usable(app, cache, connection):
    await hit(cache, lambda: connection.fetch(PRICES, 1))
    with app.db.transaction():
        app.db.execute("LOCK products")
        with pytest.raises(TimeoutError):
            await connection.fetch(PRICES, 2, timeout=0.05)
    assert await hit(cache, lambda: connection.fetchval(PRICES, 2)) == 30


@pytest.mark.parametrize("with_our_class", [False, True])
async def test_an_engine_whose_creator_takes_from_an_asyncpg_pool(app, cache, with_our_class):
    kind = cache.asyncpg_class if with_our_class else asyncpg.Connection
    async with asyncpg.create_pool(app.dsn, min_size=1, connection_class=kind) as pool:
        engine = create_async_engine("postgresql+asyncpg://", async_creator=pool.acquire, poolclass=NullPool)
        attached = pgfresh.sqlalchemy.attach(engine, listener=app.listener)

        async def price():
            async with engine.connect() as connection:
                return await connection.scalar(text("SELECT price FROM products WHERE id = 1"))

        assert await hit(attached, price) == 10
        app.db.execute("UPDATE products SET price = 11")
        assert await price() == 11
        await engine.dispose()
