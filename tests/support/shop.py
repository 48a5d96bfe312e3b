"""A watched table, a listener on it, and ways to tell a hit from a miss."""

import logging
from contextlib import ExitStack, closing

import psycopg
import pytest

from db_triggers.watches import installation
from pgfresh import Listener, Watch, cached
from tests.support.proxy import Proxy
from tests.support.waiting import await_until, wait_until

PRICE = "SELECT price FROM products WHERE id = 1"


def stock(db, **watch):
    db.execute("""
        CREATE TABLE products (
            id int PRIMARY KEY, shop_id int DEFAULT 1, status text DEFAULT 'published', price int, note text);
        INSERT INTO products (id, shop_id, price) VALUES (1, 1, 10), (2, 2, 20)
    """)
    installation.install(db, Watch("products", **watch))


def connect(dsn, autocommit=True):
    return closing(psycopg.connect(dsn, autocommit=autocommit))


def value(db, query=PRICE, *parameters):
    row = db.execute(query, parameters or None).fetchone()
    return row and row[0]


def reader(listener, db, query=PRICE, table="products", **options):
    @cached(listener, table, **options)
    def read(*parameters):
        return value(db, query, *parameters)

    return read


def is_hit(function, *arguments):
    before = function.stats()["hits"]
    function(*arguments)
    return function.stats()["hits"] > before


def warm(function, *arguments):
    """Calls until the result comes from the cache, and returns it."""
    wait_until(lambda: is_hit(function, *arguments))
    return function(*arguments)


async def awarm(function, *arguments):
    async def hit():
        before = function.stats()["hits"]
        await function(*arguments)
        return function.stats()["hits"] > before

    await await_until(hit)
    return await function(*arguments)


def logged(caplog, level=logging.WARNING):
    return [r.getMessage() for r in caplog.records if r.name == "pgfresh" and r.levelno == level]


@pytest.fixture(scope="session")
def reused_database(databases):
    url = databases.create()
    with connect(databases.as_superuser(url)) as janitor:
        yield url, janitor


@pytest.fixture
def dsn(reused_database):
    """As the usual `dsn`, but emptying a database is much quicker than making one."""
    url, janitor = reused_database
    yield url
    janitor.execute("""
        SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = current_database() AND pid <> pg_backend_pid()
    """)
    schemas = "SELECT oid::regnamespace::text FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema)'"
    for (schema,) in janitor.execute(schemas).fetchall():
        janitor.execute(f"DROP SCHEMA {schema} CASCADE")
    janitor.execute("CREATE SCHEMA public AUTHORIZATION pg_database_owner")


@pytest.fixture
def products(db):
    stock(db)


@pytest.fixture
def proxy(dsn):
    with Proxy(dsn) as proxy:
        yield proxy


@pytest.fixture
def listen(dsn):
    """Makes listeners that are closed before the database is dropped."""
    with ExitStack() as stack:
        yield lambda url=dsn, **options: stack.enter_context(closing(Listener(url, **options)))


@pytest.fixture
def listener(listen):
    """Its lease outlasts any pause of a busy machine, so hits and misses can be counted exactly."""
    listener = listen(max_staleness=30)
    listener.start()
    return listener


@pytest.fixture(autouse=True)
def fresh_warnings(monkeypatch):
    """A process gives each piece of advice once, and tests share function names."""
    monkeypatch.setattr("pgfresh.core.refusals._warned", set())
