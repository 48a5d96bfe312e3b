"""What examining statements costs: trees in the server's log, and round trips in a request."""

import datetime

import psycopg
import pytest
from sqlalchemy import bindparam, select, text, tuple_

import pgfresh
from pgfresh.queries import allowances
from pgfresh.queries.doctor import check_server_log
from tests.support.attached import PRICE, Base, Product, closing_engine, engine_for, on_each_driver
from tests.support.pgbouncer import pgbouncer
from tests.support.proxy import Proxy
from tests.support.urls import with_parts


def prices(app, condition):
    with app.engine.connect() as connection:
        return sorted(connection.scalars(select(Product.price).where(condition)))


@on_each_driver
def test_a_list_is_one_statement_whatever_its_length_and_widths(app):
    lists = [[1], [2, 3], [70_000, 1, 2], [None, 3], list(range(2, 300))]
    expected = [[10], [20, 30], [10, 20], [30], [20, 30]]
    with app.examining(1):
        for _ in range(3):
            assert [prices(app, Product.id.in_(ids)) for ids in lists] == expected
    [report] = app.cache.report()
    assert (report.calls, report.hits, ", ...)" in report.statement) == (15, 9, True)

    app.db.execute("UPDATE products SET price = 21 WHERE id = 2")
    assert [prices(app, Product.id.in_(ids)) for ids in lists] == [[10], [21, 30], [10, 21], [30], [21, 30]]
    assert app.cache.report()[0].hits == 9 + 2


def test_a_list_of_rows_is_one_statement_too(app):
    key = tuple_(Product.shop_id, Product.id)
    with app.examining(1):
        for _ in range(3):
            assert prices(app, key.in_([(1, 1)])) == [10]
            assert prices(app, key.in_([(1, 1), (1, 3), (2, 3)])) == [10, 30]
    app.db.execute("UPDATE products SET price = 31 WHERE id = 3")
    assert prices(app, key.in_([(1, 1), (1, 3), (2, 3)])) == [10, 31]


def test_any_value_of_a_list_may_say_today(app):
    sql = text("SELECT count(*) FROM shops WHERE CAST(:day AS date) IN :days")
    sql = sql.bindparams(bindparam("days", expanding=True))
    with app.engine.connect() as connection:
        for days in (["2020-01-01", "2020-01-02"], ["2020-01-01", "today"]):
            before = app.cache.stats()["hits"]
            for _ in range(4):
                connection.execute(sql, {"day": datetime.date(2020, 1, 1), "days": days})
            assert (app.cache.stats()["hits"] > before) == ("today" not in days)


def test_a_list_is_uncached_where_another_length_could_get_another_operator(app):
    app.db.execute(
        """CREATE FUNCTION flip(int, numeric) RETURNS bool LANGUAGE sql RETURN random() < 0.5;
           CREATE OPERATOR = (LEFTARG = int, RIGHTARG = numeric, FUNCTION = flip)"""
    )
    assert "of your own" in app.reason("SELECT price FROM products WHERE id IN (:a)", a=1.5)


@pytest.fixture
def proxy(dsn):
    """For the application alone."""
    with Proxy(dsn) as proxy:
        yield proxy


@on_each_driver
def test_no_request_of_a_new_process_makes_over_twice_its_round_trips(app, proxy):
    statements = [f"SELECT price + {n} FROM products WHERE id = :id" for n in range(10)]

    def request():
        proxy.requests = []
        with pgfresh.fresh(), app.engine.connect() as connection:
            for sql in statements:
                app.rows(sql, connection)
        return sum(message.startswith((b"Q", b"S", b"H")) for message in proxy.requests)

    proxy.records = True
    app.attach(proxy.url)
    trips = [request() for _ in range(12)]
    assert max(trips[1:]) <= 2 * (len(statements) + 2), trips  # with BEGIN and ROLLBACK
    assert trips[-1] == 0, trips


def test_a_function_that_learns_its_tables_is_soon_cached_in_short_requests(app, caplog):
    @pgfresh.cached(app.listener)
    def total():
        return sum(app.value(f"SELECT price + {n} FROM products WHERE id = :id") for n in range(3))

    for _ in range(5):
        with pgfresh.fresh():
            assert total() == 33
    assert total.stats()["hits"] > 0
    assert "Not caching" not in caplog.text


def test_the_log_gets_only_so_many_trees(app, monkeypatch):
    monkeypatch.setattr(allowances, "LOG_FOR_A_FAMILY", allowances.Rate(100, 1))
    app.warm("SELECT price FROM products WHERE id = 1")
    assert "GRANT" in app.reason("SELECT price FROM products WHERE id = 2")
    monkeypatch.setattr(allowances, "LOG_FOR_A_PROCESS", allowances.Rate(100, 1))
    app.warm("SELECT name FROM shops")
    assert "GRANT" in app.reason("SELECT id FROM shops")


def test_the_allowance_for_the_log_comes_back_with_time():
    allowance, rate = allowances.LogAllowance(), allowances.LOG_FOR_A_FAMILY
    allowance.spend("family", rate.burst + 10 * rate.per_second, now=0)
    assert [allowance.allows("family", now) for now in (9, 11)] == [False, True]


def test_nothing_is_logged_once_the_command_that_doctor_gives_has_been_run(app, own_server, monkeypatch):
    log, url = own_server.folder / "server.log", with_parts(own_server.url, user="app", password="secret")

    def logged():
        before = log.stat().st_size
        with closing_engine(engine_for(url)) as engine, engine.connect() as connection:
            cache = pgfresh.sqlalchemy.attach(engine)
            for sql in 4 * [PRICE, "SELECT name FROM shops WHERE id = :id"]:
                app.rows(sql, connection)
            hits = [report.hits > 0 for report in cache.report()]
            cache.detach()
        with psycopg.connect(url, autocommit=True) as connection:
            [check] = check_server_log(connection)
        return log.read_bytes()[before:].count(b"parse tree"), hits, check

    with psycopg.connect(own_server.url, autocommit=True) as superuser:
        superuser.execute("CREATE ROLE app LOGIN PASSWORD 'secret'; GRANT ALL ON SCHEMA public TO app")
        superuser.execute(f"GRANT ALL ON DATABASE {superuser.info.dbname} TO app")
        with closing_engine(engine_for(url)) as engine:
            Base.metadata.create_all(engine)
            pgfresh.sqlalchemy.install(engine, Base.metadata)
        superuser.execute("REVOKE USAGE ON LANGUAGE plpgsql FROM PUBLIC")
        trees, hits, check = logged()
        assert (trees > 0, hits, check.status) == (True, [True, True], "warning")
        superuser.execute(check.detail.partition("Run: ")[2])

    monkeypatch.setattr(allowances, "LOG_FOR_A_PROCESS", allowances.Rate(1, 1))
    trees, hits, check = logged()
    assert (trees, hits, check.status) == (0, [True, True], "ok")


def test_nothing_is_sent_through_a_pooler_that_would_pin_the_session(app):
    app.listener.close()
    with app.recording() as sent, pgbouncer(app.proxy.url) as url, closing_engine(engine_for(url)) as engine:
        app.engine, app.cache = engine, pgfresh.sqlalchemy.attach(engine)
        app.warm()
        app.cache.detach()
    assert any(b"SET LOCAL plan_cache_mode" in message for message in sent)
    assert [message for message in sent if b"set_config" in message] == []
