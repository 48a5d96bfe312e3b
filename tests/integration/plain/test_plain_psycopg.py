"""What only psycopg has."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

import psycopg
import pytest
from psycopg import rows, sql
from psycopg.adapt import AdaptersMap, Dumper
from psycopg.types.string import TextLoader
from psycopg_pool import ConnectionPool

import pgfresh
from pgfresh import QueryCache, cached
from tests.support.shop import is_hit, logged, warm

PRICES = "SELECT price, id FROM products WHERE shop_id = %s ORDER BY id"


@dataclass
class Offer:
    price: int
    id: int


@pytest.fixture
def cache(app):
    return QueryCache(app.listener, strict=False)


@pytest.fixture
def connect(app, cache):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            cache.psycopg_class.connect(app.dsn, **{"autocommit": True} | options)
        )


def hit(cache, ask):
    for _ in range(4):
        before, result = cache.stats()["hits"], ask()
        if cache.stats()["hits"] > before:
            return result
    raise AssertionError(cache.report())


def observations(cursor):
    seen = [cursor.rowcount, cursor.statusmessage, [tuple(each) for each in cursor.description]]
    seen += [cursor.fetchone(), cursor.rownumber, cursor.fetchmany(5), cursor.fetchone(), cursor.nextset()]
    cursor.scroll(1, "absolute")
    return [*seen, list(cursor)]


@pytest.mark.parametrize(
    "options",
    [{}, {"binary": True}, {"row_factory": rows.dict_row}, {"row_factory": rows.class_row(Offer)}],
    ids=["plain", "binary", "dicts", "objects"],
)
def test_a_hit_leaves_the_cursor_as_the_query_does(app, cache, connect, options):
    connection = connect()
    hit(cache, lambda: connection.execute(PRICES, [1]))
    cursor = connection.cursor(**options)
    cursor.execute("SELECT 1 AS price, 2 AS id")
    expected = observations(app.db.cursor(**options).execute(PRICES, [1]))
    for _ in range(2):
        assert observations(hit(cache, lambda: cursor.execute(PRICES, [1]))) == expected
    cursor.close()
    with pytest.raises(psycopg.InterfaceError, match="closed"):
        cursor.execute(PRICES, [1])


@pytest.mark.parametrize(("factory", "mark"), [(psycopg.ClientCursor, "%s"), (psycopg.RawCursor, "$1")])
def test_other_cursor_classes_and_composed_statements(app, cache, connect, factory, mark):
    connection = connect(cursor_factory=factory)
    query = sql.SQL(f"SELECT price FROM {{}} WHERE id = {mark}").format(sql.Identifier("products"))
    price = cached(app.listener)(lambda connection: connection.execute(query, [2]).fetchone())
    assert hit(cache, lambda: connection.execute(query, [1]).fetchone()) == (10,)
    assert isinstance(connection.cursor(), factory)
    assert warm(price, connection) == (20,)
    app.db.execute("UPDATE products SET shop_id = 2")
    with pgfresh.fresh():
        assert is_hit(price, connection)


def test_a_cursor_class_that_rewrites_statements_comes_before_the_cache(cache, connect):
    class OfOneShop(psycopg.Cursor):
        shop = 1

        def execute(self, query, params=None, **options):
            return super().execute(f"{query} WHERE shop_id = %s", [self.shop], **options)

    connection = connect(cursor_factory=OfOneShop)
    assert hit(cache, lambda: connection.execute("SELECT count(*) FROM products").fetchone()) == (2,)
    OfOneShop.shop = 2
    assert connection.execute("SELECT count(*) FROM products").fetchone() == (1,)


def test_loaders_and_dumpers_of_a_connections_own(cache, connect):
    class OneMore(Dumper):
        oid = psycopg.postgres.types["int4"].oid

        def dump(self, number):
            return str(number + 1).encode()

    (context := AdaptersMap(psycopg.adapters)).register_dumper(int, OneMore)
    usual, dumping, with_context = connect(), connect(), connect(context=context)
    dumping.adapters.register_dumper(int, OneMore)
    assert hit(cache, lambda: usual.execute(PRICES, [1]).fetchone()) == (10, 1)
    assert {each.execute(PRICES, [1]).fetchone() for each in (dumping, with_context)} == {(30, 3)}
    (cursor := usual.cursor()).adapters.register_dumper(int, OneMore)
    assert cursor.execute(PRICES, [1]).fetchone() == (30, 3)
    (cursor := usual.cursor()).adapters.register_loader("int4", TextLoader)
    assert hit(cache, lambda: cursor.execute(PRICES, [1]).fetchone()) == ("10", "1")


@pytest.mark.parametrize(
    "read",
    [
        lambda connection: connection.execute(PRICES.encode(), [1]),
        lambda connection: list(connection.cursor().stream(PRICES, [1])),
        lambda connection: connection.cursor("named").execute(PRICES, [1]).close(),
    ],
    ids=["bytes", "stream", "named"],
)
def test_reads_that_only_ever_run_uncached_get_a_warning(connect, caplog, read):
    connection = connect(autocommit=False)
    for _ in range(30):
        read(connection)
        connection.commit()
    [warning] = logged(caplog)
    assert "in a way that runs uncached" in warning


def test_a_block_after_a_hit_is_a_savepoint_as_it_is_after_a_query(app, cache, connect):
    connection = connect(autocommit=False)
    hit(cache, lambda: (connection.execute(PRICES, [1]), connection.rollback()))
    connection.execute(PRICES, [1])
    with connection.transaction():
        connection.execute("DELETE FROM products")
    connection.rollback()
    with connection.transaction():
        connection.execute("DELETE FROM products WHERE id = 1")
    assert app.db.execute("SELECT count(*) FROM products").fetchone() == (2,)


def test_a_block_in_a_pipeline_after_a_hit_is_a_savepoint_too(app, cache, connect):
    connection = connect(autocommit=False)
    hit(cache, lambda: (connection.execute(PRICES, [1]), connection.rollback()))
    connection.execute(PRICES, [1])
    list(connection.notifies(timeout=0.01))
    with connection.pipeline(), connection.transaction():
        connection.execute("DELETE FROM products")
    connection.rollback()
    assert app.db.execute("SELECT count(*) FROM products").fetchone() == (3,)


def test_a_block_commits_once_a_hits_transaction_has_ended_after_detach(app, cache, connect):
    connection = connect(autocommit=False)
    hit(cache, lambda: (connection.execute(PRICES, [1]), connection.rollback()))
    connection.execute(PRICES, [1])
    cache.detach()
    connection.commit()
    with connection.transaction():
        connection.execute("DELETE FROM products")
    assert app.db.execute("SELECT count(*) FROM products").fetchone() == (0,)


def copy_a_shop(connection):
    with connection.cursor().copy("COPY shops FROM STDIN") as copy:
        copy.write_row((3, "east"))


def add_in_a_pipeline(connection):
    with connection.pipeline():
        assert connection.execute("SELECT count(*) FROM shops").fetchone() == (2,)
        connection.execute("INSERT INTO shops VALUES (3, 'east')")


@pytest.mark.parametrize("autocommit", [True, False])
@pytest.mark.parametrize(
    "write",
    [
        copy_a_shop,
        add_in_a_pipeline,
        lambda connection: connection.execute(b"INSERT INTO shops VALUES (3, 'east')"),
        lambda connection: psycopg.Cursor(connection).execute("INSERT INTO shops VALUES (3, 'east')"),
        lambda connection: list(connection.cursor().stream("INSERT INTO shops VALUES (3, '') RETURNING id")),
    ],
)
def test_any_write_shows_at_once(cache, connect, write, autocommit):
    reader, writer = connect(), connect(autocommit=autocommit)

    def count(connection):
        return connection.execute("SELECT count(*) FROM shops").fetchone()[0]

    assert hit(cache, lambda: count(reader)) == 2
    write(writer)
    assert (count(reader), count(writer)) == (2 + autocommit, 3)
    writer.commit()
    assert count(reader) == 3


def test_threads_that_share_a_connection_lose_no_write_to_a_discovery(app, connect):
    connection = connect()

    def write():
        for number in range(100):
            connection.cursor().executemany("INSERT INTO shops VALUES (%s, '')", [[number + 3]])

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        for number in range(30):
            connection.execute(f"SELECT {number // 2} FROM products")
        writing.result()
    assert app.db.execute("SELECT count(*) FROM shops").fetchone() == (102,)


def test_a_pool_that_configures_and_checks_its_connections(app, cache):
    def configure(connection):
        connection.adapters.register_loader("int4", TextLoader)
        connection.execute("SET search_path = public, pg_catalog")
        connection.commit()

    options = {"configure": configure, "check": ConnectionPool.check_connection, "min_size": 2}
    with ConnectionPool(app.dsn, connection_class=cache.psycopg_class, **options) as pool:

        @cached(app.listener)
        def first():
            with pool.connection() as connection:
                return connection.execute(PRICES, [1]).fetchone()

        pool.wait()
        assert warm(first) == ("10", "1")
        app.db.execute("UPDATE products SET shop_id = 1 WHERE id = 3; DELETE FROM products WHERE id = 3")
        with pgfresh.fresh():
            assert (first(), first.stats()["saved"]) == (("10", "1"), 1)
        with pool.connection() as connection:
            with connection.transaction():
                connection.execute("DELETE FROM products")
            assert app.db.execute("SELECT count(*) FROM products").fetchone() == (0,)
