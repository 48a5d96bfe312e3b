"""A listener whose only URL is a real PgBouncer in transaction mode."""

import os
import signal
from contextlib import ExitStack, suppress

import psycopg
import pytest

from db_triggers.listener import notify
from db_triggers.watches import installation
from pgfresh import Watch, cached
from retrieval.apps.local_postgres import throwaway_server
from tests.support.pgbouncer import PgBouncer, pgbouncer
from tests.support.shop import connect, is_hit, reader, stock, value, warm
from tests.support.standby import standby
from tests.support.waiting import wait_until


@pytest.fixture
def pooler(dsn, db):
    """It hands out three backends in turn."""
    stock(db, via="log", scope="id")
    with pgbouncer(dsn, server_round_robin=1, default_pool_size=3) as url:
        with ExitStack() as stack:
            for _ in range(3):
                client = stack.enter_context(connect(url, autocommit=False))
                client.execute("SELECT")
                stack.callback(client.commit)
        yield url


def test_it_serves_log_watches_and_says_which_others_it_cannot(pooler, db, listen):
    db.execute("CREATE TABLE other (id int)")
    installation.install(db, Watch("other"))
    with listen(pooler, max_staleness=30) as listener:
        read, other = reader(listener, db, strict=True), reader(listener, db, table="other")
        for price in range(30):
            db.execute("UPDATE products SET price = %s", [price])
            assert read() == price
            assert is_hit(read)
        assert not any(is_hit(other) for _ in range(3))
        assert listener.status().tables["other"].reason.endswith("pgfresh install public.other --via log")
        assert listener.status().reconnects == 0

    with connect(pooler) as client:
        for _ in range(3):
            assert value(client, "SELECT count(*) FROM pg_listening_channels()") == 0
            assert value(client, "SHOW enable_seqscan") == "on"


def test_it_notices_what_no_trigger_reports(pooler, db, listen):
    db.execute("CREATE TYPE size AS ENUM ('small'); ALTER TABLE products ADD size size DEFAULT 'small'")
    read = reader(
        listen(pooler, max_staleness=0.4), db, "SELECT price || size::text FROM products WHERE id = 1"
    )
    for change, shown in [
        ("ALTER TABLE products ALTER price TYPE int USING price + 1", "11small"),
        ("ALTER TYPE size RENAME VALUE 'small' TO 'S'", "11S"),
        ("ALTER TABLE products DISABLE TRIGGER USER; UPDATE products SET price = 12", "12S"),
    ]:
        warm(read)
        db.execute(change)
        wait_until(lambda shown=shown: read() == shown)


@pytest.mark.parametrize("pooled", [False, True])
def test_switching_ways_serves_nothing_stale(pooler, dsn, db, listen, pooled):
    db.execute("CREATE TABLE other (id int)")
    installation.install(db, Watch("other", via="log"))
    read = reader(listen(pooler if pooled else dsn, max_staleness=30), db, strict=True)
    for price, via in enumerate(["notify", "log"] * 3):
        for _ in range(8):
            read()
        installation.install(db, Watch("products", via=via, scope="id"))
        db.execute("UPDATE products SET price = %s", [price])
        assert read() == price


@pytest.mark.parametrize("guarded", [True, False])
def test_a_crash_that_empties_the_log_is_noticed_by_the_statistics(own_server, listen, monkeypatch, guarded):
    if not guarded:
        monkeypatch.setattr("db_triggers.listener.opening.RECOVERED", "''")
        monkeypatch.setattr("db_triggers.listener.pooled._ARM", "SELECT pgfresh_log.tripwire_v1($1), ''")
    with connect(own_server.url) as db:
        stock(db, via="log")
    answer = 10
    with pgbouncer(own_server.url, server_login_retry=0) as url, listen(url, max_staleness=300) as listener:
        read = cached(listener, "products")(lambda: answer)
        warm(read)
        with connect(own_server.url) as db:
            db.execute("UPDATE products SET price = 11")
            answer, started = 11, value(db, "SELECT pg_postmaster_start_time()")
            os.kill(db.info.backend_pid, signal.SIGKILL)

        def recovered():
            with suppress(psycopg.OperationalError), connect(url) as db:
                empty = not value(db, "SELECT count(*) FROM pgfresh_log.changes")
                return empty and value(db, "SELECT pg_postmaster_start_time()") == started

        wait_until(recovered)
        listener.catch_up()
        assert read() == (11 if guarded else 10)


def test_a_failover_that_loses_a_commit_is_noticed(own_server, listen):
    with connect(own_server.url) as db, ExitStack() as stack:
        stock(db, via="log")
        replica = stack.enter_context(standby(own_server))
        replica.server.stop()
        db.execute("UPDATE products SET price = 11")
        pooler = stack.enter_context(PgBouncer(own_server.url, server_login_retry=0))
        listener = stack.enter_context(listen(pooler.url, max_staleness=300))

        @cached(listener, "products", strict=True)
        def read():
            with connect(pooler.url) as client:
                return value(client)

        assert warm(read) == 11
        own_server.stop("immediate")
        (replica.server.data / "standby.signal").unlink()
        replica.server.start()
        pooler.retarget(replica.url)

        def rerouted():
            with suppress(psycopg.OperationalError), connect(pooler.url) as client:
                return value(client) == 10

        wait_until(rerouted)
        assert read() == 10
        assert warm(read) == 10


def test_a_link_that_drops_notifications_serves_the_log_until_they_arrive(db, proxy, listen, monkeypatch):
    monkeypatch.setattr(notify, "DELIVERY_TIMEOUT", 0.3)
    stock(db)
    db.execute("CREATE TABLE other (id int)")
    installation.install(db, Watch("other", via="log"))
    proxy.drop_notifications = True
    listener = listen(proxy.url, probe_interval=0.05)
    notified, logged = reader(listener, db), reader(listener, db, table="other")
    warm(logged)
    assert not any(is_hit(notified) for _ in range(3))
    proxy.drop_notifications = False
    warm(notified)


@pytest.mark.parametrize("pooled", [False, True])
def test_a_prepared_transaction_whose_log_rows_a_crash_took_is_heard(postgres_version, listen, pooled):
    settings = {"max_prepared_transactions": "1"}
    with (
        throwaway_server(version=postgres_version, tcp=True, settings=settings) as server,
        ExitStack() as stack,
    ):
        with connect(server.url) as db:
            stock(db, via="log")
            db.execute("BEGIN; SET LOCAL pgfresh.bell = off; UPDATE products SET price = 11")
            db.execute("PREPARE TRANSACTION 'in doubt'")
        server.stop("immediate")
        server.start()
        db = stack.enter_context(connect(server.url))
        url = stack.enter_context(pgbouncer(server.url)) if pooled else server.url
        read = reader(stack.enter_context(listen(url, max_staleness=300)), db, strict=True)
        assert warm(read) == 10
        db.execute("SELECT pg_current_xact_id()")
        assert is_hit(read)
        db.execute("COMMIT PREPARED 'in doubt'")
        assert read() == 11
        db.execute("SELECT pg_current_xact_id()")
        assert is_hit(read)


def test_a_listener_fails_no_writer_where_serializable_is_the_default(own_server, listen):
    with connect(own_server.url) as db:
        stock(db, via="log")
        db.execute("CREATE TABLE rates AS SELECT 1 AS rate")
        db.execute(f"ALTER DATABASE {db.info.dbname} SET default_transaction_isolation = serializable")
    with (
        pgbouncer(own_server.url) as url,
        listen(url, max_staleness=300) as listener,
        connect(own_server.url) as db,
        connect(own_server.url, autocommit=False) as writer,
    ):
        read = reader(listener, db, strict=True)
        for price in range(10):
            warm(read)
            # This conflict alone is harmless. With a reader of the log, the writer would be in two.
            writer.execute("TABLE rates")
            db.execute("UPDATE rates SET rate = rate + 1")
            listener.catch_up()
            writer.execute("UPDATE products SET price = %s", [price])
            writer.commit()
            assert read() == price
