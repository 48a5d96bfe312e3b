"""The audit finds a wrong hit, and is fooled by nothing else."""

import logging

import pytest

from pgfresh.queries.execution import Execution
from tests.support.attached import on_each_driver


def counts(app):
    stats = app.cache.stats()
    return stats["audited"], stats["mismatches"]


@on_each_driver
@pytest.mark.parametrize("limit", ["", "LIMIT 21"])
def test_a_wrong_hit_is_counted_logged_and_evicted(app, caplog, limit):
    app.db.execute("""
        CREATE TABLE forgotten AS SELECT 4711 AS n;
        CREATE FUNCTION number() RETURNS int LANGUAGE plpgsql STABLE
        AS 'BEGIN RETURN (SELECT n FROM forgotten); END'
    """)
    app.attach(audit=1, pure={"number": []})
    sql = f"SELECT number() FROM shops WHERE name = :name {limit}"
    assert app.warm(sql, name="north") == 4711
    assert counts(app) == (2, 0)
    app.db.execute("UPDATE forgotten SET n = 4712")
    assert app.value(sql, name="north") == 4712
    assert counts(app) == (3, 1)
    assert not app.is_hit(sql, name="north")
    [error] = [record.getMessage() for record in caplog.records if record.levelno == logging.ERROR]
    assert "SELECT number()" in error
    assert not any(value in error for value in ("north", "471"))


def test_a_write_between_the_hit_and_its_audit_is_no_mismatch(app, monkeypatch):
    app.attach(audit=1)
    app.warm()
    execute = Execution.run

    def write_first(*arguments):
        app.db.execute("UPDATE products SET price = 11")
        return execute(*arguments)

    monkeypatch.setattr(Execution, "run", write_first)
    assert app.value() == 11
    assert counts(app) == (3, 0)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id, 'NaN'::float8, 'a'::bytea FROM products",
        "SELECT id FROM products LIMIT 1",
        "SELECT id FROM products ORDER BY shop_id",
        "SELECT array_agg(id) FROM products",
    ],
)
@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_nor_are_rows_in_another_order(app, sql):
    app.attach(audit=1)
    before = [app.rows(sql) for _ in range(3)][-1]
    app.db.execute("UPDATE products SET price = price WHERE id = 1")  # moves the row, and reports nothing
    assert [row[0] for row in app.rows(sql)] != [row[0] for row in before]
    assert counts(app) == (2, 0)
