"""Queries over each plain driver, with and without its pool."""

import pytest

import pgfresh
from pgfresh import InputError, QueryCache
from tests.support.attached import PRICE, on_each_plain_driver
from tests.support.pgbouncer import pgbouncer
from tests.support.plain import PlainEngine, done, entered

WRITE = "UPDATE products SET price = 11 WHERE id = 1"


@on_each_plain_driver
def test_a_url_is_all_that_it_needs(app):
    cache = QueryCache(app.dsn)
    app.engines.append(engine := PlainEngine(app.dsn, app.driver, cache))
    connection = engine.connect_alone()
    assert {app.value(connection=connection) for _ in range(4)} == {10}
    assert cache.stats()["hits"] == 2
    app.db.execute(WRITE)
    assert app.value(connection=connection) == 11

    cache.detach()
    assert "closed" in cache.listener.status().reason
    for each in (connection, engine.connect_alone()):
        assert {app.value(connection=each) for _ in range(4)} == {11}
    assert cache.stats()["hits"] == 2


@pytest.mark.parametrize("url", ["mysql://host/shop", None, 5])
def test_what_is_no_url_is_refused(url):
    with pytest.raises(InputError):
        QueryCache(url)


@on_each_plain_driver
def test_a_unit_of_hits_makes_one_round_trip_however_often_it_uses_the_pool(app):
    app.attach(engine_options={"max_size": 1})
    app.warm()
    with app.sending(1), pgfresh.fresh():
        assert [app.value() for _ in range(5)] == [10] * 5


@on_each_plain_driver
def test_connections_share_results_only_in_the_same_state(app):
    app.db.execute("CREATE SCHEMA other; CREATE TABLE other.products AS SELECT 1 AS id, 77 AS price")
    one, two = app.engine.connect_alone(), app.engine.connect_alone()
    assert (app.warm(PRICE, one), app.is_hit(PRICE, two), app.is_hit()) == (10, True, True)
    two.execute("SET search_path = other")
    assert [app.value(PRICE, each) for each in (two, one, two)] == [77, 10, 77]


@on_each_plain_driver
def test_a_transaction_hits_until_it_writes_and_its_commit_shows_at_once(app):
    app.attach(strict=False)
    one, two = app.engine.connect_alone(), app.engine.connect_alone()
    app.warm(PRICE, one)
    with entered(one.raw.transaction()):
        assert app.is_hit(PRICE, one)
        one.execute(WRITE)
        assert (app.value(PRICE, one), app.value(PRICE, two)) == (11, 10)
    assert app.value(PRICE, two) == 11

    with pytest.raises(KeyError), entered(one.raw.transaction()):  # noqa: PT012
        one.execute("UPDATE products SET price = 12")
        assert {app.value(PRICE, one) for _ in range(3)} == {12}
        raise KeyError
    assert app.warm(PRICE, one) == 11


@on_each_plain_driver
def test_each_transaction_sees_what_was_committed_before_it(app):
    connection = app.engine.connect_alone()
    app.warm(PRICE, connection)
    app.db.execute(WRITE)
    with entered(connection.raw.transaction()):
        assert app.value(PRICE, connection) == 11


@on_each_plain_driver
def test_a_rollback_to_a_savepoint_undoes_a_setting(app):
    zone = "SELECT (timestamptz '2020-01-01 00:00Z')::text FROM shops WHERE id = 1"
    connection = app.engine.connect_alone()
    usual = app.warm(zone, connection)
    with entered(connection.raw.transaction()):
        with pytest.raises(KeyError), entered(connection.raw.transaction()):  # noqa: PT012
            connection.execute("SET TimeZone = 'Asia/Tokyo'")
            assert app.warm(zone, connection) == "2020-01-01 09:00:00+09"
            raise KeyError
        assert app.value(zone, connection) == usual


@on_each_plain_driver
def test_an_older_snapshot_gets_no_hit(app):
    connection = app.engine.connect_alone()
    connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    assert app.value(PRICE, connection) == 10
    app.db.execute(WRITE)
    assert (app.warm(), app.value(PRICE, connection)) == (11, 10)


@on_each_plain_driver
def test_errors_are_the_drivers_own(app):
    connection = app.engine.connect_alone()
    app.warm(PRICE, connection)
    connection.execute("BEGIN")
    with pytest.raises(Exception, match="division by zero"):
        connection.execute("SELECT 1 / 0")
    with pytest.raises(Exception, match="transaction is aborted"):
        app.value(PRICE, connection)
    connection.execute("ROLLBACK")
    assert app.is_hit(PRICE, connection)
    done(connection.raw.close())
    with pytest.raises(Exception, match="closed"):
        app.value(PRICE, connection)


@on_each_plain_driver
def test_a_caller_cannot_change_anothers_rows(app):
    sizes = "SELECT ARRAY[price], int4range(1, price), gen.id FROM products, CAST(md5('') AS uuid) gen (id)"
    first = app.rows(sizes)
    for _ in range(4):
        rows = app.rows(sizes)
        assert rows == first
        rows[0][0].append(0)
    assert app.is_hit(sizes)


@on_each_plain_driver
def test_the_audit_finds_a_write_that_no_trigger_saw(app):
    app.attach(audit=1)
    app.warm()
    app.db.execute(f"{WRITE}; DELETE FROM pgfresh_log.changes")
    assert (app.value(), app.cache.stats()["mismatches"]) == (11, 1)


@on_each_plain_driver
def test_behind_a_pooler(app):
    unprepared = {"statement_cache_size": 0} if "asyncpg" in app.driver else {"prepare_threshold": None}
    with pgbouncer(app.dsn) as url:
        connection = app.engine.connect_alone(url, **unprepared)
        assert app.warm(PRICE, connection) == 10
        app.db.execute(WRITE)
        assert app.warm(PRICE, connection) == 11
