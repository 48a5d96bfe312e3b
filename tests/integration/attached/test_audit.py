"""The audit finds a wrong hit, and is fooled by nothing else."""

import logging

import pytest

from pgfresh.queries.execution import Execution
from tests.support.attached import on_each_driver


def counts(app):
    stats = app.cache.stats()
    return stats["audited"], stats["mismatches"], stats["unjudged"]


def write_unheard(app, statement):
    with app.db.transaction():
        app.db.execute(statement)
        app.db.execute("DELETE FROM pgfresh_log.changes WHERE xid = pg_current_xact_id()")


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
    assert counts(app) == (2, 0, 0)
    app.db.execute("UPDATE forgotten SET n = 4712")
    assert app.value(sql, name="north") == 4712
    assert counts(app) == (3, 1, 0)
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
    assert counts(app) == (2, 0, 1)


@pytest.mark.parametrize(
    ("sql", "is_judged"),
    [
        ("SELECT id, 'NaN'::float8, 'a'::bytea FROM products", True),
        ("SELECT id FROM products LIMIT 1", False),
        ("SELECT id FROM products ORDER BY shop_id", True),
        ("SELECT array_agg(id) FROM products", False),
    ],
)
@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_nor_are_rows_in_another_order(app, sql, is_judged):
    app.attach(audit=1)
    before = [app.rows(sql) for _ in range(3)][-1]
    app.db.execute("UPDATE products SET price = price WHERE id = 1")  # moves the row, and reports nothing
    assert [row[0] for row in app.rows(sql)] != [row[0] for row in before]
    assert counts(app) == ((2, 0, 0) if is_judged else (0, 0, 2))


def test_a_stale_page_of_a_list_is_a_mismatch(app):
    app.attach(audit=1)
    pages = [
        "SELECT * FROM products ORDER BY id LIMIT 1",
        "SELECT * FROM products ORDER BY id LIMIT 2 OFFSET 1",
        "SELECT id FROM products ORDER BY price, id",  # the same rows, in another order
        "SELECT id FROM products WHERE price < 25 LIMIT 2",  # any two would do, but not one
    ]
    for sql in pages:
        app.warm(sql)
    write_unheard(app, "UPDATE products SET price = 40 - price")
    write_unheard(app, "UPDATE products SET price = 26 WHERE id = 2")
    for mismatches, sql in enumerate(pages, start=1):
        app.rows(sql)
        assert app.cache.stats()["mismatches"] == mismatches, sql


def test_an_order_that_rested_on_a_dropped_index_is_not_judged(app):
    app.db.execute("CREATE UNIQUE INDEX one_price ON products (price)")
    app.attach(audit=1)
    app.warm(sql := "SELECT id FROM products ORDER BY price LIMIT 1")
    app.db.execute("DROP INDEX one_price; UPDATE products SET price = 10")
    before = app.warm(sql)
    app.db.execute("UPDATE products SET price = price WHERE id = %s", [before])
    assert app.value(sql) != before
    assert app.cache.stats()["mismatches"] == 0


def test_nor_is_an_order_in_which_unlike_texts_tie(app):
    app.db.execute(
        "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
    )
    app.db.execute("UPDATE shops SET name = CASE id WHEN 1 THEN 'north' ELSE 'North' END")
    app.attach(audit=1)
    before = app.warm(sql := "SELECT name COLLATE loose FROM shops ORDER BY 1 LIMIT 1")
    app.db.execute("UPDATE shops SET name = name WHERE name = %s", [before])
    assert app.value(sql) != before
    assert counts(app) == (0, 0, 3)
