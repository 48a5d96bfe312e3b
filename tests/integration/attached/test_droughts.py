"""Whatever keeps repeated reads from hitting, one warning gives the reason and the remedy."""

import datetime

import pytest
from sqlalchemy import text

import pgfresh
from pgfresh import cached
from pgfresh.core.droughts import REPEATS_OF_ALL
from tests.support.attached import PRICE
from tests.support.shop import logged

CALLS = 30


def the_warning(caplog):
    [warning] = logged(caplog)
    return warning


def write(app):
    app.db.execute("UPDATE products SET price = price + 1")


def after_a_write(app, _number):
    with app.engine.connect() as connection:
        connection.execute(text("UPDATE shops SET name = name"))
        app.value(connection=connection)


def in_a_snapshot(app, _number):
    with app.engine.connect().execution_options(isolation_level="REPEATABLE READ") as connection:
        app.value(connection=connection)


def streamed(app, _number):
    with app.engine.connect().execution_options(stream_results=True) as connection:
        app.value(connection=connection)


def in_a_new_state(app, number):
    with app.engine.connect() as connection:
        connection.execute(text(f"SET LOCAL timezone = 'UTC+{number // 10}:{number % 10}'"))
        app.value(connection=connection)


def with_the_present(app, _number):
    app.value(f"{PRICE} AND :now > DATE '2020-01-01'", now=datetime.datetime.now(datetime.UTC))


QUERIES = {
    "has written. Read before writing": after_a_write,
    "SERIALIZABLE. Use READ COMMITTED": in_a_snapshot,
    "server-side cursor. Read it in the ordinary way": streamed,
    "other settings or loaders": in_a_new_state,
    "differs on each run. Cache a function": with_the_present,
    "public.products is written between any two reads. If": lambda app, _: (write(app), app.value()),
    "random": lambda app, _: app.value("SELECT random() FROM products"),
    "not a single SELECT": lambda app, _: app.value("SELECT 1; SELECT price FROM products"),
    "clear() or forget()": lambda app, _: (app.cache.clear(), app.value()),
    "listener is closed": lambda app, _: (app.listener.close(), app.value()),
    "Send values as parameters": lambda app, n: [app.value(f"SELECT {n}.{m} FROM shops") for m in range(20)],
}


@pytest.mark.parametrize("words", QUERIES)
def test_queries(app, caplog, words):
    for number in range(CALLS):
        QUERIES[words](app, number)
    assert app.cache.stats()["hits"] == 0
    assert words in the_warning(caplog)


def test_hits_that_stop(app, caplog):
    app.warm()
    with app.engine.connect().execution_options(isolation_level="SERIALIZABLE") as connection:
        for _ in range(50):
            app.value(connection=connection)
        assert logged(caplog) == []  # one transaction may well have no hits
        for _ in range(200):
            app.value(connection=connection)
    assert the_warning(caplog).startswith("No hits for any query")


def test_a_cause_that_the_listener_has_named_is_not_named_again(app, caplog):
    app.db.execute("CREATE TABLE notes AS SELECT 1 AS id")
    named = cached(app.listener, "public.notes")(lambda: 1)
    for _ in range(CALLS):
        assert app.value("SELECT id FROM notes") == named()
    assert "has no watch" in the_warning(caplog)


def test_nothing_is_said_where_nothing_is_wrong(app, caplog):
    for number in range(CALLS):
        app.value("SELECT 1")
        app.rows(id=number + 10)
        with pgfresh.uncached():
            app.value()
    for _ in range(CALLS):
        app.value("SELECT random() FROM products")
        app.value()
    assert logged(caplog) == []


def test_nothing_is_said_of_what_is_meant_for_the_server(app, caplog):
    for sql in (
        "SELECT id FROM products FOR UPDATE SKIP LOCKED",
        "WITH changed AS (UPDATE shops SET name = name RETURNING id) TABLE changed UNION SELECT 1",
        "SELECT set_config('app.tenant', '1', true)",
        "SELECT pg_try_advisory_xact_lock(1)",
        "SELECT count(*) FROM pg_stat_activity",
        "SELECT now()",
    ):
        for _ in range(CALLS):
            app.value(sql)
    with app.engine.connect() as connection:
        for number in range(REPEATS_OF_ALL + 1):
            app.value(f"SELECT pg_catalog.to_regclass('table_{number}')", connection)
            with pgfresh.uncached():
                app.value(f"SELECT {number} FROM shops", connection)
    assert logged(caplog) == []


def test_a_function_that_passes_the_present_to_another(app, caplog):
    @cached(app.listener)
    def inner(now):
        return app.value(f"{PRICE} AND :now > DATE '2020-01-01'", now=now)

    @cached(app.listener)
    def outer():
        return inner(datetime.datetime.now(datetime.UTC))

    for _ in range(CALLS):
        assert outer() == 10
    [warning] = [each for each in logged(caplog) if "any query" not in each]
    assert ".outer" in warning
    assert "have that one read the clock itself" in warning


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"bypass": lambda: True}, "bypass="),
        ({"ttl": 1e-6}, "Raise ttl"),
        ({"max_entries": 1}, "Raise max_entries"),
    ],
)
def test_a_function_whose_options_keep_it_from_hitting(app, caplog, options, words):
    function = cached(app.listener, "products", **options)(lambda number: number)
    for number in range(2 * CALLS):
        function(number % 2)
    assert words in the_warning(caplog)


def test_a_function_that_has_had_its_warning(app, caplog):
    lazy = cached(app.listener, "products")(lambda: iter(()))
    for _ in range(CALLS):
        lazy()
    assert "is lazy" in the_warning(caplog)
