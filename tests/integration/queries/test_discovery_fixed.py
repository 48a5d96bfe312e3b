"""What two correct runs of a statement must agree in, which is what the audit may compare."""

import random
from collections import Counter

import psycopg
import pytest

from pgfresh.queries.discovery import Fixed
from tests.support.query_channel import examine

SCHEMA = """
CREATE EXTENSION citext;
CREATE TABLE shops (id int PRIMARY KEY, name text NOT NULL, code text UNIQUE, slug varchar NOT NULL UNIQUE);
CREATE TABLE items (id int PRIMARY KEY, shop int, price numeric, weight float8, label text);
CREATE TABLE days (shop int, day date, sold int, PRIMARY KEY (shop, day) INCLUDE (sold));
CREATE TABLE notes (id int NOT NULL, body text);
CREATE UNIQUE INDEX ON notes (id) WHERE body IS NULL;
CREATE TABLE parent (id int PRIMARY KEY, n int);
CREATE TABLE child () INHERITS (parent);
CREATE VIEW offers AS SELECT i.id, i.price, s.name FROM items i JOIN shops s ON s.id = i.shop;
CREATE FUNCTION any_label() RETURNS text LANGUAGE sql BEGIN ATOMIC SELECT label FROM items; END;
CREATE FUNCTION name_of(k int) RETURNS text LANGUAGE sql RETURN (SELECT name FROM shops WHERE id = k);
INSERT INTO shops SELECT n, 'shop ' || n % 2, NULL, n FROM generate_series(1, 4) n;
INSERT INTO items SELECT n, nullif(n % 5, 0), n % 3, 1.0 / n, (ARRAY['a', 'A', 'b'])[n % 3 + 1]
    FROM generate_series(1, 20) n;
INSERT INTO days SELECT n % 2, '2020-01-01'::date + n / 2, n FROM generate_series(0, 7) n;
INSERT INTO notes VALUES (1, 'a'), (1, 'b');
"""

CASES = {
    Fixed.ORDER: """
        SELECT count(*), sum(price), max(weight) FROM items
        SELECT * FROM items ORDER BY id LIMIT 3
        SELECT label FROM items ORDER BY price DESC, id LIMIT 3 OFFSET 2
        SELECT price FROM items ORDER BY price LIMIT 3
        SELECT * FROM items WHERE id = 1 LIMIT 21
        SELECT 1 FROM items WHERE shop = 1 LIMIT 1
        SELECT * FROM shops ORDER BY slug LIMIT 1
        SELECT * FROM days WHERE shop = 1 ORDER BY day LIMIT 2
        SELECT * FROM items i JOIN shops s ON s.id = i.shop ORDER BY i.id LIMIT 3
        SELECT * FROM items i LEFT JOIN shops s ON i.shop = s.id ORDER BY i.id LIMIT 6
        SELECT * FROM shops s LEFT JOIN items i ON i.shop = s.id ORDER BY s.id, i.id LIMIT 6
        SELECT * FROM items JOIN days USING (shop) ORDER BY id, day LIMIT 3
        SELECT * FROM offers ORDER BY id LIMIT 3
        SELECT * FROM (TABLE items ORDER BY id LIMIT 4) i LEFT JOIN shops s ON s.id = shop ORDER BY i.id
        SELECT s.*, count(i.id) FROM shops s LEFT JOIN items i ON shop = s.id GROUP BY s.id ORDER BY 1 LIMIT 2
        SELECT id, (SELECT max(price) FROM items WHERE shop = s.id), name_of(id) FROM shops s ORDER BY id
        SELECT DISTINCT ON (shop) * FROM items ORDER BY shop, id
        SELECT id FROM items UNION SELECT 1 ORDER BY 1 LIMIT 2
        SELECT array_agg(label ORDER BY id), array_agg(DISTINCT shop), sum(weight ORDER BY id) FROM items
        SELECT ARRAY(SELECT label FROM items ORDER BY id) FROM shops WHERE id = 1
    """,
    Fixed.ROWS: """
        SELECT * FROM items ORDER BY shop
        SELECT * FROM (SELECT id FROM items ORDER BY id LIMIT 5) x
        SELECT id, count(*) OVER (), rank() OVER (ORDER BY price), sum(price) OVER (ORDER BY shop) FROM items
        SELECT id, row_number() OVER (PARTITION BY shop ORDER BY id) FROM items
        SELECT shop, string_agg(label, ',' ORDER BY label) FROM items GROUP BY shop
        SELECT id FROM shops s WHERE EXISTS (SELECT 1 FROM items WHERE shop = s.id LIMIT 1)
    """,
    Fixed.COUNT: """
        SELECT id FROM items LIMIT 3
        SELECT id FROM items ORDER BY price LIMIT 3 OFFSET 1
        SELECT * FROM shops ORDER BY code LIMIT 1
        SELECT * FROM days ORDER BY day LIMIT 1
        SELECT * FROM notes ORDER BY id LIMIT 1
        SELECT * FROM parent ORDER BY id LIMIT 1
        SELECT * FROM items ORDER BY id / 2 LIMIT 2
        SELECT * FROM items WHERE id = 1 OR id = 2 LIMIT 1
        SELECT * FROM items WHERE id IN (1, 2) LIMIT 1
        SELECT * FROM shops s JOIN items i ON s.id = i.shop ORDER BY s.id LIMIT 2
        SELECT * FROM shops s LEFT JOIN items i ON i.id = s.id AND i.price = 7 ORDER BY i.id LIMIT 2
        SELECT s.name FROM items i LEFT JOIN shops s ON s.id = i.shop AND i.price = 1 ORDER BY i.shop LIMIT 2
        SELECT (SELECT name FROM shops WHERE id = i.shop) FROM items i ORDER BY price LIMIT 2
        SELECT count(*) FROM items GROUP BY shop, price ORDER BY shop LIMIT 2
        SELECT id, generate_series(1, 2) FROM items ORDER BY id LIMIT 3
        SELECT id, name FROM shops UNION ALL SELECT id, label FROM items ORDER BY 1 LIMIT 3
        SELECT label::citext FROM items ORDER BY 1 LIMIT 2
    """,
    Fixed.NOTHING: """
        SELECT * FROM (SELECT id FROM items LIMIT 1) x ORDER BY id
        SELECT DISTINCT ON (shop) id FROM items ORDER BY shop
        SELECT id, row_number() OVER (ORDER BY shop) FROM items
        SELECT id, sum(price) OVER (ORDER BY shop ROWS 1 PRECEDING) FROM items
        SELECT sum(weight) FROM items
        SELECT array_agg(id ORDER BY shop) FROM items
        SELECT ARRAY(SELECT id FROM items)
        SELECT DISTINCT label::citext FROM items
        SELECT any_label() FROM shops ORDER BY id
    """,
}


@pytest.fixture(scope="module")
def connection(databases):
    url = databases.create()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(SCHEMA)
        yield connection
    databases.drop(url)


@pytest.mark.parametrize("fixed", CASES)
def test_what_is_fixed(connection, fixed):
    found = {sql.strip(): examine(connection, sql).fixed for sql in CASES[fixed].strip().splitlines()}
    assert {sql: each for sql, each in found.items() if each is not fixed} == {}


def test_it_stays_the_same_when_the_rows_are_stored_in_another_order(connection):
    outlines = {Fixed.ORDER: list, Fixed.ROWS: Counter, Fixed.COUNT: len}
    cases = [(sql, outlines[fixed]) for fixed in outlines for sql in CASES[fixed].strip().splitlines()]
    shuffling, seen = random.Random(0), []
    for _ in range(5):
        for table in ("shops", "items", "days", "notes"):
            connection.execute(f"""
                CREATE TEMP TABLE copy AS TABLE {table}; TRUNCATE {table};
                INSERT INTO {table} SELECT * FROM copy ORDER BY md5(copy::text || {shuffling.random()});
                DROP TABLE copy
            """)
        seen.append([outline([*map(repr, connection.execute(sql))]) for sql, outline in cases])
    assert all(each == seen[0] for each in seen)


@pytest.mark.parametrize(("cut", "limit"), [("LIMIT 21", 21), ("LIMIT 21 OFFSET 1", None)])
def test_a_result_that_is_shorter_than_its_limit_has_fixed_rows(connection, cut, limit):
    assert examine(connection, f"SELECT id FROM items {cut}").limit == limit
