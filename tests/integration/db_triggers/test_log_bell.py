"""The bell wakes listeners early, and stands in the way of no commit."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from db_triggers.listener import log, payload
from tests.support.shop import connect, reader, stock, value, warm
from tests.support.waiting import wait_until


@pytest.fixture
def products(db):
    stock(db, via="log", scope="id")


def test_a_transaction_can_be_prepared_with_no_setting_and_is_heard_when_it_commits(products, db, listener):
    read = reader(listener, db, strict=True)
    name = f"'{db.info.dbname}'"
    db.execute("SET pgfresh.bell = ''")  # as if this server's configuration did not set it
    db.execute("BEGIN; UPDATE products SET price = 11")
    db.execute(f"PREPARE TRANSACTION {name}")
    try:
        assert warm(read) == 10
    finally:
        db.execute(f"COMMIT PREPARED {name}")
    assert read() == 11


def test_a_long_transaction_silences_it_only_briefly_and_it_names_no_table(products, dsn, db):
    with connect(dsn, autocommit=False) as long, connect(dsn) as ear:
        ear.execute("LISTEN kb_published")
        long.execute("UPDATE products SET price = 0 WHERE id = 2")

        def ring():
            db.execute("UPDATE products SET price = price + 1 WHERE id = 1")
            return list(ear.notifies(timeout=0.01))

        assert {payload.parse(each.payload) for each in wait_until(ring)} == {log.BELL}


def test_it_is_silent_while_its_allowance_is_spent_unless_the_clock_was_set_back(products, dsn, db):
    def rings(spent_for):
        until = f"(extract(epoch FROM clock_timestamp()) * 1000)::bigint + {spent_for}"
        db.execute(f"SELECT setval('pgfresh_log.bell_v2', {until}); UPDATE products SET price = price + 1")
        db.execute("NOTIFY kb_published, 'end'")
        return any(each.payload != "end" for each in list(ear.notifies(timeout=10, stop_after=1)))

    with connect(dsn) as ear:
        ear.execute("LISTEN kb_published")
        assert not any(rings(spent_for=950) for _ in range(30))
        wait_until(lambda: rings(spent_for=3_600_000))


def test_a_commit_that_waits_for_a_standby_holds_up_no_other(own_server):
    url = own_server.url
    with connect(url) as db:
        stock(db, via="log", scope="id")
        db.execute("ALTER SYSTEM SET synchronous_standby_names = 'absent'")
    own_server.stop("fast")
    own_server.start()
    with connect(url) as db, connect(url) as waiting, connect(url) as ear, ThreadPoolExecutor(1) as pool:
        ear.execute("LISTEN kb_published")
        db.execute("SET synchronous_commit = local; SET lock_timeout = '2s'")
        commit = pool.submit(waiting.execute, "UPDATE products SET price = 0 WHERE id = 2")
        try:
            wait_until(lambda: value(db, "SELECT true FROM pg_stat_activity WHERE wait_event = 'SyncRep'"))
            end = (
                time.monotonic() + 0.3
            )  # longer than a transaction keeps the bell where no standby is awaited
            while time.monotonic() < end:
                db.execute("UPDATE products SET price = price + 1 WHERE id = 1")
        finally:
            waiting.cancel_safe()
        commit.result()
        assert [each.pid for each in ear.notifies(timeout=10, stop_after=1)] == [waiting.info.backend_pid]
