"""Shadow mode serves nothing, and checks and times each hit that there would have been."""

import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

import pgfresh
import pgfresh.sqlalchemy
from db_triggers.freshness import waiting
from pgfresh import InputError, Listener, cached
from pgfresh.core import audits
from tests.support.attached import Product, closing_engine, engine_for, on_each_driver
from tests.support.shop import logged, warm


def verdicts(cache):
    stats = cache.stats()
    return stats["audited"], stats["mismatches"], stats["unjudged"]


@on_each_driver
def test_every_query_reaches_the_database(app):
    app.attach(shadow=True)
    app.warm()
    before = app.cache.stats()
    with app.db.transaction():
        app.db.execute("UPDATE products SET price = 11")
        app.db.execute("DELETE FROM pgfresh_log.changes")  # a write that the listener cannot hear
    assert app.value() == 11
    stats = app.cache.stats()
    assert (stats["audited"], stats["mismatches"]) == (stats["hits"], before["mismatches"] + 1)
    assert stats["hit_rate"] == stats["hits"] / (stats["hits"] + stats["misses"])


def test_the_time_is_that_of_the_hits_and_is_counted_once(app, caplog, monkeypatch):
    monkeypatch.setattr(audits, "FIRST_SUMMARY", 0)
    app.db.execute("CREATE FUNCTION slow() RETURNS int LANGUAGE sql AS 'SELECT 1 FROM pg_sleep(0.05)'")
    app.attach(shadow=True, pure={"slow": []})
    sql = "SELECT slow() FROM shops WHERE id = 1"
    assert app.cache.stats()["would_save"] == 0
    app.warm(sql)
    read = cached(app.listener)(lambda: app.value(sql))
    warm(read)
    of_queries = app.cache.stats()["would_save"]
    assert of_queries > 0
    read()
    assert read.stats()["would_save"] > 0
    assert app.cache.stats()["would_save"] == of_queries
    assert "queries in this process would have hit, saving" in caplog.text


@pytest.mark.parametrize("tables", [(), ("products",)], ids=["learnt", "named"])
def test_a_function_runs_at_each_call_and_a_wrong_hit_is_found(app, caplog, tables):
    app.attach(shadow=True)
    runs, rate = [], [1]

    @cached(app.listener, *tables)
    def total():
        runs.append(1)
        return app.value() * rate[0]

    assert warm(total) == 10
    app.db.execute("UPDATE products SET price = 11 WHERE id = 1")
    assert pgfresh.fresh(total)() == 11
    assert verdicts(total) == (2, 0, 0)
    rate[0] = 2
    assert [total(), total(), total()] == [22, 22, 22]
    assert verdicts(total) == (4, 1, 0)
    assert len(runs) == total.stats()["hits"] + total.stats()["misses"]
    [error] = logged(caplog, logging.ERROR)
    assert "total gives another result" in error


def test_a_result_that_a_recheck_would_have_saved_is_run_and_checked_too(app):
    app.attach(shadow=True)
    runs = []
    read = cached(app.listener)(lambda: runs.append(1) or app.value("SELECT min(price) FROM products"))
    warm(read)
    app.db.execute("UPDATE products SET price = 31 WHERE id = 3")
    runs.clear()
    assert [pgfresh.fresh(read)() for _ in range(2)] == [10, 10]
    assert (len(runs), read.stats()["saved"], verdicts(read)) == (2, 1, (4, 0, 0))


def test_a_write_during_the_run_or_an_error_is_no_mismatch(app):
    steps = []

    @cached(app.listener, shadow=True)
    def read():
        for step in steps:
            step()
        return pgfresh.fresh(app.value)()

    warm(read)
    steps[:] = [lambda: 1 / 0]
    with pytest.raises(ZeroDivisionError):
        read()
    steps[:] = [lambda: app.db.execute("UPDATE products SET price = 11")]
    assert read() == 11
    assert verdicts(read) == (2, 0, 2)


def test_objects_are_compared_by_what_they_hold(app):
    app.attach(shadow=True)
    markup = [0]

    @cached(app.listener)
    def products():
        with Session(app.engine) as session:
            found = session.scalars(select(Product).options(joinedload(Product.shop)).order_by("id")).all()
        found[0].shop.note = markup[0]
        return found

    warm(products)
    assert verdicts(products) == (2, 0, 0)
    markup[0] = 1
    products()
    assert verdicts(products) == (3, 1, 0)


def test_callers_at_once_share_no_load(app):
    together = threading.Barrier(3, timeout=10)

    @cached(app.listener, "products", shadow=True)
    def own_thread():
        together.wait()
        return threading.get_ident()

    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(lambda _: own_thread(), range(3)))) == 3


def test_an_async_function_and_a_function_around_it(app):
    runs = []

    @cached(app.listener, "products", shadow=True)
    async def inner():
        runs.append(1)
        return app.db.execute("SELECT price FROM products WHERE id = 1").fetchone()[0]

    @cached(app.listener, "shops")
    async def outer():
        return await inner()

    async def calls():
        assert [await inner(), await inner(), await outer(), await outer()] == [10] * 4
        assert (len(runs), verdicts(inner)) == (3, (2, 0, 0))
        app.db.execute("UPDATE products SET price = 11")
        async with pgfresh.fresh():
            assert await outer() == 11

    asyncio.run(calls())


def test_it_reaches_functions_until_it_is_detached_but_no_other_engine(app):
    read = cached(app.listener, "products")(lambda: 1)
    warm(read)
    with closing_engine(engine_for(app.dsn)) as other, closing(Listener(app.dsn)) as elsewhere:
        shadowed = pgfresh.sqlalchemy.attach(other, listener=app.listener, shadow=True)
        warm(read)
        app.warm()
        assert (verdicts(read), verdicts(app.cache)) == ((2, 0, 0), (0, 0, 0))

        # Its own listener is another, but its statements are not.
        distant = cached(elsewhere)(lambda: app.value())
        warm(distant)
        assert verdicts(distant) == (2, 0, 0)
        shadowed.detach()
    warm(read)
    assert verdicts(read) == (2, 0, 0)


def test_would_be_hits_share_one_catch_up_as_real_ones_do(app, monkeypatch):
    app.attach(shadow=True)
    read, catch_up, made = cached(app.listener)(lambda: app.value(id=2)), waiting.catch_up, []
    app.warm()
    warm(read)
    monkeypatch.setattr(waiting, "catch_up", lambda *arguments: made.append(1) or catch_up(*arguments))
    with pgfresh.fresh():
        assert [(app.value(), read()) for _ in range(3)] == [(10, 20)] * 3
    assert (len(made), verdicts(read)) == (1, (5, 0, 0))


def test_a_mistaken_option(app):
    with pytest.raises(InputError, match="True or False"):
        app.attach(shadow="false")
