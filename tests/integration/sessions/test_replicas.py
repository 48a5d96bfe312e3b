"""An engine that is attached to a real standby serves nothing older than the standby's own rows."""

import secrets
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from sqlalchemy import text

import pgfresh
from pgfresh import Listener, cached
from retrieval.apps.local_postgres import throwaway_server
from tests.support.attached import PRICE, with_and_without_sqlalchemy
from tests.support.pgbouncer import pgbouncer
from tests.support.shop import connect, is_hit, stock, value, warm
from tests.support.standby import standby
from tests.support.urls import with_parts
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def replica(postgres_version):
    with throwaway_server(version=postgres_version, tcp=True) as primary, standby(primary) as replica:
        yield replica


@pytest.fixture
def dsn(replica):
    with connect(replica.primary.url) as db:
        db.execute(f"CREATE DATABASE {(name := f'shop_{secrets.token_hex(4)}')}")
    yield with_parts(replica.primary.url, dbname=name)
    replica.resume()


def attach(app, replica, url=None, **options):
    engine = app.attach(url or replica.url_for(app.dsn), **options)
    replica.catch_up()
    return engine


def replay(replica):
    replica.resume()
    replica.catch_up()


@with_and_without_sqlalchemy
def test_only_rows_whose_changes_it_has_replayed_are_stored(app, replica):
    attach(app, replica, audit=1)
    assert app.warm() == 10
    replica.pause()
    app.db.execute("UPDATE products SET price = 11 WHERE id = 1")
    assert [(app.value(), app.is_hit()) for _ in range(2)] == [(10, False)] * 2
    assert "not known to have replayed" in app.cache.report()[0].reason
    assert app.warm(id=2) == 20

    replay(replica)
    assert (app.value(), app.is_hit()) == (11, True)
    assert app.cache.stats()["mismatches"] == 0


def test_a_miss_costs_one_round_trip_while_nothing_has_changed(app, replica):
    attach(app, replica, engine_options={"isolation_level": "AUTOCOMMIT"})
    app.warm()
    with app.engine.connect() as connection:
        wire = connection.connection.info["pgfresh_session"].wire
        before = wire.traffic()
        assert [app.value(PRICE, connection, id=n) for n in (2, 3, 2, 3)] == [20, 30, 20, 30]
        assert wire.traffic() - before == 2


def test_records_that_no_commit_has_flushed_hold_nothing_up(app, replica):
    attach(app, replica)
    app.warm()
    app.db.execute("UPDATE products SET price = 11")
    replica.catch_up()
    replica.pause()
    app.db.execute("SELECT pg_logical_emit_message(false, 'filler', 'which no transaction owns')")
    assert app.warm() == 11


@pytest.mark.parametrize(
    "change",
    [
        "CREATE OR REPLACE VIEW offers AS SELECT id, discounted(price) + 1 AS price FROM products",
        "CREATE OR REPLACE FUNCTION discounted(n int) RETURNS int RETURN n + 1",
    ],
    ids=["view", "function"],
)
@pytest.mark.parametrize("examined_on", ["standby", "primary"])
def test_an_old_definition_on_the_standby_fills_nothing(app, replica, change, examined_on):
    offer = "SELECT price FROM offers WHERE id = :id"
    app.db.execute("CREATE FUNCTION discounted(n int) RETURNS int RETURN n")
    app.db.execute("CREATE VIEW offers AS SELECT id, discounted(price) AS price FROM products")
    urls = [replica.url_for(app.dsn)]
    attach(app, replica, max_staleness=1, engine_options={"creator": lambda: psycopg.connect(urls[-1])})
    assert app.warm(offer) == 10
    replica.pause()
    app.db.execute(change)
    wait_until(lambda: not app.is_hit(offer))
    if examined_on == "primary":
        urls.append(app.dsn)
        app.engine.dispose()
        wait_until(lambda: app.is_hit(offer, id=2))
        urls.pop()
        app.engine.dispose()
    assert {app.value(offer) for _ in range(4)} == {10}
    replay(replica)
    assert app.value(offer) == 11
    wait_until(lambda: app.is_hit(offer))


@pytest.mark.parametrize("via", ["log", "notify"])
def test_a_function_is_rechecked_until_the_standby_has_caught_up(app, replica, via):
    for statement in pgfresh.install_sql(pgfresh.Watch("products", via=via)):
        app.db.execute(statement)
    attach(app, replica)
    app.proxy.drop_notifications = False
    runs = []
    price = pgfresh.fresh(function := cached(app.listener)(lambda: runs.append(1) or app.value()))
    assert warm(function) == 10
    runs.clear()

    replica.pause()
    app.db.execute("UPDATE products SET price = 11 WHERE id = 1")
    assert ([price(), price()], runs) == ([10, 10], [])
    replay(replica)
    assert ([price(), price()], runs) == ([11, 11], [1])

    replica.pause()
    app.db.execute("UPDATE products SET price = 12 WHERE id = 1")
    function.clear()
    assert price() == 11
    replay(replica)
    assert price() == 12
    rechecks = function.stats()["rechecks"]
    assert (is_hit(function), function.stats()["rechecks"]) == (True, rechecks)


def test_a_caller_on_the_primary_does_not_take_a_load_from_the_standby(db, dsn, replica, monkeypatch):
    """The load begins after the caller has arrived, but the standby lacks a commit that nobody has heard."""
    stock(db, via="log")
    db.execute("SET pgfresh.bell = off")
    arrived, loading = threading.Event(), threading.Event()
    replica.catch_up()
    with Listener(dsn, max_staleness=120) as listener, connect(replica.url_for(dsn)) as lagging:

        @cached(listener, "products", connection="db")
        def price(db):
            if db is lagging and arrived.is_set():
                loading.set()
                wait_until(lambda: pgfresh.core.hit.enclosing_load().joined)
            return value(db)

        warm(price, lagging)
        price.clear()
        replica.pause()
        db.execute("UPDATE products SET price = 11")
        complete = pgfresh.connections.guard.Guard.complete

        async def slowly(guard, *arguments):
            if not arrived.is_set():
                arrived.set()
                assert loading.wait(10)
            return await complete(guard, *arguments)

        monkeypatch.setattr("pgfresh.connections.guard.Guard.complete", slowly)
        with ThreadPoolExecutor() as pool:
            own_write = pool.submit(pgfresh.fresh(price), db)
            assert arrived.wait(10)
            assert (price(lagging), own_write.result()) == (10, 11)


def test_behind_a_pooler(app, replica):
    replica.catch_up()
    with pgbouncer(replica.url_for(app.dsn)) as pooled:
        attach(app, replica, pooled, engine_options={"connect_args": {"prepare_threshold": None}})
        assert app.warm() == 10
        replica.pause()
        app.db.execute("UPDATE products SET price = 11")
        assert not any(app.is_hit() for _ in range(3))
        replay(replica)
        assert app.warm() == 11


def test_a_standby_that_keeps_its_position_to_itself_fails_no_transaction(app, replica):
    role = f"reader_{secrets.token_hex(4)}"
    app.db.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'reader' IN ROLE pg_read_all_data")
    app.db.execute("REVOKE EXECUTE ON FUNCTION pg_last_wal_replay_lsn FROM PUBLIC")
    attach(app, replica, with_parts(replica.url_for(app.dsn), user=role, password="reader"))
    with app.engine.begin() as connection:
        connection.execute(text("SELECT 1"))
        assert "does not tell how far it has replayed" in app.reason(PRICE, connection)


def test_a_standby_that_is_promoted_under_its_connections(app, replica):
    with (
        standby(replica.primary) as second,
        attach(app, second, max_staleness=0.5).connect() as held,
    ):
        wait_until(lambda: app.is_hit(PRICE, held))
        with connect(second.url_for(app.dsn)) as db:
            db.execute("SELECT pg_promote()")
            db.execute("UPDATE products SET price = 11")
        wait_until(lambda: app.value(PRICE, held) == 11, timeout=3)

        # Its own standby has the same cluster's identifier, and another timeline.
        with standby(second) as diverged:
            attach(app, diverged)
            assert "another server, database or timeline" in app.reason(PRICE)
