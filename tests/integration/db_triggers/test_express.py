"""Catch-ups that callers make themselves, over a second connection."""

import asyncio
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy.util import greenlet_spawn

from db_triggers.listener import express
from pgfresh import cached
from tests.support.shop import connect, is_hit, reader, stock, value, warm
from tests.support.waiting import wait_until

OURS = "FROM pg_stat_activity WHERE application_name ~ '^pgfresh' AND datname = current_database()"


@pytest.fixture(autouse=True)
def products(db):
    stock(db, via="log")
    db.execute("SET pgfresh.bell = off")  # so that only a catch-up can bring the news


def count_rounds(listener):
    feed, rounds = listener.feed, []
    request = feed.request_round
    feed.request_round = lambda: rounds.append(1) or request()
    return rounds


def checked_reader(listener, db, **options):
    """Given no connection to check, each miss would ask the listener about open transactions."""
    return cached(listener, "products", connection="db", **options)(lambda db=db: value(db))


def express_reader(listener, db):
    """A strict function whose catch-ups no longer need the listener, and a list of those that do."""
    read, rounds = checked_reader(listener, db, strict=True), count_rounds(listener)

    def alone():
        rounds.clear()
        return is_hit(read) and is_hit(read) and not rounds

    wait_until(alone)
    return read, rounds


def test_one_query_brings_each_commit(db, proxy, listen):
    read, rounds = express_reader(listen(proxy.url, max_staleness=300), db)
    before = proxy.queries
    for price in range(200):
        db.execute("UPDATE products SET price = %s WHERE id = 1", [price])
        assert read() == price
    assert not rounds
    assert proxy.queries - before < 210  # a few more if VACUUM or ANALYZE trips the wire


def test_it_sees_ddl_at_once(db, listener):
    read, _ = express_reader(listener, db)
    db.execute("ALTER TABLE products ALTER price TYPE int USING price + 1")
    assert read() == 11


def test_threads_at_once_are_each_fresh(dsn, db, listener):
    express_reader(listener, db)

    def check(row):
        with connect(dsn) as own:
            own.execute("SET pgfresh.bell = off")
            own.execute("INSERT INTO products (id) VALUES (%s)", [row])
            read = reader(listener, own, "SELECT price FROM products WHERE id = %s", strict=True)
            for price in range(100):
                own.execute("UPDATE products SET price = %s WHERE id = %s", [price, row])
                assert read(row) == price

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(3, 7)))


async def test_tasks_greenlets_and_cancellation(db, listener):
    warm(plain := checked_reader(listener, db))
    read, rounds = express_reader(listener, db)
    for price in range(20):
        cancelled = asyncio.create_task(listener.acatch_up())
        await asyncio.sleep(0)
        cancelled.cancel()
        await asyncio.wait([cancelled])
        warm(plain)
        warm(read)  # a call that is sure to miss does not catch up
        db.execute("UPDATE products SET price = %s", [price])
        await (listener.acatch_up() if price % 2 else greenlet_spawn(read))
        assert plain() == price
        assert not rounds


async def test_a_blocking_call_does_not_wait_for_a_task_on_its_own_loop(db, listener):
    read, _ = express_reader(listener, db)
    holder = asyncio.create_task(listener.acatch_up())
    await asyncio.sleep(0)
    db.execute("UPDATE products SET price = 11")
    assert read() == 11
    await holder


def test_a_frozen_link_holds_a_caller_no_longer_than_the_bound(db, proxy, listen):
    read, _ = express_reader(listen(proxy.url, max_staleness=0.5), db)
    proxy.freeze()
    db.execute("UPDATE products SET price = 11")
    began = time.monotonic()
    assert read() == 11
    assert time.monotonic() - began < 2.5


def test_a_lost_connection_is_replaced_and_an_idle_one_is_closed(db, listen, monkeypatch):
    monkeypatch.setattr(express, "RETRY_SECONDS", 0.02)
    listener = listen(max_staleness=30)
    read, _ = express_reader(listener, db)
    db.execute(f"SELECT pg_terminate_backend(pid, 5000) {OURS} AND application_name <> 'pgfresh listener'")
    db.execute("UPDATE products SET price = 11")
    assert read() == 11
    express_reader(listener, db)
    assert value(db, f"SELECT count(*) {OURS}") == 2
    monkeypatch.setattr(express, "IDLE_SECONDS", 0.05)
    wait_until(lambda: value(db, f"SELECT count(*) {OURS}") == 1)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_the_connection_to_its_parent(db, listener):
    read, rounds = express_reader(listener, db)
    if (child := os.fork()) == 0:
        try:
            for _ in range(10):
                listener.catch_up()
            listener.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    db.execute("UPDATE products SET price = 11")
    assert read() == 11
    assert not rounds


UNDER_GEVENT = """
from gevent import monkey; monkey.patch_all()
import sys, gevent, psycopg
from pgfresh import Listener, cached

def work(row):
    with psycopg.connect(sys.argv[1], autocommit=True) as db:
        read = cached(listener, "products", strict=True, connection="db")(
            lambda db: db.execute("SELECT price FROM products WHERE id = %s", [row]).fetchone()[0])
        db.execute("SET pgfresh.bell = off")
        for price in range(150):
            db.execute("UPDATE products SET price = %s WHERE id = %s", [price, row])
            assert read(db) == price

with Listener(sys.argv[1], max_staleness=30) as listener:
    feed, rounds = listener.feed, []
    request = feed.request_round
    feed.request_round = lambda: rounds.append(1) or request()
    gevent.joinall([gevent.spawn(work, row) for row in (1, 2)], raise_error=True)
    assert len(rounds) < 300, len(rounds)
"""


def test_under_gevent(dsn):
    done = subprocess.run(
        [sys.executable, "-c", UNDER_GEVENT, dsn], capture_output=True, text=True, timeout=60
    )
    # Each of its reads follows a write, which is rightly reported.
    errors = [line for line in done.stderr.splitlines() if not line.startswith("No hits for")]
    assert (done.returncode, errors) == (0, [])
