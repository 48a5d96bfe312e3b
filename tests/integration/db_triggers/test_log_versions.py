"""The first version of the log goes on working, and its watches move to the second under load."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import Column, Integer, MetaData, NullPool, Table, create_engine

import pgfresh.sqlalchemy
from db_triggers import doctor
from db_triggers.watches import installation
from pgfresh import Watch
from tests.support import first_log
from tests.support.shop import connect, reader, stock, value, warm
from tests.support.waiting import wait_until

WATCH = Watch("products", via="log", scope="id")
FIRST_WRITERS = "SELECT count(*) FROM pg_proc WHERE proname ~ '^(record|append|ring|prune)_.*v1$'"


@pytest.fixture
def products(db):
    stock(db)
    first_log.install(db, WATCH)


def test_doctor_names_the_command_that_moves_a_watch(products, db):
    [check] = doctor.check_watches(db, [], [])
    assert check.status == "warning"
    assert check.detail.endswith("Run: pgfresh install public.products --via log --scope id")
    assert [installation.install(db, WATCH) for _ in range(2)] == [True, False]
    assert {check.status for check in (*doctor.check_watches(db, [], []), *doctor.check_log(db))} == {"ok"}


def test_the_models_installer_moves_a_watch_that_was_chosen_by_hand_and_keeps_it(products, dsn, db):
    metadata = MetaData()
    Table("products", metadata, Column("shop_id", Integer, primary_key=True))
    engine = create_engine(dsn.replace("://", "+psycopg://"), poolclass=NullPool)
    assert [watch.scope for watch in pgfresh.sqlalchemy.install(engine, metadata)] == ["id"]
    assert value(db, FIRST_WRITERS) == 0


def test_both_versions_work_side_by_side_and_the_first_goes_with_its_last_watch(products, db, listener):
    db.execute("CREATE TABLE other AS SELECT 1 AS price")
    installation.install(db, Watch("other", via="log"))
    both = "SELECT products.price + other.price FROM products, other WHERE id = 1"
    read = pgfresh.cached(listener, "products", "other", strict=True)(lambda: value(db, both))
    for table, total in (("products", 12), ("other", 13)):
        warm(read)
        db.execute(f"UPDATE {table} SET price = price + 1")
        assert read() == total
    assert value(db, FIRST_WRITERS) == 5
    installation.uninstall(db, "products")
    assert value(db, FIRST_WRITERS) == 0
    installation.uninstall(db, "other")
    assert value(db, "SELECT to_regnamespace('pgfresh_log')") is None


def test_moving_under_load_fails_no_write_and_serves_nothing_stale(products, dsn, db, listener):
    done = threading.Event()

    def write_and_read(row):
        with connect(dsn) as own:
            read, price = reader(listener, own, "SELECT price FROM products WHERE id = %s", strict=True), 0
            while not done.is_set():
                own.execute("UPDATE products SET price = %s WHERE id = %s", [price := price + 1, row])
                assert [read(row), read(row)] == [price, price]
            return read.stats()["hits"]

    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(write_and_read, row) for row in (1, 2)]
        try:
            for install in [installation.install, first_log.install] * 3:
                due = value(db) + 25
                wait_until(lambda due=due: value(db) >= due or writers[0].done())
                install(db, WATCH)
        finally:
            done.set()
        assert sum(writer.result() for writer in writers) > 0


def test_moving_a_partitioned_table_does_not_deadlock_with_a_reader_that_then_writes(dsn, db):
    db.execute("""
        CREATE TABLE products (id int) PARTITION BY LIST (id); CREATE TABLE rest PARTITION OF products DEFAULT
    """)
    first_log.install(db, WATCH)
    with ThreadPoolExecutor(1) as pool, connect(dsn, autocommit=False) as app:
        app.execute("TABLE products")
        moved = pool.submit(installation.install, db, WATCH, lock_timeout=30)
        wait_until(
            lambda: value(
                app, "SELECT true FROM pg_locks WHERE NOT granted AND pid = %s", db.info.backend_pid
            )
        )
        app.execute("INSERT INTO products VALUES (1)")
        app.commit()
        assert moved.result()
    assert value(db, FIRST_WRITERS) == 0
