"""Values of many types are cached, each under its own key, and examining them logs no error."""

import datetime
from decimal import Decimal
from ipaddress import ip_address, ip_interface

import pytest
from psycopg import ClientCursor
from sqlalchemy import bindparam, text
from sqlalchemy.dialects.postgresql import HSTORE, INET, INT4MULTIRANGE, INT4RANGE, TSTZRANGE, Range

import pgfresh
from tests.support.attached import on_each_driver
from tests.support.shop import logged


class Moment(datetime.datetime):
    pass


class Day(datetime.date):
    pass


class Money(Decimal):
    pass


JANUARY, MAY = (Moment(2020, month, 1, tzinfo=datetime.UTC) for month in (1, 5))


def answers(app, sql, kind, *values):
    """For each value, what a hit gives."""
    statement = text(f"SELECT {sql} FROM products WHERE id = 1").bindparams(bindparam("value", type_=kind))
    found = []
    for value in values:
        with app.engine.connect() as connection:
            given = {connection.scalar(statement, {"value": value}) for _ in range(3)}
            hits = app.cache.stats()["hits"]
            given.add(connection.scalar(statement, {"value": value}))
        assert app.cache.stats()["hits"] > hits, app.cache.report()
        found += given
    return found


@on_each_driver
def test_subclasses_ranges_and_addresses(app):
    month = "extract(month FROM CAST(:value AS {}))"
    assert answers(
        app, month.format("timestamptz"), None, JANUARY + datetime.timedelta(9), MAY.replace(day=9)
    ) == [1, 5]
    assert answers(app, month.format("date"), None, Day(2020, 2, 1), Day(2020, 3, 1)) == [2, 3]
    assert answers(app, "CAST(:value AS numeric)::text", None, Money("1.0"), Money("1.00")) == ["1.0", "1.00"]
    ranges = Range(1, 10), Range(1, 10, bounds="[]"), Range(None, None), Range(empty=True)
    assert answers(app, "price <@ CAST(:value AS int4range)", INT4RANGE, *ranges) == [
        False,
        True,
        True,
        False,
    ]
    spans = Range(JANUARY, MAY), Range(JANUARY, None)
    assert answers(app, "upper_inf(CAST(:value AS tstzrange))", TSTZRANGE, *spans) == [False, True]
    if app.driver != "psycopg2":  # which has no adapter for these, unless the application registers one
        addresses = ip_address("10.0.0.1"), ip_interface("10.0.0.1/8")
        assert answers(app, "masklen(CAST(:value AS inet))", INET, *addresses) == [32, 8]
        several = [Range(1, 2), Range(9, 11)], [Range(1, 2)]
        assert answers(app, "price <@ CAST(:value AS int4multirange)", INT4MULTIRANGE, *several) == [
            True,
            False,
        ]


@pytest.fixture
def hstore(superuser_db):
    superuser_db.execute("CREATE EXTENSION hstore")


@on_each_driver
def test_an_hstore(app, hstore):
    stores = {"colour": "red"}, {"colour": None}, {"size": "red"}
    assert answers(app, "CAST(:value AS hstore) -> 'colour'", HSTORE, *stores) == ["red", None, None]


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_what_only_a_literal_can_do_is_examined_without_an_error(app, driver):
    app.attach(
        engine_options={"connect_args": {"cursor_factory": ClientCursor}} if driver == "psycopg" else {}
    )
    app.proxy.errors.clear()
    statements = {
        "SELECT price / :n, count(*) FROM products GROUP BY price / :n ORDER BY price / :n": (0, 2),
        "SELECT DISTINCT :n * (price / 100) FROM products ORDER BY :n * (price / 100)": (0,),
        "SELECT left(:word, id), max(price) FROM products GROUP BY left(:word, id) ORDER BY 1": ("a", 10),
        "SELECT json_build_object(:word, price, 'b', :none) FROM products ORDER BY id": (
            {"abc": 10, "b": None},
        ),
        "SELECT concat(:word, price) FROM products WHERE :none IS NULL OR id = :none ORDER BY id": ("abc10",),
        "SELECT price * INTERVAL :span FROM products ORDER BY id": (datetime.timedelta(10),),
    }
    values = {"n": 25, "word": "abc", "none": None, "span": "1 day"}
    for sql, first in statements.items():
        app.warm(sql, **values)
        assert app.rows(sql, **values)[0] == first
    assert app.proxy.errors == []
    assert "may say now" in app.reason("SELECT DATE :day FROM products", day="today")


@pytest.mark.parametrize("driver", ["psycopg2"])
def test_lookalikes_with_other_values_keep_their_own_rows(app):
    sql = "SELECT DISTINCT price FROM products WHERE id = :a "
    sql += "UNION SELECT price FROM products WHERE id = :b ORDER BY 1 DESC"
    assert [app.warm(sql, a=1, b=b) for b in (1, 2)] == [10, 20]
    app.db.execute("UPDATE products SET price = 21 WHERE id = 2")
    assert (app.is_hit(sql, a=1, b=1), app.value(sql, a=1, b=2)) == (True, 21)


def test_a_function_is_not_stored_with_the_present_inside_a_range(app, caplog):
    statement = text("SELECT lower(:span) FROM products").bindparams(bindparam("span", type_=TSTZRANGE))

    @pgfresh.cached(app.listener)
    def start():
        with app.engine.connect() as connection:
            return connection.scalar(statement, {"span": Range(datetime.datetime.now(datetime.UTC), None)})

    assert len({start() for _ in range(5)}) == 5
    assert "a time parameter that changes" in logged(caplog)[0]
