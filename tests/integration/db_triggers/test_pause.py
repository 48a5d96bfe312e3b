"""A pause stops every process's hits, only an owner can cause one, and tests have a switch of their own."""

import secrets
from contextlib import nullcontext

import pytest

import pgfresh
from db_triggers.errors import PgfreshError
from db_triggers.watches import installation, pausing
from pgfresh import Watch, cached
from tests.support.pgbouncer import pgbouncer
from tests.support.shop import connect, is_hit, logged, reader, stock, value, warm
from tests.support.urls import with_parts
from tests.support.waiting import wait_until

LISTENERS = "SELECT count(*) FROM pg_stat_activity WHERE application_name ~ '^pgfresh' AND datname = %s"


@pytest.mark.parametrize(("via", "pooled"), [("notify", False), ("log", False), ("log", True)])
def test_the_next_unit_of_work_gets_no_hit(dsn, db, listen, caplog, monkeypatch, via, pooled):
    monkeypatch.setattr(pausing, "_BELL", "SELECT")  # so that only a catch-up can bring the news
    stock(db, via=via)
    with pgbouncer(dsn) if pooled else nullcontext(dsn) as url, listen(url, max_staleness=300) as listener:
        read = cached(listener, "products", connection="db")(lambda db=db: value(db))
        is_hit_in_a_unit, rounds = pgfresh.fresh(lambda: is_hit(read)), []
        request = listener.feed.request_round
        listener.feed.request_round = lambda: rounds.append(1) or request()
        # With the log, callers catch up over a connection of their own, and ask the listener for nothing.
        wait_until(lambda: not rounds.clear() and is_hit_in_a_unit() and (via == "notify" or not rounds))

        with connect(url) as operator:
            assert [pausing.pause(operator).changed for _ in range(2)] == [True, False]
            assert not any(is_hit_in_a_unit() for _ in range(4))
            status = listener.status()
            assert (status.paused, status.serving, status.reconnects) == (True, False, 0)
            assert "pgfresh resume" in status.reason
            assert [line for line in logged(caplog) if "pause" in line] == [
                f"Not serving cached results. {status.reason}"
            ]
            assert [pausing.resume(operator).changed for _ in range(2)] == [True, False]
        listener.catch_up()
        assert [is_hit_in_a_unit() for _ in range(2)] == [False, True]


@pytest.mark.parametrize("via", ["notify", "log"])
def test_callers_outside_a_unit_follow_and_new_processes_start_paused(db, listen, via):
    stock(db, via=via)
    read = reader(listen(max_staleness=0.4), db)
    warm(read)
    with db.transaction(), connect(db.info.dsn + f" password={db.info.password}") as operator:
        db.execute("LOCK products")  # a pause waits for no table
        pausing.pause(operator)
    wait_until(lambda: not is_hit(read))
    installation.uninstall(db, "products")
    installation.install(db, Watch("products", via=via, scope="id"))
    newcomer = reader(listen(max_staleness=0.4), db)
    assert not any(is_hit(each) for each in (read, newcomer) for _ in range(4))
    pausing.resume(db)
    assert (warm(read), warm(newcomer)) == (10, 10)


def test_it_outlasts_a_crash(own_server, listen):
    with connect(own_server.url) as db:
        stock(db, via="log")
        pausing.pause(db)
    own_server.stop("immediate")
    with listen(own_server.start()) as listener:
        assert listener.status().paused


@pytest.fixture
def stranger(dsn, superuser_db):
    role = f"pgfresh_test_{secrets.token_hex(4)}"
    superuser_db.execute(
        f"CREATE ROLE {role} LOGIN PASSWORD 'secret'; CREATE SCHEMA own AUTHORIZATION {role}"
    )
    with connect(with_parts(dsn, user=role, password="secret")) as connection:
        yield connection
    superuser_db.execute(f"DROP OWNED BY {role} CASCADE; DROP ROLE {role}")


@pytest.mark.parametrize("via", ["notify", "log"])
def test_another_role_can_neither_pause_nor_resume(db, stranger, listener, via):
    stock(db, via=via)
    read = reader(listener, db, strict=True)
    with pytest.raises(PgfreshError, match=f"Only the owner.*Connect as {db.info.user}"):
        pausing.pause(stranger)

    stranger.execute("CREATE TABLE own.things (id int)")
    installation.install(stranger, Watch("own.things"))
    assert f"only tables of {db.info.user} goes on" in pausing.pause(stranger).message
    warm(read)
    listener.catch_up()
    assert is_hit(read)

    pausing.pause(db)
    with pytest.raises(PgfreshError, match=f"still paused by {db.info.user}"):
        pausing.resume(stranger)
    assert pausing.paused_by(installation.Installer.over_psycopg(db)) == [db.info.user]
    assert not is_hit(read)


def test_the_log_goes_with_the_pause_if_its_last_watch_went_meanwhile(db):
    stock(db, via="log")
    pausing.pause(db)
    installation.uninstall(db, "products")
    pausing.resume(db)
    assert value(db, "SELECT to_regnamespace('pgfresh_log')") is None


def test_the_switch_for_tests(db, products, listen):
    read = reader(listen(max_staleness=30), db)
    warm(read)
    pgfresh.set_enabled(False)
    try:
        with listen() as later:
            assert not any(is_hit(each) for each in (read, reader(later, db)) for _ in range(3))
            later.catch_up()
            assert "set_enabled" in later.status().reason
            wait_until(lambda: not value(db, LISTENERS, db.info.dbname))
    finally:
        pgfresh.set_enabled(True)
    assert [is_hit(read) for _ in range(2)] == [False, True]
