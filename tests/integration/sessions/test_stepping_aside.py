"""The cache costs an application neither its sessions, nor more time or connections than it saves."""

import asyncio
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import event, text

import pgfresh
import pgfresh.sqlalchemy
from db_triggers.freshness import distance, waiting
from pgfresh import cached
from tests.support.attached import on_each_driver
from tests.support.shop import value
from tests.support.waiting import wait_until

LIMIT = 0.6


@pytest.fixture
def never_stepping_aside():
    """Here it may."""


def keep_calling(function):
    """For longer than the server's limit, which is a matter of time alone."""
    until = time.monotonic() + 1.5 * LIMIT
    while time.monotonic() < until:
        function()
        time.sleep(0.005)


def limited(app, setting):
    app.db.execute(f"ALTER ROLE CURRENT_USER IN DATABASE {app.db.info.dbname} SET {setting} = '{LIMIT}s'")
    try:
        app.engine.connect().close()  # which stays in the pool
    finally:
        app.db.execute(f"ALTER ROLE CURRENT_USER IN DATABASE {app.db.info.dbname} RESET {setting}")


@on_each_driver
@pytest.mark.parametrize("setting", ["idle_session_timeout", "idle_in_transaction_session_timeout"])
def test_steady_hits_keep_a_session_alive(app, setting):
    limited(app, setting)
    with app.engine.connect() as connection:
        app.warm(connection=connection)
        if setting == "idle_session_timeout":
            connection.rollback()
        keep_calling(lambda: app.value(connection=connection))
        assert app.cache.stats()["hits"] > 10
        connection.execute(text("UPDATE products SET price = 11"))
        connection.commit()
    assert value(app.db) == 11


def test_a_connection_that_a_functions_hits_left_in_the_pool_is_replaced(app):
    limited(app, "idle_session_timeout")
    price = cached(app.listener)(lambda: app.value())
    keep_calling(price)
    assert price.stats()["hits"] > 10
    with app.engine.begin() as connection:
        connection.execute(text("UPDATE products SET price = 11"))
    assert price() == 11


def test_when_one_connection_hangs_one_caller_takes_over_the_load(app, monkeypatch):
    monkeypatch.setattr("pgfresh.core.patience.LEAST_WAIT", 0.3)
    monkeypatch.setattr("pgfresh.core.patience.LONGEST_WAIT", 600)
    app.attach(engine_options={"pool_size": 8})
    app.warm()
    hanging, release, sent = threading.Event(), threading.Event(), []

    @event.listens_for(app.engine, "after_cursor_execute")
    def count(connection, cursor, *_):
        sent.append(cursor.pgresult is not None)

    def hang_once(send):
        if not hanging.is_set():
            hanging.set()
            assert release.wait(60)
        return send()

    monkeypatch.setattr(
        "pgfresh.queries.execution.Execution.run", lambda run, effect: as_coroutine(hang_once, run, effect)
    )
    with ThreadPoolExecutor(6) as threads:
        stuck = threads.submit(app.value, id=2)
        try:
            assert hanging.wait(30)
            assert [each.result(30) for each in [threads.submit(app.value, id=2) for _ in range(5)]] == 5 * [
                20
            ]
            assert sent.count(True) == 1
        finally:
            release.set()
    assert stuck.result() == 20


async def as_coroutine(through, run, effect):
    return run.session.run(lambda: through(run.send), effect)


def test_a_slow_link_to_the_listener_is_waited_for_only_where_that_pays(app, monkeypatch):
    app.attach(app.dsn)  # only the listener goes through the proxy
    slow = cached(app.listener, "products")(lambda: app.db.execute("SELECT pg_sleep(0.5)").rowcount)
    app.warm(), slow()
    catch_ups, catch_up = [], waiting.catch_up
    monkeypatch.setattr(waiting, "catch_up", lambda *given: catch_ups.append(1) or catch_up(*given))

    def page():
        with pgfresh.fresh():
            return [app.value() for _ in range(3)]

    app.proxy.delay = 0.1
    for price in range(11, 19):
        page()
        app.db.execute("UPDATE products SET price = %s WHERE id = 1", [price])
        assert page() == 3 * [price]
    assert 0 < (tried := len(catch_ups)) <= 6  # of 16 pages
    asyncio.run(catch_up(app.listener.feed, waiting.ASYNCIO))
    slow()
    with pgfresh.fresh():
        slow()
    assert len(catch_ups) == tried + 1

    app.proxy.delay = 0
    monkeypatch.setattr(distance, "MEMORY", 0)
    app.listener.catch_up()
    with pgfresh.fresh():
        assert wait_until(app.is_hit)


JOB = """
import os, sys
from sqlalchemy import create_engine, text
import pgfresh, pgfresh.sqlalchemy

engine = create_engine(sys.argv[1].replace("://", "+psycopg://"))
cache = pgfresh.sqlalchemy.attach(engine)

def price(number):
    with engine.connect() as connection:
        return connection.scalar(text("SELECT price FROM products WHERE id = :id"), {"id": number})

total = pgfresh.cached(cache.listener)(lambda *numbers: sum(map(price, numbers)))
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
for _ in range(int(sys.argv[2])):
    assert ([price(number) for number in (1, 2)], total(3)) == ([10, 20], 30)
print(cache.stats()["hits"] > 0, total.stats()["hits"] > 0)
"""


@pytest.mark.parametrize("runs", [1, 5])
def test_a_forked_job_starts_nothing_until_it_repeats_itself(app, runs):
    app.listener.close()
    before = app.proxy.connections
    app.proxy.drop_notifications = False
    command = [sys.executable, "-c", JOB, app.proxy.url, str(runs)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    repeats = runs > 1
    assert (done.stdout, app.proxy.connections - before > 1) == (f"{repeats} {repeats}\n", repeats)
