"""`@cached` over an attached engine: tables that are learnt, own commits, and no probe for each hit."""

import pytest
from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession
from sqlalchemy.orm import Session

import pgfresh
from db_triggers.watches import installation
from pgfresh import Listener, Watch, cached
from tests.support.attached import Product
from tests.support.shop import is_hit, logged


def hits(function, *arguments):
    """Whether it comes to be cached, given a few calls."""
    return any(is_hit(function, *arguments) for _ in range(4))


def write(app, sql):
    app.db.execute(sql)
    app.listener.catch_up()


def test_tables_and_rows_are_learnt_from_misses_and_hits_alike(app):
    app.warm()

    @cached(app.listener)
    def label(n):
        with Session(app.engine) as session:
            return session.get(Product, n).shop.name, app.value(id=n)

    assert (label(1), is_hit(label, 1)) == (("north", 10), True)
    write(app, "UPDATE products SET price = 31 WHERE id = 3; UPDATE shops SET name = 'x' WHERE id = 2")
    assert is_hit(label, 1)
    write(app, "UPDATE shops SET name = 'new' WHERE id = 1")
    assert label(1) == ("new", 10)
    write(app, "UPDATE products SET price = 11 WHERE id = 1")
    assert label(1) == ("new", 11)


def test_a_session_among_the_arguments_is_its_connection(app):
    @cached(app.listener)
    def menu(session, shop_id):
        return list(session.scalars(select(Product.price).filter_by(shop_id=shop_id).order_by(Product.id)))

    for _ in range(2):
        with Session(app.engine) as session:
            assert menu(session, 1) == [10, 20]
    assert menu.stats()["hits"] == 1
    with Session(app.engine) as session:
        session.add(Product(id=9, shop_id=1, price=90))
        assert [menu(session, 1) for _ in range(2)] == 2 * [[10, 20, 90]]
    with Session(app.engine) as session:
        assert menu(session, 1) == [10, 20]


@pytest.mark.parametrize("driver", ["asyncpg"])
async def test_and_so_is_an_async_session(app):
    @cached(app.listener)
    async def total(session):
        return await session.scalar(select(func.sum(Product.price)))

    engine = AsyncEngine(app.engine)
    for expected in (60, 60, 61):
        async with AsyncSession(engine) as session:
            if expected == 61:
                session.add(Product(id=9, shop_id=1, price=1))
                await session.commit()
            assert await total(session) == expected
    await engine.dispose()
    assert total.stats()["hits"] == 1


def test_a_connection_that_it_finds_by_itself_is_judged_too(app):
    app.db.execute("CREATE SCHEMA other; CREATE TABLE other.products AS SELECT 1 AS id, 77 AS price")
    installation.install(app.db, Watch("other.products", via="log"))
    with app.engine.connect() as connection:
        price = cached(app.listener)(lambda: app.value(connection=connection))
        assert hits(price)
        connection.exec_driver_sql("UPDATE products SET price = 11")
        assert [price() for _ in range(3)] == [11, 11, 11]
        connection.rollback()
        assert price() == 10
        connection.exec_driver_sql("SET search_path = other")
        assert [price() for _ in range(3)] == [77, 77, 77]


@pytest.mark.parametrize(
    ("sql", "why"),
    [
        ("SELECT random() FROM shops", "random"),
        ("UPDATE shops SET name = name RETURNING id", "not a single SELECT"),
        (None, "names no table"),
    ],
)
def test_what_cannot_be_followed_is_not_stored_and_one_warning_says_why(app, caplog, sql, why):
    function = cached(app.listener)(lambda: sql and (app.value(), app.rows(sql)))
    assert not hits(function)
    [warning] = [message for message in logged(caplog) if "<lambda>" in message]
    assert why in warning


def test_a_table_that_is_watched_by_notify_can_be_learnt(app):
    app.db.execute("CREATE TABLE rung AS SELECT 1 AS n")
    installation.install(app.db, Watch("rung"))
    app.proxy.drop_notifications = False
    number = cached(app.listener)(lambda: app.value("SELECT n FROM rung"))
    assert hits(number)
    write(app, "UPDATE rung SET n = 2")
    assert number() == 2


def test_a_replaced_view_outdates_what_was_learnt_through_it(app):
    app.db.execute("CREATE VIEW dear AS SELECT max(price) FROM products")
    dearest = cached(app.listener, strict=True)(lambda: app.value("SELECT * FROM dear"))
    assert hits(dearest)
    write(app, "CREATE OR REPLACE VIEW dear AS SELECT min(price) AS max FROM products")
    assert dearest() == 10


def test_with_a_listener_of_its_own(app):
    with Listener(app.dsn, max_staleness=30) as own:
        named, learnt = cached(own, "products")(lambda: app.value()), cached(own)(lambda: app.value())
        app.attach(strict=False)
        app.warm()
        assert hits(named)
        assert hits(learnt)
        app.db.execute("UPDATE products SET price = 11")
        own.catch_up()  # the engine's listener has not heard yet
        assert (named(), learnt()) == (11, 11)


def test_a_table_that_is_read_but_not_named_is_reported(app, caplog):
    @cached(app.listener, "products")
    def label():
        return app.value("SELECT name FROM shops JOIN products ON shop_id = shops.id"), app.rows(
            "SELECT now()"
        )

    assert hits(label)
    [warning] = logged(caplog)
    assert "label reads public.shops, which @cached does not name" in warning


@pytest.mark.parametrize("tables", [["products"], []])
def test_own_commits_show_at_once(app, tables):
    price = cached(app.listener, *tables)(lambda: app.value())
    for expected in range(11, 15):
        assert hits(price)
        with app.engine.begin() as connection:
            connection.exec_driver_sql(f"UPDATE products SET price = {expected}")
        assert price() == expected
    with app.sending(0):
        assert is_hit(price)


def test_rows_that_may_be_rolled_back_are_never_stored(app):
    with app.engine.connect() as connection:
        price = cached(app.listener, "products")(lambda: app.value(connection=connection))
        connection.exec_driver_sql("UPDATE products SET price = 11")
        assert price() == 11
        connection.rollback()
        assert price() == 10


def test_hits_inside_a_transaction_send_nothing(app):
    price = cached(app.listener, "products", connection="connection")(
        lambda connection: app.value(connection=connection)
    )
    with app.engine.connect() as connection:
        price(connection)
        with app.sending(0):
            assert all(is_hit(price, connection) for _ in range(20))
        connection.exec_driver_sql("UPDATE products SET price = 11")
        assert price(connection) == 11


def test_units_and_uncached_apply_to_cached_functions(app):
    price = cached(app.listener, "products")(
        lambda: app.db.execute("SELECT max(price) FROM products").fetchone()
    )
    assert hits(price)
    app.db.execute("UPDATE products SET price = 98")
    with pgfresh.uncached():
        assert price() == (98,)
    assert price() == (30,)
    with pgfresh.fresh():
        assert price() == (98,)
