"""Functions that learn their tables over each plain driver, and psycopg2 as `connection=`."""

import asyncio
from contextlib import closing
from contextvars import ContextVar

import psycopg2
import psycopg2.extras
import pytest

import pgfresh
from pgfresh import Watch, cached, install_sql
from tests.support.attached import PRICE, on_each_plain_driver
from tests.support.plain import PlainConnection, done, entered
from tests.support.shop import is_hit, logged, warm

WAYS = ["given a connection", "given a pooled one", "given the pool", "a global pool", "a global connection"]


def function_of(app, way, body):
    """A call with no arguments, and the cached function behind it."""
    alone = app.engine.connect_alone()

    def on_the_pool(_pool=None):
        with app.engine.connect() as connection:
            return body(connection)

    def on_a_pooled_one():
        with app.engine.connect() as connection:
            return function(connection.raw)

    if way in ("given the pool", "a global pool"):
        function = cached(app.listener)(on_the_pool)
        return lambda: function(app.engine.pool if "given" in way else None), function
    if way == "a global connection":
        function = cached(app.listener)(lambda: body(alone))
        return function, function
    function = cached(app.listener)(lambda raw: body(PlainConnection(raw)))
    return on_a_pooled_one if "pooled" in way else lambda: function(alone.raw), function


@on_each_plain_driver
@pytest.mark.parametrize("way", WAYS)
def test_it_runs_only_when_its_rows_are_different(app, way):
    runs = []

    def body(connection):
        runs.append(1)
        with entered(connection.raw.transaction()):
            return app.value(PRICE, connection)

    call, function = function_of(app, way, body)
    call = pgfresh.fresh(call)
    assert ({call() for _ in range(4)}, function.stats()["size"]) == ({10}, 1)
    runs.clear()
    app.db.execute("UPDATE products SET shop_id = 2")
    assert (call(), call(), runs, function.stats()["saved"]) == (10, 10, [], 1)
    app.db.execute("UPDATE products SET price = 11")
    assert (call(), call(), runs) == (11, 11, [1])


@on_each_plain_driver
@pytest.mark.parametrize("way", ["given a connection", "a global connection"])
def test_it_follows_its_connections_state_and_writes(app, way):
    app.db.execute("CREATE SCHEMA other; CREATE TABLE other.products AS SELECT 1 AS id, 77 AS price")
    used = []
    call, _ = function_of(
        app, way, lambda connection: used.append(connection) or app.value(PRICE, connection)
    )
    assert {call() for _ in range(3)} == {10}
    connection = used[0]
    for statement, expected in [
        ("SET search_path = other", 77),
        ("RESET search_path", 10),
        ("BEGIN", 10),
        ("UPDATE products SET price = 11", 11),
        ("ROLLBACK", 10),
    ]:
        connection.execute(statement)
        assert {call() for _ in range(3)} == {expected}, statement


@on_each_plain_driver
def test_one_function_inside_another_on_a_connection_whose_state_is_unknown(app):
    connection = app.engine.connect_alone()
    inner = cached(app.listener)(lambda raw: app.value(PRICE, connection))
    outer = cached(app.listener, "shops")(lambda: inner(connection.raw))
    learnt = cached(app.listener)(lambda raw: inner(raw))
    assert warm(learnt, connection.raw) == 10
    connection.execute("UPDATE products SET price = 11")
    assert (learnt(connection.raw), outer(), is_hit(learnt, connection.raw)) == (11, 11, True)


@on_each_plain_driver
def test_a_recheck_that_fails_leaves_the_callers_transaction_as_it_was(app):
    ratio = "SELECT 100 / (price - 11) FROM products WHERE id = 1"
    connection, runs = app.engine.connect_alone(), []

    @cached(app.listener)
    def function(raw):
        runs.append(1)
        return app.value(ratio, connection) if len(runs) < 2 else None

    assert warm(function, connection.raw) == -100
    app.db.execute("UPDATE products SET price = 11")
    with entered(connection.raw.transaction()), pgfresh.fresh():
        assert (function(connection.raw), app.value(PRICE, connection)) == (None, 11)


@on_each_plain_driver
def test_a_recheck_never_waits_for_a_pool_that_its_caller_has_emptied(app):
    app.attach(engine_options={"max_size": 1})
    pooled, alone = [], app.engine.connect_alone()
    function = cached(app.listener)(lambda: app.value(PRICE, alone if pooled else None))
    warm(function)
    app.db.execute("UPDATE products SET shop_id = 2")
    with app.engine.connect() as held, pgfresh.fresh():
        pooled.append(held)
        assert (function(), function.stats()["saved"]) == (10, 0)


@on_each_plain_driver
def test_a_pools_hook_that_sets_the_tenant_runs_before_each_hit(app):
    tenant = ContextVar("tenant")
    app.db.execute("CREATE SCHEMA other; CREATE TABLE other.products AS SELECT 1 AS id, 77 AS price")
    for statement in install_sql(Watch("other.products", via="log")):
        app.db.execute(statement)
    choose = "SELECT set_config('search_path', {}, false)"

    def check(connection):
        connection.execute(choose.format("%s"), [tenant.get()])
        connection.commit()

    async def check_async(connection):
        await connection.execute(choose.format("%s"), [tenant.get()])
        await connection.commit()

    hooks = {
        "plain asyncpg": {"setup": lambda connection: connection.execute(choose.format("$1"), tenant.get())},
        "plain psycopg": {"check": check},
        "plain psycopg_async": {"check": check_async},
    }
    app.attach(engine_options=hooks[app.driver])
    given, not_given = (cached(app.listener)(lambda pool=None: app.value()) for _ in range(2))
    for name, price in 4 * [("public", 10), ("other", 77)]:
        tenant.set(name)
        assert (given(app.engine.pool), not_given()) == (price, price)
    assert is_hit(given, app.engine.pool)


@on_each_plain_driver
def test_one_that_writes_in_a_batch_is_not_stored(app, caplog):
    connection = app.engine.connect_alone()

    @cached(app.listener)
    def function(raw):
        add = "INSERT INTO shops SELECT max(id) + 1, {} FROM shops"
        sender, mark = (raw, "$1") if "asyncpg" in app.driver else (raw.cursor(), "%s")
        done(sender.executemany(add.format(mark), [("east",)]))
        return app.value(PRICE, connection)

    assert not any(is_hit(function, connection.raw) for _ in range(3))
    assert "not a single SELECT" in logged(caplog)[0]


@pytest.mark.parametrize("driver", ["plain psycopg"])
def test_an_async_function_over_a_sync_pool_is_rechecked_in_a_thread(app):
    @cached(app.listener)
    async def price():
        return await asyncio.to_thread(app.value)

    async def main():
        assert [await price() for _ in range(3)] == [10] * 3
        app.db.execute("UPDATE products SET shop_id = 2")
        with pgfresh.fresh():
            assert (await price(), price.stats()["saved"]) == (10, 1)

    asyncio.run(main())


@pytest.mark.parametrize("factory", [None, psycopg2.extras.DictCursor])
def test_psycopg2_as_its_connection(app, factory):
    app.db.execute("CREATE SCHEMA other; CREATE TABLE other.products AS SELECT 1 AS id, 77 AS price")

    def run(connection, sql):
        with connection.cursor(cursor_factory=factory) as cursor:
            cursor.execute(sql)
            return cursor.description and cursor.fetchone()[0]

    price = cached(app.listener, "products", connection="db")(
        lambda db: run(db, "SELECT min(price) FROM products")
    )
    with closing(psycopg2.connect(app.dsn)) as db:
        assert warm(price, db) == 10
        for statement, expected in [("UPDATE products SET price = 11", 11), ("SET search_path = other", 77)]:
            run(db, statement)
            assert {price(db) for _ in range(3)} == {expected}
            db.rollback()
            assert (is_hit(price, db), price(db)) == (True, 10)
