"""A process that makes no calls sends nothing, and its next call is as fresh as any other."""

import asyncio
import logging
import os
import signal
import threading
import time
from contextlib import ExitStack, suppress

import psycopg
import pytest

from db_triggers.freshness import waiting
from db_triggers.freshness.generations import Freshness
from db_triggers.listener import pacing
from db_triggers.listener.link import DirectLink
from db_triggers.watches import installation, pausing
from pgfresh import Watch, cached
from tests.support.pgbouncer import pgbouncer
from tests.support.shop import PRICE, connect, is_hit, logged, reader, stock, value, warm
from tests.support.waiting import wait_until

LOOK = 0.05
LISTENERS = (
    "FROM pg_stat_activity WHERE application_name = 'pgfresh listener' AND datname = current_database()"
)
DEAF = f"SELECT state = 'idle' AND query LIKE 'UNLISTEN%' {LISTENERS}"
BY_ID = "SELECT price FROM products WHERE id = %s"


@pytest.fixture(autouse=True)
def drowsy(monkeypatch):
    monkeypatch.setattr(pacing, "IDLE_SECONDS", LOOK)


def fall_idle(listener):
    wait_until(lambda: listener.status().idle)


def fall_deaf(listener, db):
    fall_idle(listener)
    wait_until(lambda: value(db, DEAF))


def hang_up(db):
    assert value(db, f"SELECT pg_terminate_backend(pid, 5000) {LISTENERS}")


def disconnected(listener):
    return wait_until(lambda: listener.feed.freshness.shortcut is None)


def prices(listener, db):
    @cached(listener, "products", scope="id")
    def price(id):  # noqa: A002 - named after the scope column
        return value(db, BY_ID, id)

    assert [warm(price, 1), warm(price, 2)] == [10, 20]
    return price


@pytest.mark.parametrize("via", ["log", "notify"])
def test_an_idle_process_sends_nothing_and_is_not_at_fault(db, proxy, listen, caplog, via):
    stock(db, via=via)
    listener = listen(proxy.url, max_staleness=0.4)
    read = reader(listener, db)
    warm(read)
    fall_idle(listener)
    if via == "log":
        fall_deaf(listener, db)
    sent = proxy.queries
    db.execute("UPDATE products SET price = 11")
    time.sleep(0.4)  # four heartbeats' worth
    status = listener.status()
    assert (status.serving, status.tables["products"].serving, status.lease_age) == (True, True, 0)
    assert proxy.queries == sent
    assert read() == 11
    assert not logged(caplog)


@pytest.mark.parametrize("route", ["log", "notify", "pooled"])
def test_the_next_call_catches_up_and_keeps_what_stands(dsn, db, listen, route):
    stock(db, scope="id", via="notify" if route == "notify" else "log")
    with ExitStack() as stack:
        url = stack.enter_context(pgbouncer(dsn)) if route == "pooled" else dsn
        listener = stack.enter_context(listen(url, max_staleness=30))
        price = prices(listener, db)
        fall_idle(listener)
        db.execute("UPDATE products SET price = 11 WHERE id = 1")
        assert is_hit(price, 2)
        assert price(1) == 11


def test_it_would_not_if_the_lease_outlasted_the_heartbeat(db, listener, monkeypatch):
    stock(db, via="log")
    monkeypatch.setattr(Freshness, "fall_idle", lambda _: None)
    read = reader(listener, db)
    warm(read)
    wait_until(lambda: value(db, DEAF))
    db.execute("UPDATE products SET price = 11")
    assert read() == 10


def test_a_pause_that_it_slept_through_empties_its_caches(db, listener):
    stock(db, via="log")
    read = reader(listener, db)
    warm(read)
    fall_deaf(listener, db)
    pausing.pause(db)
    pausing.resume(db)
    assert not is_hit(read)


def test_rows_that_were_pruned_meanwhile_outdate_their_tables(db, listener):
    stock(db, via="log")
    read = reader(listener, db)
    warm(read)
    fall_deaf(listener, db)
    db.execute("UPDATE products SET price = 11")
    for _ in range(2):  # the second deletes all that was committed before the first
        db.execute("SELECT pgfresh_log.prune_v2(1, 100000)")
    assert not value(db, "SELECT count(*) FROM pgfresh_log.changes WHERE relation <> 0")
    assert read() == 11


def test_it_keeps_listening_until_a_test_of_delivery_has_ended(db, listen, monkeypatch):
    began, delivered, verify = threading.Event(), threading.Event(), DirectLink.verify

    async def slowly(link, dsn):
        began.set()
        await asyncio.sleep(4 * LOOK)
        await verify(link, dsn)
        delivered.set()

    monkeypatch.setattr(DirectLink, "verify", slowly)
    stock(db, via="log")
    read = reader(listen(max_staleness=30, probe_interval=1), db)
    wait_until(lambda: read() and began.is_set())
    assert delivered.wait(5)


def test_the_bell_is_heard_again_after_waking(db, listener):
    stock(db, via="log")
    read = reader(listener, db)
    warm(read)
    fall_idle(listener)
    assert is_hit(read)
    table = listener.feed.freshness.tables[0]
    with listener.feed.freshness.awaiting([table], table.changed_at) as heard:
        db.execute("UPDATE products SET price = 11")
        heard.result(timeout=5)  # before the next regular heartbeat


@pytest.mark.parametrize("closer", ["server", "listener"])
def test_a_connection_that_ends_while_idle_is_opened_only_by_the_next_call(db, proxy, listen, caplog, closer):
    caplog.set_level(logging.INFO)
    stock(db, scope="id", via="log")
    listener = listen(proxy.url, max_staleness=30, probe_interval=0.2 if closer == "listener" else 60)
    price = prices(listener, db)
    fall_idle(listener)
    if closer == "server":
        fall_deaf(listener, db)
        hang_up(db)
    disconnected(listener)
    db.execute("UPDATE products SET price = 11 WHERE id = 1")
    time.sleep(0.2)  # several times the first backoff
    assert not value(db, f"SELECT count(*) {LISTENERS}")
    assert listener.status().serving

    assert is_hit(price, 2)
    assert price(1) == 11
    assert listener.status().reconnects == 0
    assert not logged(caplog) + logged(caplog, logging.INFO)


@pytest.mark.parametrize("guarded", [True, False])
def test_notifications_that_were_missed_outdate_their_tables(products, db, listener, monkeypatch, guarded):
    if not guarded:
        monkeypatch.setattr(Freshness, "reconnected", lambda _: None)
    read = reader(listener, db)
    warm(read)
    fall_idle(listener)
    hang_up(db)
    disconnected(listener)
    db.execute("UPDATE products SET price = 11")
    assert read() == (11 if guarded else 10)


@pytest.mark.parametrize("connected", [True, False])
@pytest.mark.parametrize("change", ["triggers off for one write", "watch moved to NOTIFY"])
def test_ddl_while_idle_is_noticed(db, listener, connected, change):
    stock(db, via="log")
    read = reader(listener, db)
    warm(read)
    fall_deaf(listener, db)
    if not connected:
        hang_up(db)
        disconnected(listener)
    if change == "watch moved to NOTIFY":
        installation.install(db, Watch("products", via="notify"), replace=True)
        db.execute("UPDATE products SET price = 11")
    else:
        db.execute("""
            ALTER TABLE products DISABLE TRIGGER pgfresh_update; UPDATE products SET price = 11;
            ALTER TABLE products ENABLE ALWAYS TRIGGER pgfresh_update
        """)
    assert read() == 11


@pytest.mark.parametrize("guarded", [True, False])
def test_a_crash_while_idle_outdates_what_the_log_lost(own_server, listen, monkeypatch, guarded):
    if not guarded:
        monkeypatch.setattr("db_triggers.listener.opening.RECOVERED", "''")

    def price():
        with suppress(psycopg.OperationalError), connect(own_server.url) as db:
            return value(db, PRICE)

    with connect(own_server.url) as db, listen(own_server.url, max_staleness=30) as listener:
        stock(db, via="log")
        read = cached(listener, "products")(price)
        warm(read)
        fall_deaf(listener, db)
        db.execute("UPDATE products SET price = 11")
        os.kill(db.info.backend_pid, signal.SIGKILL)
        disconnected(listener)
        wait_until(price)
        assert read() == (11 if guarded else 10)


def test_waking_on_a_dead_link_waits_once_and_serves_nothing(db, proxy, listen):
    stock(db, via="log")
    listener = listen(proxy.url, max_staleness=0.3)
    read = reader(listener, db)
    warm(read)
    fall_idle(listener)
    proxy.freeze()
    db.execute("UPDATE products SET price = 11")
    assert read() == 11
    assert not listener.status().serving
    assert listener.feed.warm_up(()) is None


def test_hits_alone_keep_the_listener_awake(products, db, listener, monkeypatch):
    monkeypatch.setattr(pacing, "IDLE_SECONDS", 0.25)
    read = reader(listener, db)
    warm(read)
    falls = []
    monkeypatch.setattr(Freshness, "fall_idle", lambda freshness: falls.append(freshness))
    until = time.monotonic() + 1
    wait_until(lambda: is_hit(read) and time.monotonic() > until)
    assert not falls


async def test_waiting_for_a_change_wakes_the_listener_and_keeps_it_awake(db, listener):
    stock(db, via="log")
    read = reader(listener, db)
    warm(read)
    fall_idle(listener)
    freshness = listener.feed.freshness
    change = asyncio.create_task(waiting.for_change(listener.feed, freshness.tables, freshness.generation, 5))
    await asyncio.sleep(4 * LOOK)
    db.execute("UPDATE products SET price = 11")
    assert await change
