"""When another database or server takes the place of the one that the cache was filled from."""

from contextlib import closing

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import create_engine, text

import pgfresh
import pgfresh.sqlalchemy
from pgfresh import Listener, cached
from tests.support.attached import closing_engine, engine_for
from tests.support.pgbouncer import PgBouncer
from tests.support.pgpool import pgpool
from tests.support.shop import PRICE, connect, is_hit, logged, stock, value, warm
from tests.support.standby import standby
from tests.support.waiting import wait_until


def price(engine):
    with engine.connect() as connection:
        return connection.scalar(text(PRICE))


def test_a_copy_that_is_renamed_into_place_behind_a_pooler(databases, admin_url):
    original = databases.create()
    with connect(original) as db:
        stock(db, via="log")
    copy = databases.create(template=original)
    with connect(copy) as db:  # in a way that leaves no trace in the log or the catalog
        db.execute("UPDATE products SET price = 77")
    with connect(databases.as_superuser(copy)) as db:
        db.execute("DELETE FROM pgfresh_log.changes")
    name, other = (conninfo_to_dict(url)["dbname"] for url in (original, copy))

    with (
        PgBouncer(original) as pooler,
        closing(Listener(pooler.url, max_staleness=30)) as listener,
        closing_engine(engine_for(pooler.url, connect_args={"prepare_threshold": None})) as engine,
        connect(admin_url) as admin,
    ):
        cache = pgfresh.sqlalchemy.attach(engine, listener=listener)
        function = cached(listener, "products")(lambda: price(engine))
        assert warm(function) == 10
        wait_until(lambda: price(engine) and cache.stats()["hits"])
        with pooler.paused():
            wait_until(
                lambda: not value(admin, "SELECT count(*) FROM pg_stat_activity WHERE datname = %s", name)
            )
            for old, new in [(name, f"{name}_"), (other, name), (f"{name}_", other)]:
                admin.execute(f"ALTER DATABASE {old} RENAME TO {new}")
        with pgfresh.fresh():
            assert (function(), price(engine)) == (77, 77)
        assert warm(function) == 77


@pytest.mark.parametrize(("attached", "idle"), [(False, False), (True, False), (True, True)])
def test_a_failover_that_leaves_the_old_primary_running(own_server, monkeypatch, attached, idle):
    monkeypatch.setattr("db_triggers.listener.pacing.IDLE_SECONDS", 0.05 if idle else 60)
    with connect(own_server.url) as db:
        stock(db, via="log")
    primary = [own_server.url]
    engine = create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(primary[0]))
    with (
        standby(own_server) as successor,
        closing(Listener(lambda: primary[0], max_staleness=30)) as listener,
        closing_engine(engine),
    ):
        if attached:
            pgfresh.sqlalchemy.attach(engine, listener=listener)
        function = cached(listener, "products")(lambda: price(engine))
        assert warm(function) == 10

        with connect(successor.url) as db:
            db.execute("SELECT pg_promote()")
        primary[0] = successor.url
        engine.dispose()
        wait_until(lambda: listener.status().idle == idle)
        with engine.begin() as connection:
            connection.execute(text("UPDATE products SET price = 11"))
        assert function() == 11
        assert warm(function) == 11
        assert listener.status().reconnects == (0 if idle else 1)


def test_pgpool_which_reads_from_a_standby_that_lags(own_server, caplog):
    with connect(own_server.url) as db:
        stock(db, via="log")
    with (
        standby(own_server) as replica,
        pgpool(own_server.url, replica.url) as balanced,
        closing(Listener(own_server.url, max_staleness=30)) as listener,
        closing_engine(engine_for(balanced, isolation_level="AUTOCOMMIT")) as engine,
        connect(own_server.url) as db,
    ):
        cache = pgfresh.sqlalchemy.attach(engine, listener=listener)
        function = cached(listener, "products")(lambda: price(engine))
        replica.pause()
        db.execute("UPDATE products SET price = 11")
        listener.catch_up()
        assert {each() for each in 4 * [function, lambda: price(engine)]} == {10}
        replica.resume()
        replica.catch_up()
        assert (price(engine), function(), is_hit(function)) == (11, 11, False)
        assert "Pgpool-II" in cache.report()[0].reason
        assert any("Pgpool-II" in warning for warning in logged(caplog))
