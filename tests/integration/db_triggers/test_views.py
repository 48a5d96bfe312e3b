"""Views are followed with their tables, and so are the functions and types that shape their rows."""

import pytest

from db_triggers.watches import installation
from pgfresh import Watch
from tests.support.shop import reader, stock, warm
from tests.support.waiting import wait_until


@pytest.mark.parametrize("via", ["notify", "log"])
def test_a_view_follows_its_tables_its_functions_and_its_own_definition(db, listen, via):
    stock(db, via=via)
    db.execute("""
        CREATE TABLE taxes (rate int); INSERT INTO taxes VALUES (1);
        CREATE FUNCTION tax() RETURNS int BEGIN ATOMIC SELECT rate FROM taxes; END;
        CREATE FUNCTION fee() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 100; END';
        CREATE VIEW gross AS SELECT id, price + tax() + fee() AS price FROM products;
        CREATE VIEW offer AS SELECT price FROM gross WHERE id = 1
    """)
    installation.install(db, Watch("taxes", via=via))
    read = reader(listen(max_staleness=0.4), db, "TABLE offer", "offer")
    for change, price in [
        ("UPDATE products SET price = 20", 121),
        ("UPDATE taxes SET rate = 2", 122),
        ("CREATE OR REPLACE FUNCTION fee() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 200; END'", 222),
        ("CREATE OR REPLACE VIEW gross AS SELECT id, price FROM products", 20),
        ("CREATE OR REPLACE VIEW offer AS SELECT rate AS price FROM taxes", 2),
        ("UPDATE taxes SET rate = 3", 3),
    ]:
        warm(read)
        db.execute(change)
        wait_until(lambda price=price: read() == price)


def test_a_view_has_the_row_security_of_its_tables(products, db, listener):
    db.execute("ALTER TABLE products ENABLE ROW LEVEL SECURITY; CREATE VIEW offer AS TABLE products")
    read = reader(listener, db, table="offer")
    assert [read(), read()] == [10, 10]
    assert read.stats()["bypasses"] == 2


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ("ALTER TYPE parcel RENAME ATTRIBUTE size TO class", [{"class": "small"}]),
        ("ALTER TYPE parcel ADD ATTRIBUTE weight int", [{"size": "small", "weight": None}]),
        ("ALTER TYPE size RENAME VALUE 'small' TO 'S'", [{"size": "S"}]),
    ],
)
def test_a_type_that_changes_deep_inside_a_column_outdates(products, db, listener, change, shown):
    db.execute("""
        CREATE TYPE size AS ENUM ('small'); CREATE DOMAIN known AS size; CREATE TYPE parcel AS (size known);
        ALTER TABLE products ADD boxes parcel[]; UPDATE products SET boxes = '{(small)}'
    """)
    read = reader(listener, db, "SELECT to_json(boxes) FROM products", strict=True)
    assert warm(read) == [{"size": "small"}]
    db.execute(change)
    assert read() == shown


def test_a_table_that_appears_or_shadows_another_is_noticed(products, db, listener):
    db.execute("CREATE SCHEMA AUTHORIZATION CURRENT_USER")
    read = reader(listener, db, strict=True)
    assert warm(read) == 10
    db.execute("CREATE TABLE products AS SELECT 1 AS id, 11 AS price")
    assert read() == 11
    db.execute("DROP TABLE products, public.products")
    listener.catch_up()
    listener.catch_up()
    stock(db)
    listener.catch_up()
    assert warm(read) == 10
