"""Links that freeze, break or lose notifications, and servers that cannot deliver them."""

import logging
import os
import shutil
import time

import pytest

from db_triggers.dsn import Dsn
from db_triggers.errors import MisconfiguredError, UnavailableError
from db_triggers.listener import notify
from db_triggers.listener.opening import open_link
from tests.support.pgbouncer import pgbouncer
from tests.support.shop import connect, is_hit, logged, reader, stock, value, warm
from tests.support.waiting import wait_until

LISTENERS = (
    "FROM pg_stat_activity WHERE application_name = 'pgfresh listener' AND datname = current_database()"
)

needs_pgbouncer = pytest.mark.skipif(
    not (os.environ.get("CI") or shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")),
    reason="PgBouncer is not installed",
)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(notify, "DELIVERY_TIMEOUT", 0.3)


def test_a_frozen_link_stops_the_hits_within_the_bound(products, db, proxy, listen, monkeypatch):
    monkeypatch.setattr("db_triggers.listener.pacing.MIN_HEARTBEAT_TIMEOUT", 0.6)
    listener = listen(proxy.url, max_staleness=0.3)
    read = reader(listener, db)
    warm(read)
    proxy.freeze()
    db.execute("UPDATE products SET price = 11")
    time.sleep(0.3)  # the bound itself
    assert read() == 11
    assert not is_hit(read)
    wait_until(lambda: "stopped answering" in listener.status().reason)
    proxy.thaw()
    assert warm(read) == 11
    assert listener.status().reconnects >= 1


def test_a_strict_call_on_a_frozen_link_is_fresh(products, db, proxy, listen):
    read = reader(listen(proxy.url, max_staleness=0.3), db, strict=True)
    warm(read)
    proxy.freeze()
    db.execute("UPDATE products SET price = 11")
    assert read() == 11


def test_closing_does_not_wait_for_a_frozen_link(proxy, listen):
    connected, connecting = listen(proxy.url), listen(proxy.url)
    connected.start()
    proxy.freeze()
    with pytest.raises(UnavailableError, match=r"did not answer the listener within 0\.05 s"):
        connecting.start(timeout=0.05)
    for listener in (connected, connecting):
        listener.close()
        assert listener.status().reason == "The listener is closed."


def test_a_write_in_the_gap_after_a_kill_is_not_lost(products, db, proxy, listen, caplog):
    caplog.set_level(logging.INFO)
    read = reader(listen(proxy.url, max_staleness=30), db)
    warm(read)
    proxy.freeze()
    assert value(db, f"SELECT pg_terminate_backend(pid, 5000) {LISTENERS}")
    db.execute("UPDATE products SET price = 11")
    proxy.thaw()
    wait_until(lambda: logged(caplog, logging.INFO))
    assert warm(read) == 11
    assert len(logged(caplog)) == len(logged(caplog, logging.INFO)) == 1


def test_a_restart_gives_one_warning_and_one_recovery(own_server, listen, caplog):
    caplog.set_level(logging.DEBUG, "pgfresh")
    with listen(own_server.url, max_staleness=30) as listener:
        with connect(own_server.url) as db:
            stock(db)
            warm(reader(listener, db))
        own_server.stop()
        wait_until(lambda: logged(caplog, logging.DEBUG))  # a second attempt has failed
        assert not listener.status().serving
        own_server.start()
        with connect(own_server.url) as db:
            db.execute("UPDATE products SET price = 11")
            assert warm(reader(listener, db)) == 11
        wait_until(lambda: logged(caplog, logging.INFO))
        assert len(logged(caplog)) == len(logged(caplog, logging.INFO)) == 1


def test_the_probe_finds_a_link_that_drops_notifications(products, db, proxy, listen, impatient):
    listener = listen(proxy.url, max_staleness=30, probe_interval=0.05)
    read = reader(listener, db)
    warm(read)
    proxy.drop_notifications = True
    db.execute("UPDATE products SET price = 11")
    wait_until(lambda: "do not reach the listener" in (listener.status().reason or ""))
    assert read() == 11
    assert not is_hit(read)
    proxy.drop_notifications = False
    assert warm(read) == 11


def test_where_queries_overtake_notifications_the_listener_waits_for_its_own(
    products, db, proxy, listen, monkeypatch
):
    monkeypatch.setattr(notify, "FIRST_VERSION_WITHOUT_BARRIER", 0)
    read = reader(listen(proxy.url, max_staleness=0.4), db, strict=True)
    for price in range(50):
        db.execute(f"UPDATE products SET price = {price}")
        assert read() == price
    warm(read)
    proxy.hold_notifications()
    db.execute("UPDATE products SET price = 99")
    assert read() == 99
    proxy.release_notifications()
    assert warm(read) == 99


def test_but_not_if_it_follows_only_the_log(db, proxy, listen, monkeypatch):
    monkeypatch.setattr(notify, "FIRST_VERSION_WITHOUT_BARRIER", 0)
    stock(db, via="log")
    read = reader(listen(proxy.url, max_staleness=0.4), db, strict=True)
    warm(read)
    proxy.hold_notifications()
    db.execute("UPDATE products SET price = 99")
    assert warm(read) == 99


@needs_pgbouncer
def test_a_transaction_pooler_is_found_out(products, dsn, db, listen, impatient, caplog):
    with pgbouncer(dsn) as url:
        listener = listen(url)
        with pytest.raises(MisconfiguredError, match=r"PgBouncer.*direct URL"):
            listener.start()
        read = reader(listener, db)
        assert not any(is_hit(read) for _ in range(3))
        listener.close()
    assert len(logged(caplog)) == 1


@needs_pgbouncer
def test_a_session_pooler_delivers(products, dsn, db, listen):
    with pgbouncer(dsn, "session") as url, listen(url) as listener:
        read = reader(listener, db, strict=True)
        warm(read)
        db.execute("UPDATE products SET price = 11")
        assert read() == 11


async def test_the_server_is_told_to_evict_a_stopped_listener(dsn):
    async with open_link(Dsn.parse(dsn), print) as listening:
        setting = "SELECT setting::int, source FROM pg_settings WHERE name = 'tcp_user_timeout'"
        milliseconds, source = await listening.connection.fetchrow(setting)
        over_tcp = await listening.connection.fetchval("SELECT inet_client_addr() IS NOT NULL")
    assert source == "session"
    assert milliseconds == (60_000 if over_tcp else 0)
