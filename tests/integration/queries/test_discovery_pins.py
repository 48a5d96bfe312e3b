"""The pins of the shapes that ORMs send, and of rare shapes where a pin would be wrong."""

from collections import Counter
from uuid import UUID

import psycopg
import pytest

from pgfresh.queries.discovery import Param, pins
from tests.support.query_channel import examine

SCHEMA = """
CREATE DOMAIN code AS varchar(3);
CREATE TABLE a (id int PRIMARY KEY, k bigint, s varchar(9), u uuid, c char(3), n numeric, d code);
CREATE TABLE b (id smallint, a_id int, gone int, s text);
ALTER TABLE b DROP COLUMN gone;
CREATE TABLE child () INHERITS (a);
CREATE TABLE grandchild () INHERITS (child);
"""
FIRST, SECOND = Param(0), Param(1)

# The statement, and the pins of each occurrence in the order of its tree.
CASES = [
    ("SELECT * FROM a WHERE id = $1::INTEGER AND s = $2::VARCHAR", [{"id": (FIRST,), "s": (SECOND,)}]),
    ("SELECT * FROM a WHERE s IN ($1::VARCHAR, $2::VARCHAR, 'é')", [{"s": (FIRST, SECOND, "é")}]),
    ("SELECT * FROM a WHERE k = ANY ($1::smallint[])", [{"k": (Param(0, is_array=True),)}]),
    ("SELECT * FROM a WHERE s = ANY ($1::varchar[])", [{"s": (Param(0, is_array=True),)}]),
    ("SELECT * FROM a WHERE k IN (-1, 9000000000) AND d = 'x'", [{"k": (-1, 9000000000), "d": ("x",)}]),
    (f"SELECT * FROM a WHERE u = '{UUID(int=258)}'", [{"u": (UUID(int=258),)}]),
    ("SELECT * FROM a WHERE (id, k) IN ((1, 2), (3, 4))", [{"id": (1, 3), "k": (2, 4)}]),
    ("SELECT * FROM b x (p, q, r) WHERE r = $1 LIMIT 1", [{"s": (FIRST,)}]),
    ("SELECT 1 FROM a LEFT JOIN b ON a_id = a.id WHERE a.id = $1", [{"id": (FIRST,)}, {"a_id": (FIRST,)}]),
    ("SELECT 1 FROM a LEFT JOIN b ON a_id = a.id WHERE a_id = $1", [{"id": (FIRST,)}, {"a_id": (FIRST,)}]),
    ("SELECT 1 FROM a JOIN b USING (id) WHERE id = 1", [{"id": (1,)}, {"id": (1,)}]),
    (
        "SELECT 1 FROM (SELECT * FROM a WHERE id = $1 LIMIT 1) a LEFT JOIN b ON a_id = a.id",
        [{"id": (FIRST,)}, {"a_id": (FIRST,)}],
    ),
    (
        "SELECT (SELECT count(*) FROM b WHERE a_id = a.id) FROM a WHERE id = $1 GROUP BY id",
        [{"id": (FIRST,)}, {"a_id": (FIRST,)}],
    ),
    (
        "SELECT 1 FROM a WHERE id = 1 AND NOT EXISTS (SELECT FROM b WHERE a_id = a.id)",
        [{"id": (1,)}, {"a_id": (1,)}],
    ),
    (
        "SELECT * FROM (SELECT id FROM a UNION SELECT a_id FROM b) x WHERE id = 1",
        [{"id": (1,)}, {"a_id": (1,)}],
    ),
    ("SELECT * FROM (SELECT a_id, count(*) FROM b GROUP BY 1) x WHERE a_id = 1", [{"a_id": (1,)}]),
    ("SELECT 1 FROM a WHERE id = $1 AND id IN (SELECT id FROM a WHERE k > 0)", [{"id": (FIRST,)}] * 2),
    ("SELECT 1 FROM a WHERE s = 'x' AND (k > 0 OR s = ANY (SELECT s FROM a))", [{"s": ("x",)}] * 2),
    ("SELECT 1 FROM a WHERE id IN (SELECT a_id FROM b WHERE a_id = 1)", [{"id": (1,)}, {"a_id": (1,)}]),
    ("SELECT 1 FROM a WHERE k = 1 AND (id, k) IN (SELECT a_id, id FROM b)", [{"k": (1,)}, {"id": (1,)}]),
    ("SELECT 1 FROM a WHERE k = 1 GROUP BY k HAVING k IN (SELECT id FROM b)", [{"k": (1,)}, {"id": (1,)}]),
    (
        "SELECT 1 FROM a WHERE id = 1 AND id IN (SELECT a_id FROM b UNION SELECT k FROM a WHERE k IN "
        "(SELECT id FROM b))",
        [{"id": (1,)}, {"a_id": (1,)}, {"k": (1,)}, {"id": (1,)}],
    ),
    ("SELECT 1 FROM a WHERE id = 1 AND id NOT IN (SELECT a_id FROM b)", [{"id": (1,)}, {}]),
    ("SELECT 1 FROM a WHERE id = 1 AND (id IN (SELECT a_id FROM b)) IS NULL", [{"id": (1,)}, {}]),
    ("SELECT id IN (SELECT a_id FROM b) FROM a WHERE id = 1", [{"id": (1,)}, {}]),
    ("SELECT 1 FROM a WHERE id = 1 AND id IN (SELECT a_id FROM b LIMIT 1)", [{"id": (1,)}, {}]),
    ("SELECT 1 FROM a WHERE id = 1 AND id = ALL (SELECT a_id FROM b)", [{"id": (1,)}, {}]),
    ("SELECT 1 FROM a WHERE k = 1 AND (id, k) <> ANY (SELECT a_id, id FROM b)", [{"k": (1,)}, {}]),
    ("SELECT 1 FROM a WHERE s = 'x' AND s IN (SELECT c FROM a)", [{"s": ("x",)}, {}]),
    ("SELECT 1 FROM a WHERE k = 1 OR id IN (SELECT a_id FROM b WHERE a_id = 1)", [{}, {"a_id": (1,)}]),
    ("SELECT * FROM a WHERE c = 'x' AND n = 1 AND id = 1.0 AND k = $1::float8::bigint", [{}]),
    ("SELECT * FROM a WHERE s = $1::varchar(2) AND d = $2::code AND id = NULL", [{}]),
    ("SELECT * FROM a WHERE id = ANY (ARRAY[[1], [2]]) AND k = ANY ($1::numeric[]::bigint[])", [{}]),
    ("SELECT * FROM a WHERE id = 1 OR k = 1", [{}]),
    ("SELECT 1 FROM a FULL JOIN b ON a_id = a.id AND a.id = 1", [{}, {}]),
    ("SELECT 1 FROM a, a other WHERE a.id = 1", [{"id": (1,)}, {}]),
]

# A rule, a statement that needs it, and a write outside the pins that it would have without the rule.
RARE = [
    (
        "is_group_key",
        "SELECT x.* FROM (SELECT k, count(*) FROM a GROUP BY id) x, b WHERE x.k = a_id AND a_id IN (1, 3)",
        "INSERT INTO child (id, k) VALUES (1, 2)",
    ),
    (
        "keeps_kind",
        "SELECT * FROM (SELECT ''::text UNION (SELECT c FROM a WHERE false UNION SELECT s FROM a)) x (c) "
        "WHERE c = 'x'",
        "INSERT INTO a (id, s) VALUES (2, 'x ')",
    ),
]


@pytest.fixture(scope="module")
def connection(databases):
    url = databases.create()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(SCHEMA)
        yield connection
    databases.drop(url)


def test_pins(connection):
    for sql, expected in CASES:
        assert [each.pins for each in examine(connection, sql).occurrences] == expected, sql


def test_the_types_given_for_parameters_count(connection):
    sql = "SELECT FROM a WHERE id = $1"
    assert examine(connection, sql, [21]).occurrences[0].pins == {"id": (FIRST,)}
    assert examine(connection, sql, [1700]).occurrences[0].pins == {}


@pytest.mark.parametrize(("rule", "sql", "write"), RARE)
def test_rules_that_only_rare_shapes_need(connection, monkeypatch, rule, sql, write):
    with connection.transaction(force_rollback=True):
        connection.execute("INSERT INTO a (id, k) VALUES (1, 1); INSERT INTO b (a_id) VALUES (1)")
        before = Counter(connection.execute(sql))
        connection.execute(write)
        assert Counter(connection.execute(sql)) != before

    def is_pinned():
        return any(each.pins for each in examine(connection, sql).occurrences if each.table.name == "a")

    assert not is_pinned()
    monkeypatch.setattr(pins, rule, lambda *arguments: True)
    assert is_pinned()


def test_pgvector_keeps_pins_unless_an_approximate_index_may_be_used(superuser_db):
    superuser_db.execute("CREATE EXTENSION vector; CREATE TABLE points (id int, at vector(2))")
    assert examine(superuser_db, "SELECT * FROM points WHERE id = 1").occurrences[0].pins == {"id": (1,)}
    for operator in ("<->", "<=>", "<#>"):
        nearest = examine(
            superuser_db, f"SELECT id FROM points WHERE id = 1 ORDER BY at {operator} $1 LIMIT 1"
        )
        assert nearest.occurrences[0].pins == {}
        assert "hnsw.ef_search" in nearest.settings
