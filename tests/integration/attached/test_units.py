"""The one rule: an application that learns of a write through the database is never served the past."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from sqlalchemy import exc, text

import pgfresh
from tests.support.attached import PRICE, on_each_driver
from tests.support.waiting import wait_until

NAME = "SELECT name FROM shops WHERE id = 1"


def set_price(app, price, connection=None):
    if connection is None:
        app.db.execute("UPDATE products SET price = %s WHERE id = 1", [price])
    else:
        connection.execute(text("UPDATE products SET price = :price WHERE id = 1"), {"price": price})


def test_a_unit_catches_up_once_and_again_when_it_is_told_to(app):
    app.warm()
    with pgfresh.fresh():
        assert app.value() == 10
        set_price(app, 11)
        assert app.value() == 10  # it has learnt of no write, so this is as if it had read sooner
        with pgfresh.fresh():
            assert app.value() == 11


def test_outside_a_unit_each_transaction_is_one(app):
    app.warm()
    with app.engine.connect() as connection:
        with app.sending(1):
            assert [app.value(connection=connection) for _ in range(3)] == [10, 10, 10]
        set_price(app, 11)
        connection.rollback()
        assert app.value(connection=connection) == 11


@on_each_driver
def test_in_autocommit_each_statement_is_one(app):
    with app.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        app.warm(connection=connection)
        set_price(app, 11)
        assert app.warm(connection=connection) == 11


@pytest.mark.parametrize("unit", [pgfresh.fresh, threading.Lock])
def test_after_a_reply_on_any_connection_time_does_not_go_back(app, unit):
    app.warm()
    with unit(), app.engine.connect() as connection:
        assert app.value(connection=connection) == 10
        app.db.execute("UPDATE products SET price = 11; UPDATE shops SET name = 'new'")
        assert app.value(NAME) == "new"
        assert app.value(connection=connection) == 11


def test_nor_after_a_hit_on_what_another_unit_loaded_later(app):
    @pgfresh.fresh()
    def name():
        return app.value("SELECT name FROM shops WHERE id = :id")

    app.warm()
    app.warm("SELECT name FROM shops WHERE id = :id", id=2)
    with pgfresh.fresh(), ThreadPoolExecutor(1) as other:
        assert app.value() == 10
        app.db.execute("UPDATE products SET price = 11; UPDATE shops SET name = 'new' WHERE id = 1")
        assert other.submit(name).result() == "new"
        assert app.is_hit("SELECT name FROM shops WHERE id = :id")
        assert app.value() == 11


@on_each_driver
def test_a_transaction_reads_its_own_writes_and_shares_none(app):
    app.warm()
    with pgfresh.fresh(), app.engine.connect() as connection:
        set_price(app, 11, connection)
        assert [app.value(connection=connection) for _ in range(3)] == [11, 11, 11]
        assert app.value() == 10
        connection.rollback()
        assert app.warm(connection=connection) == 10
        set_price(app, 12, connection)
        assert app.value() == 10
        connection.commit()
        assert app.value() == 12


@on_each_driver
def test_a_write_hidden_in_a_select_counts(app):
    app.db.execute(
        "CREATE FUNCTION bump() RETURNS int LANGUAGE sql "
        "AS 'UPDATE products SET price = price + 1 RETURNING 1'"
    )
    app.warm()
    for _ in range(3):
        with app.engine.connect() as connection:
            app.value("SELECT bump()", connection)
            assert app.value(connection=connection) == 11
    assert app.value() == 10


@on_each_driver
def test_savepoints(app):
    app.warm()
    with app.engine.begin() as connection:
        with connection.begin_nested():
            assert app.is_hit(connection=connection)
        set_price(app, 11, connection)
        nested = connection.begin_nested()
        set_price(app, 12, connection)
        assert app.value(connection=connection) == 12
        nested.rollback()
        assert app.value(connection=connection) == 11
    assert app.value() == 11


@on_each_driver
def test_a_write_through_the_driver_itself_is_noticed(app):
    count = "SELECT count(*) FROM shops"
    app.warm(count)
    with pgfresh.fresh(), app.engine.connect() as connection:
        app.value("SELECT txid_current_if_assigned()", connection)  # so that the server's transaction is open
        assert app.warm(count, connection) == 2
        connection.connection.cursor().execute("INSERT INTO shops VALUES (3, 'east')")
        assert app.value(count, connection) == 3
        if app.driver == "asyncpg":
            connection.rollback()
            app.value("SELECT txid_current_if_assigned()", connection)
            assert app.warm(count, connection) == 2
            connection.connection.run_async(
                lambda raw: raw.copy_records_to_table("shops", records=[(3, "east")])
            )
            assert app.value(count, connection) == 3
    with pgfresh.fresh():
        assert app.warm(count) == 2
        raw = app.engine.raw_connection()
        raw.cursor().execute("INSERT INTO shops VALUES (3, 'east')")
        raw.commit()
        raw.close()
        assert app.value(count) == 3


@on_each_driver
@pytest.mark.parametrize("how", ["option", "statement", "default"])
def test_a_fixed_snapshot_is_neither_served_nor_stored(app, how):
    app.warm()
    with app.engine.connect() as connection:
        if how == "option":
            connection.execution_options(isolation_level="REPEATABLE READ")
        elif how == "statement":
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        else:
            connection.exec_driver_sql("SET default_transaction_isolation = 'repeatable read'")
            connection.commit()
        assert app.value(connection=connection) == 10
        set_price(app, 11)
        assert app.warm() == 11
        with app.sending(3):
            assert [app.value(connection=connection) for _ in range(3)] == [10, 10, 10]
        assert app.value() == 11


@pytest.mark.parametrize(
    "lock", ["SELECT pg_advisory_xact_lock(1)", "SELECT FROM shops WHERE id = 1 FOR UPDATE"]
)
def test_a_read_after_a_lock_is_current(app, lock):
    def add():
        for _ in range(15):
            with pgfresh.fresh(), app.engine.begin() as connection:
                app.value(connection=connection)
                connection.exec_driver_sql(lock)
                set_price(app, app.value(connection=connection) + 1, connection)

    with ThreadPoolExecutor(4) as pool:
        for task in [pool.submit(add) for _ in range(4)]:
            task.result()
    assert app.value() == 70


def test_a_transaction_never_waits_for_anothers_load(app):
    """That load may be queued behind a lock request which itself waits for this transaction."""
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    app.warm()
    with (
        ThreadPoolExecutor(2) as pool,
        psycopg.connect(app.dsn, autocommit=True) as migration,
        app.engine.connect() as holder,
    ):
        app.value(connection=holder, id=2)
        pool.submit(migration.execute, "BEGIN; LOCK products; COMMIT")
        wait_until(lambda: app.db.execute(waiting).fetchone() == (1,))
        queued = pool.submit(app.value, id=3)
        wait_until(lambda: app.db.execute(waiting).fetchone() == (2,))
        assert app.value(connection=holder, id=3) == 30
        assert not queued.done()
    assert queued.result() == 30


def test_discovery_does_not_wait_behind_a_lock(app):
    app.value()
    with psycopg.connect(app.dsn) as migration, app.engine.connect() as connection:
        connection.exec_driver_sql("SET LOCAL statement_timeout = '300ms'")
        migration.execute("LOCK products")
        with pytest.raises(exc.OperationalError, match="statement timeout"):
            app.value(connection=connection)
    assert "55P03" in app.cache.report()[0].reason


def test_without_strict_a_unit_costs_nothing_but_own_commits_still_show(app):
    app.attach(strict=False)
    app.warm()
    set_price(app, 11)
    with pgfresh.fresh(), app.sending(0):
        assert app.value() == 10
    with app.engine.begin() as connection:
        set_price(app, 12, connection)
    assert app.value() == 12


def test_uncached_reads_the_database_and_stores_nothing(app):
    app.warm()
    with pgfresh.fresh():
        app.value()
        set_price(app, 11)
        with pgfresh.uncached():
            assert (app.value(), app.value(id=2)) == (11, 20)
    assert not app.is_hit(id=2)


def test_without_its_listener_it_reads_the_database(app):
    app.warm()
    app.listener.close()
    set_price(app, 11)
    assert app.value() == 11
    assert "listener" in app.reason(PRICE)


def test_a_session_with_a_timeout_never_waits_for_anothers_load(app):
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    app.warm()
    with app.engine.connect() as hasty, ThreadPoolExecutor(2) as pool, psycopg.connect(app.dsn) as migration:
        hasty.exec_driver_sql("SET lock_timeout = '50ms'")
        hasty.commit()
        migration.execute("LOCK products")
        pool.submit(app.value, id=3)
        wait_until(lambda: app.db.execute(waiting).fetchone() == (1,))
        assert "lock timeout" in str(pool.submit(app.value, connection=hasty, id=3).exception(10))


def test_a_commit_that_chains_shows_at_once_without_strictness(app):
    app.attach(strict=False)
    app.warm()
    with app.engine.connect() as connection:
        set_price(app, 12, connection)
        connection.exec_driver_sql("COMMIT AND CHAIN")
        assert app.value() == 12
