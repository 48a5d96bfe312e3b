"""The contract that the module of every driver keeps, with no ORM above it."""

import inspect

import asyncpg
import psycopg
import psycopg2
import pytest
from psycopg.types.string import TextLoader

from pgfresh import fresh
from pgfresh.connections.handles import describe, wire_for
from pgfresh.connections.origins import Origin
from pgfresh.connections.session import Session
from pgfresh.connections.wire import Status, sqlstate
from pgfresh.queries.cache import QueryCache
from pgfresh.queries.discovery import Param, Versions, discover, tree_settings
from pgfresh.queries.execution import AwaitedExecution, Fetched


async def done(result):
    return await result if inspect.isawaitable(result) else result


class Client:
    """What an application does with its connection, which is in autocommit mode."""

    def __init__(self, connection):
        self.connection, self.wire = connection, wire_for(connection)
        self.is_asyncpg = isinstance(connection, asyncpg.Connection)
        self.placeholder = "$1" if self.is_asyncpg else "%s"

    async def rows(self, sql, *values):
        if self.is_asyncpg:
            return [tuple(row) for row in await self.connection.fetch(sql, *values)]
        cursor = self.connection.cursor()
        await done(cursor.execute(sql, values or None))
        return await done(cursor.fetchall()) if cursor.description else []

    async def load_integers_as_text(self):
        if self.is_asyncpg:
            await self.connection.set_type_codec("int4", schema="pg_catalog", encoder=str, decoder=str)
        elif hasattr(self.connection, "adapters"):
            self.connection.adapters.register_loader("int4", TextLoader)
        else:
            caster = psycopg2.extensions.new_type((23,), "DIGITS", lambda text, _: text)
            psycopg2.extensions.register_type(caster, self.connection)


CONNECT = {
    "psycopg": lambda dsn, _: psycopg.connect(dsn, autocommit=True),
    "psycopg async": lambda dsn, _: psycopg.AsyncConnection.connect(dsn, autocommit=True),
    "psycopg2": lambda dsn, _: psycopg2.connect(dsn),
    "asyncpg": lambda dsn, _: asyncpg.connect(dsn),
    "psycopg_class": lambda dsn, cache: cache.psycopg_class.connect(dsn, autocommit=True),
    "async_psycopg_class": lambda dsn, cache: cache.async_psycopg_class.connect(dsn, autocommit=True),
    "asyncpg_class": lambda dsn, cache: asyncpg.connect(dsn, connection_class=cache.asyncpg_class),
}


@pytest.fixture(params=CONNECT)
async def client(app, request):
    connection = await done(CONNECT[request.param](app.dsn, QueryCache(app.listener)))
    if request.param == "psycopg2":
        connection.autocommit = True
    yield Client(connection)
    await done(connection.close())


async def test_it_tells_the_status(client):
    wire = client.wire
    assert (wire.status(), wire.autocommit(), wire.isolation()) == (Status.IDLE, True, None)
    assert [(wire.backend_pid(),)] == await client.rows("SELECT pg_backend_pid()")
    await client.rows("BEGIN")
    assert wire.status() is Status.OPEN
    await done(client.connection.close())
    assert wire.status() is Status.UNUSABLE


async def test_it_counts_what_the_application_sends_and_how_it_converts(client):
    traffic, conversions = client.wire.traffic(), client.wire.conversions()
    await client.rows("SELECT 1")
    assert (client.wire.traffic() > traffic, client.wire.conversions()) == (True, conversions)
    await client.load_integers_as_text()
    assert client.wire.conversions() > conversions


async def test_its_rows_are_text_and_its_errors_have_a_code(client):
    assert await client.wire.rows("SELECT 1, 'é%', NULL::text") == [("1", "é%", None)]
    with pytest.raises(Exception, match="division by zero") as caught:
        await client.wire.rows("SELECT 1 / 0")
    assert (sqlstate(caught.value), client.wire.status()) == ("22012", Status.IDLE)


@pytest.mark.parametrize("status", [Status.IDLE, Status.OPEN])
async def test_scratch_work_leaves_no_trace_even_if_it_fails(client, status):
    if status is Status.OPEN:
        await client.rows("BEGIN")
        await client.rows("UPDATE products SET price = 11")
    with pytest.raises(Exception, match="division by zero"):
        async with client.wire.scratch("SET lock_timeout = 5; DELETE FROM products; SELECT 1 / 0"):
            pass
    assert client.wire.status() is status
    found = await client.rows("SELECT price, current_setting('lock_timeout') FROM products WHERE id = 1")
    assert found == [(11 if status is Status.OPEN else 10, "0")]


async def test_it_has_a_statement_examined_without_running_it(client):
    async with client.wire.scratch(tree_settings()):
        sql = "SELECT price / 0 FROM products WHERE id = $1"
        found = await discover(client.wire, sql, [0], {}, Versions())
    [occurrence] = found.finding.occurrences
    assert (occurrence.table.name, occurrence.pins) == ("products", {"id": (Param(0),)})


async def test_the_state_is_known_until_the_application_sends_something(client):
    [session] = describe(client.connection).sessions
    first = await session.read_state()
    assert session.known_state() is first
    assert (session.refusal(first), first.pooled, first.standby) == (None, False, False)
    await client.rows("SELECT set_config('search_path', 'other', false)")
    assert session.known_state() is None
    assert not (await session.read_state()).resembles(first)

    await client.rows("BEGIN")
    await client.rows("UPDATE public.products SET price = 11")
    assert "has written" in session.refusal(await session.read_state()).reason


class Awaited(AwaitedExecution):
    """All that a driver has to add to use the query cache."""

    async def fetch(self):
        return Fetched(None, self.result)


async def test_the_query_cache_serves_it(app, client):
    cache, origin = QueryCache(app.listener), Origin()
    cache.follow(origin)
    session = Session(client.wire, origin)
    cursor = None if client.is_asyncpg else client.connection.cursor()

    async def send(sql, *values):
        run = Awaited(session, lambda: client.rows(sql, *values), sql, values, cursor)
        replay = await cache.answer(run)
        return replay.rows if replay else run.result

    async def prices():
        return {
            (await send(f"SELECT price FROM products WHERE id = {client.placeholder}", 1))[0][0]
            for _ in range(4)
        }

    assert (await prices(), cache.stats()["hits"]) == ({10}, 2)
    app.db.execute("UPDATE products SET price = 11")
    with fresh():
        assert await prices() == {11}
    await send("UPDATE products SET price = 12")
    assert (await prices(), cache.stats()["hits"]) == ({12}, 8)
