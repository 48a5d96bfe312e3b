"""Pages over a plain driver's pool."""

from typing import Annotated

import asyncpg
import flask
import httpx
import pytest
from fastapi import Depends, FastAPI, Header
from psycopg_pool import ConnectionPool

import pgfresh.fastapi
import pgfresh.flask
from db_triggers.watches import installation
from pgfresh import QueryCache, Watch
from tests.support.visitors import is_hit

PRICE = "SELECT price FROM products WHERE id = 1"


def site_over(pool, renders, reached):
    site = FastAPI()

    async def connect(tenant: Annotated[str, Header()] = "public"):
        async with pool.acquire() as connection:
            if tenant != "public":
                await connection.execute("SELECT set_config('search_path', $1, false)", tenant)
            yield connection

    async def load_shop():
        reached["shop"] = await pool.fetchval("SELECT name FROM shops WHERE id = 1")

    async def load_shop_unseen():
        async with pool.acquire() as connection, connection.transaction():
            reached["shop"] = (await (await connection.cursor("TABLE shops ORDER BY id")).fetchrow())["name"]

    @site.get("/given")
    @pgfresh.fastapi.cached_view
    async def given(connection: Annotated[object, Depends(connect)]):
        renders.append(1)
        return await connection.fetchval(PRICE)

    for name, dependency in {"global": load_shop, "unseen": load_shop_unseen}.items():

        @site.get(f"/{name}", dependencies=[Depends(dependency)])
        @pgfresh.fastapi.cached_view
        async def from_the_pool():
            renders.append(1)
            return [reached["shop"], await pool.fetchval(PRICE)]

    return site


@pytest.fixture
def renders():
    return []


@pytest.fixture
async def client(app, renders):
    kind = QueryCache(app.listener).asyncpg_class
    async with asyncpg.create_pool(app.dsn, connection_class=kind, min_size=2) as pool:
        transport = httpx.ASGITransport(site_over(pool, renders, {}))
        async with httpx.AsyncClient(transport=transport, base_url="http://shop") as client:
            yield client


async def warm(client, path, **headers):
    for _ in range(12):
        if is_hit(response := await client.get(path, headers=headers)):
            return response.json()
    raise AssertionError(response.headers["Cache-Status"])


@pytest.mark.parametrize("path", ["/given", "/global"])
async def test_fastapi_over_asyncpg_renders_only_when_a_row_is_different(app, client, renders, path):
    first = await warm(client, path)
    renders.clear()
    app.db.execute("UPDATE products SET shop_id = 2")
    assert ((await client.get(path)).json(), renders) == (first, [])
    app.db.execute("UPDATE products SET price = 11")
    assert "11" in (await client.get(path)).text


async def test_each_tenant_has_its_own_page(app, client):
    app.db.execute("CREATE SCHEMA acme; CREATE TABLE acme.products AS SELECT 1 AS id, 77 AS price")
    installation.install(app.db, Watch("acme.products", via="log"))
    assert [await warm(client, "/given", tenant=name) for name in 2 * ["public", "acme"]] == [10, 77] * 2


@pytest.mark.parametrize(("path", "hits"), [("/global", True), ("/unseen", False)])
async def test_what_a_dependency_has_read_is_in_the_key_or_prevents_a_hit(app, client, path, hits):
    assert any([is_hit(await client.get(path)) for _ in range(10)]) == hits
    app.db.execute("UPDATE shops SET name = 'west'")
    assert (await client.get(path)).json() == ["west", 10]


def test_flask_over_psycopg(app):
    site = flask.Flask(__name__)
    with ConnectionPool(app.dsn, connection_class=QueryCache(app.listener).psycopg_class, min_size=1) as pool:

        @site.get("/")
        @pgfresh.flask.cached_view
        def price():
            with pool.connection() as connection:
                return str(connection.execute(PRICE).fetchone()[0])

        client = site.test_client()
        assert any(is_hit(client.get("/")) for _ in range(10))
        app.db.execute("UPDATE products SET shop_id = 2")
        assert is_hit(client.get("/"))
        app.db.execute("UPDATE products SET price = 11")
        assert client.get("/").text == "11"
