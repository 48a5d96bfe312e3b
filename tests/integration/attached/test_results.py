"""A hit gives what the database would, for every way of asking and every kind of value."""

import datetime
import gc
import logging
import tracemalloc
from decimal import Decimal
from uuid import UUID

import pytest
from sqlalchemy import bindparam, exc, select, text
from sqlalchemy.orm import Session, selectinload

import pgfresh
from db_triggers.watches import installation
from pgfresh import Watch
from pgfresh.queries import execution, statements
from tests.support.attached import PRICE, Product, Shop, on_each_driver
from tests.support.profiling import files_crossed


@on_each_driver
def test_the_third_run_hits_and_any_write_shows_at_once(app):
    assert [app.is_hit() for _ in range(3)] == [False, False, True]
    for price in (11, 12):
        app.db.execute("UPDATE products SET price = %s WHERE id = 1", [price])
        assert app.value() == price
        assert app.is_hit()


@on_each_driver
def test_a_warm_unit_of_orm_queries_makes_one_round_trip(app):
    def page():
        with pgfresh.fresh(), Session(app.engine) as session:
            shops = session.scalars(select(Shop).options(selectinload(Shop.products)).order_by(Shop.id)).all()
            prices = [[product.price for product in shop.products] for shop in shops]
            session.expunge_all()
            return prices, [session.get(Product, n).shop.name for n in (1, 2, 3)]

    expected = [[10, 20], [30]], ["north", "north", "south"]
    assert [page() for _ in range(5)] == 5 * [expected]
    with app.sending(1):
        assert page() == expected


@on_each_driver
def test_a_write_spares_entries_that_are_pinned_to_other_rows(app):
    by_shop = "SELECT sum(price) FROM products WHERE shop_id = :id"
    for sql in (PRICE, by_shop):
        for n in (1, 2):
            app.warm(sql, id=n)
    app.db.execute("UPDATE products SET price = 11 WHERE id = 1")
    assert [app.is_hit(sql, id=n) for sql in (PRICE, by_shop) for n in (1, 2)] == [False, True, False, True]
    app.db.execute("UPDATE products SET shop_id = 2 WHERE id = 1")
    assert [app.value(by_shop, id=n) for n in (1, 2)] == [20, 41]


@on_each_driver
def test_a_row_that_was_absent_is_found_once_it_is_there(app):
    assert app.warm("SELECT count(*) FROM products WHERE id = :id", id=9) == 0
    app.db.execute("INSERT INTO products VALUES (9, 1, 90)")
    assert app.value("SELECT count(*) FROM products WHERE id = :id", id=9) == 1


@on_each_driver
def test_a_hit_looks_like_a_query_and_is_the_callers_own(app):
    sql = text(
        "SELECT id, ARRAY[price] AS prices, jsonb_build_object('a', price) AS j FROM products ORDER BY id"
    )
    seen = []
    for _ in range(5):
        with app.engine.connect() as connection:
            result = connection.execute(sql)
            rowcount, first, rest = result.rowcount, result.fetchone(), result.fetchmany(5)
            seen.append(repr((rowcount, list(result.keys()), first, rest, result.fetchall())))
            first.prices.append("spoilt")
            first.j["a"] = "spoilt"
    assert len(set(seen)) == 1
    assert app.cache.stats()["hits"] == 3


@on_each_driver
def test_values_that_python_calls_equal_are_told_apart(app):
    noon = datetime.datetime(2026, 1, 1, 12, tzinfo=datetime.UTC)
    groups = {
        "numeric": [Decimal("1.0"), Decimal("1.00"), Decimal(1), 1, 2**40],
        "float8": [0.5, 1.0, 1],
        "text": ["1", "", "a'b", None],
        "timestamptz": [noon, noon + datetime.timedelta(hours=1)],
        "uuid": [UUID(int=1), UUID(int=2)],
        "bytea": [b"a", b"b"],
        "int[]": [[1, 2], [2, 1], []],
    }
    for kind, values in groups.items():
        sql = f"SELECT CAST(CAST(:v AS {kind}) AS text) FROM shops WHERE id = 1"
        with pgfresh.uncached():
            expected = [app.value(sql, v=value) for value in values]
        assert [app.warm(sql, v=value) for value in values] == expected


@on_each_driver
def test_an_expanding_list_is_pinned_to_each_of_its_values(app):
    sql = text("SELECT sum(price) FROM products WHERE id IN :ids").bindparams(
        bindparam("ids", expanding=True)
    )

    def total():
        with app.engine.connect() as connection:
            return connection.scalar(sql, {"ids": [1, 2]})

    assert [total() for _ in range(3)] == [30, 30, 30]
    app.db.execute("UPDATE products SET price = 0 WHERE id = 3")
    assert (total(), app.cache.stats()["hits"]) == (30, 2)
    app.db.execute("UPDATE products SET price = 0 WHERE id = 2")
    assert total() == 10


@on_each_driver
def test_what_is_not_cached_says_why(app):
    app.db.execute("CREATE TABLE plain (n int); CREATE TABLE rung (n int); CREATE TABLE some_rows (n int)")
    installation.install(app.db, Watch("rung"))
    installation.install(app.db, Watch("some_rows", via="log", where={"n": 1}))
    assert "pgfresh install public.plain --via log" in app.reason("SELECT n FROM plain")
    assert "--via log --replace" in app.reason("SELECT n FROM rung")
    assert "only some rows" in app.reason("SELECT n FROM some_rows")
    assert "reads no table" in app.reason("SELECT 1 + 1")
    assert app.reason("SELECT now() FROM shops").startswith("it ")
    assert app.reason("SELECT id FROM shops FOR UPDATE").startswith("it ")
    assert app.cache.stats()["bypasses"] == 24

    installation.install(app.db, Watch("plain", via="log"))
    app.listener.catch_up()
    assert app.warm("SELECT count(*) FROM plain") == 0


def test_a_parameter_that_reads_the_clock_is_not_cached(app):
    sql = "SELECT CAST(:moment AS timestamptz) FROM shops"
    app.warm(sql, moment="2026-01-01")
    assert "now, today" in app.reason(sql, moment="NOW")


@pytest.mark.parametrize("driver", ["psycopg2"])
def test_a_value_that_becomes_part_of_the_text_is_not_taken_for_a_parameter(app):
    from psycopg2.extensions import AsIs

    def run(sql, *values):
        with app.engine.connect() as connection:
            return [connection.exec_driver_sql(sql, values).scalar() for _ in range(4)][-1]

    assert run("SELECT name FROM shops WHERE name <> '%s' AND id = 1", 5) == "north"
    assert run("SELECT %s FROM shops", AsIs("(SELECT min(price) FROM products)")) == 10
    assert run("SELECT name FROM shops WHERE id IN %s", (2,)) == "south"
    assert app.cache.stats()["hits"] == 0


@on_each_driver
def test_errors_are_the_statements_own_and_discovery_leaves_no_trace(app):
    with app.engine.connect() as connection:
        connection.exec_driver_sql("SET LOCAL lock_timeout = '7s'")
        app.warm(connection=connection)
        settings = "SELECT current_setting('lock_timeout') || current_setting('client_min_messages')"
        assert app.value(settings, connection) == "7snotice"
    for sql, message in [("SELECT 1 / (id - 1) FROM shops", "by zero"), ("SELECT nope FROM shops", "nope")]:
        for _ in range(3):
            with app.engine.connect() as connection:
                app.rows(connection=connection)
                with pytest.raises(exc.DBAPIError, match=message):
                    app.rows(sql, connection)
                with pytest.raises(exc.DBAPIError, match="aborted"):
                    app.rows(connection=connection)


@on_each_driver
def test_a_lost_connection_is_reported_as_without_the_cache(app):
    app.warm()
    app.db.execute("UPDATE products SET price = 11")
    app.listener.catch_up()
    with app.engine.connect() as connection:
        pid = app.value("SELECT pg_backend_pid()", connection)
    app.db.execute("SELECT pg_terminate_backend(%s, 5000)", [pid])
    with pytest.raises(exc.DBAPIError) as caught:
        app.value()
    assert caught.value.connection_invalidated
    assert app.value() == 11


@on_each_driver
def test_streamed_and_large_results_stay_in_their_cursors(app, monkeypatch):
    monkeypatch.setattr(execution, "MAX_ROWS", 2)
    for options in ({}, {"stream_results": True}):
        for _ in range(4):
            with app.engine.connect() as connection:
                result = connection.execute(
                    select(Product.id).order_by(Product.id), execution_options=options
                )
                assert result.scalars().all() == [1, 2, 3]
    assert app.cache.stats()["size"] == 0
    assert "too many rows" in app.cache.report()[0].reason


def test_a_statement_that_never_hits_is_no_longer_tried(app, monkeypatch):
    monkeypatch.setattr(statements, "FULL_CREDIT", 20)
    with app.engine.connect() as connection:
        for n in range(30):
            app.rows(connection=connection, id=n)
        with app.sending(5):
            for _ in range(5):
                app.rows(connection=connection, id=1)
    assert app.cache.stats()["size"] == 20
    assert "seldom hits" in app.cache.report()[0].reason


@pytest.mark.parametrize(("rested", "round_trips"), [(5, 1), (30, 2)])
def test_after_many_such_the_sessions_state_is_read_again(app, monkeypatch, rested, round_trips):
    shop = "SELECT name FROM shops"
    with app.engine.connect() as connection:
        app.warm(shop, connection)
        monkeypatch.setattr(statements, "FULL_CREDIT", 1)
        for n in range(2 + rested):
            app.rows(f"{shop} WHERE id = :id", connection, id=n)
        with app.sending(round_trips):
            assert app.is_hit(shop, connection)


def test_results_are_bounded_in_bytes(app):
    app.attach(max_bytes=100_000)
    for n in range(40):
        app.rows("SELECT repeat(name, 2000) FROM shops WHERE id < :id", id=n + 2)
    stats = app.cache.stats()
    assert 50_000 < stats["bytes"] <= 100_000
    assert stats["evictions"] > 30


@on_each_driver
def test_no_value_reaches_a_log(app, caplog):
    caplog.set_level(logging.DEBUG, "pgfresh")
    app.warm("SELECT count(*) FROM shops WHERE name = :name", name="hunter2")
    lines = [record.getMessage() for record in caplog.records if record.name == "pgfresh.queries"]
    assert [line.split()[0] for line in lines] == ["uncached,", "miss:", "hit:", "hit:"]
    assert "hunter2" not in caplog.text + repr(app.cache.report())


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_a_value_that_the_driver_cannot_load_fails_only_when_it_is_fetched(app):
    sql = text("SELECT make_date(9998 + id, 1, 1) FROM shops ORDER BY id")
    with app.engine.connect() as connection:
        assert [connection.scalar(sql).year for _ in range(3)] == 3 * [9999]
        result = connection.execute(sql)
        with pytest.raises((exc.DataError, ValueError), match="10000"):
            result.all()


def test_a_statement_is_examined_for_only_so_many_kinds_of_parameters(app, monkeypatch):
    monkeypatch.setattr(statements, "MAX_SHAPES", 2)
    sql = "SELECT count(*) FROM products WHERE id = :a OR id = :b"
    assert [app.warm(sql, a=1, b=b) for b in (2, 2**20)] == [2, 1]
    assert "too many combinations" in app.reason(sql, a=2**20, b=2)
    assert app.is_hit(sql, a=1, b=2)


def test_what_is_known_of_statements_counts_towards_max_bytes(app):
    app.attach(max_bytes=2**20)
    for n in range(12):
        app.warm(f"SELECT {n} FROM shops {40_000 * ' '}")
    assert 200_000 < app.cache.stats()["bytes"] <= 2**20
    assert len(app.cache.report()) < 4


def test_max_bytes_bounds_the_memory_of_queries_with_many_pinned_values(app):
    bound, sql = 2**19, "SELECT price FROM products WHERE id = ANY (:ids)"
    app.attach(max_bytes=bound)
    with app.engine.connect() as connection:
        app.warm(sql, connection, ids=list(range(1, 101)))
        tracemalloc.start()
        try:
            for start in range(10**6, 10**6 + 100 * 150, 100):
                app.rows(sql, connection, ids=[1, *range(start, start + 99)])
            gc.collect()
            grown, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert app.cache.stats()["evictions"] > 50
    assert bound / 2 < grown < 2 * bound


@on_each_driver
def test_a_hit_crosses_few_files(app):
    pgfresh.cached(app.listener)(lambda: None)  # from now on every engine reports its statements
    with app.engine.connect() as connection, pgfresh.fresh():
        app.warm(connection=connection)
        before = app.cache.stats()["hits"]
        assert 0 < len(files := files_crossed(lambda: app.value(connection=connection))) <= 8, files
    assert app.cache.stats()["hits"] == before + 1
