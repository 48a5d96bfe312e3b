"""Which statements are pure, and why the others are not."""

import psycopg
import pytest

from db_triggers.names import TableName
from pgfresh.queries.discovery import Reads, Uncacheable
from tests.support.query_channel import examine

SCHEMA = """
CREATE TYPE mood AS ENUM ('sad', 'happy');
CREATE TYPE stay AS (room int, day date);
CREATE FUNCTION opaque(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1';
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE DOMAIN vetted AS int CHECK (opaque(VALUE) > 0);
CREATE TABLE t (id int PRIMARY KEY, s varchar(20), n numeric, f float8, at timestamptz, day date, j jsonb,
                tags text[], m mood, checked vetted, z timetz, during tstzrange);
CREATE TABLE links (target regclass);
CREATE TABLE other (id int);
CREATE SEQUENCE counter;
CREATE TEMPORARY TABLE scratch (id int);
CREATE TABLE parent (id int);
CREATE TEMPORARY TABLE child () INHERITS (parent);
CREATE FUNCTION pg_temp.passing() RETURNS int LANGUAGE sql RETURN 1;
CREATE VIEW recent AS SELECT id FROM t WHERE at > now();
CREATE VIEW locking AS SELECT id FROM t FOR SHARE;
CREATE VIEW ids AS SELECT id FROM other;
CREATE MATERIALIZED VIEW frozen AS SELECT id, now() FROM t;
CREATE FUNCTION stamp(at timestamptz DEFAULT now()) RETURNS timestamptz LANGUAGE sql RETURN at;
CREATE FUNCTION parse_day(t text) RETURNS date LANGUAGE sql RETURN t::date;
CREATE FUNCTION add_row() RETURNS void LANGUAGE sql BEGIN ATOMIC INSERT INTO other VALUES (1); END;
CREATE FUNCTION count_ids() RETURNS bigint LANGUAGE sql RETURN (SELECT count(*) FROM ids);
CREATE FUNCTION as_owner() RETURNS bigint SECURITY DEFINER LANGUAGE sql RETURN count_ids();
CREATE FUNCTION countdown(k int) RETURNS int LANGUAGE sql RETURN 0;
CREATE OR REPLACE FUNCTION countdown(k int) RETURNS int LANGUAGE sql
    RETURN CASE WHEN k > 0 THEN countdown(k - 1) END;
CREATE FUNCTION tenant() RETURNS text LANGUAGE sql AS $$ SELECT current_setting('App.Tenant') $$;
CREATE FUNCTION plus(int, int) RETURNS int LANGUAGE sql AS 'SELECT $1 + $2';
CREATE OPERATOR ### (LEFTARG = int, RIGHTARG = int, FUNCTION = plus);
CREATE AGGREGATE total(int) (SFUNC = plus, STYPE = int);
CREATE FUNCTION to_stay(int) RETURNS stay LANGUAGE sql AS 'SELECT NULL::stay';
CREATE CAST (int AS stay) WITH FUNCTION to_stay;
CREATE TYPE colour AS ENUM ('red');
CREATE FUNCTION colour_json(colour) RETURNS json LANGUAGE sql AS 'SELECT to_json(now())';
CREATE CAST (colour AS json) WITH FUNCTION colour_json;
CREATE EXTENSION citext;
CREATE EXTENSION pg_trgm;
CREATE EXTENSION hstore;
CREATE EXTENSION pgcrypto;
CREATE TYPE room AS (number int);
CREATE OPERATOR <<< (LEFTARG = anyelement, RIGHTARG = jsonb, FUNCTION = jsonb_populate_record);
CREATE AGGREGATE merged(hstore) (SFUNC = populate_record, STYPE = stay);
CREATE AGGREGATE vetting(vetted) (SFUNC = array_append, STYPE = vetted[], INITCOND = '{1}',
                                  FINALFUNC = cardinality);
CREATE AGGREGATE latest(date) (SFUNC = date_larger, STYPE = date, INITCOND = 'today');
"""

PURE = """
SELECT t.id, t.s, t.checked, t.z FROM t WHERE t.id = $1::INTEGER LIMIT $2::INTEGER OFFSET $3::INTEGER
SELECT count(*) AS count_1 FROM (SELECT * FROM t WHERE UPPER(s::text) LIKE UPPER($1)) AS anon_1
SELECT EXISTS (SELECT 1 FROM t WHERE s ILIKE '%' || $1::VARCHAR || '%' ESCAPE '/' AND s ~* 'a')
SELECT date_trunc('month', at AT TIME ZONE 'UTC'), EXTRACT(YEAR FROM at), at::date, at::time FROM t
SELECT to_char(at, 'YYYY'), at + interval '1 day', day < at, age(at, at), to_date(s, 'YYYY') FROM t
SELECT * FROM t WHERE at BETWEEN '2020-01-01' AND timestamp '2021-01-01' AND s <> 'unknown'
SELECT * FROM t WHERE s = 'today' OR during @> at OR (at, at) OVERLAPS (at, at)
SELECT j -> 'a', j #>> '{a,b}', j @> '{}', j ? 'a', j['a'], j @? '$.a', (j ->> 'n')::int FROM t
SELECT jsonb_build_object('a', id), to_jsonb(t), json_agg(s), jsonb_object_agg(s, id) FROM t GROUP BY id
SELECT x.* FROM t, jsonb_to_record(j) AS x (a int), jsonb_array_elements(j), unnest(tags) WITH ORDINALITY
SELECT tags[1:2], tags && ARRAY['a'], array_to_string(tags, ','), $1 = ANY (tags), tags::varchar[] FROM t
SELECT m::text, enum_range(m), 5::positive FROM t WHERE m > 'sad' ORDER BY m
SELECT ts_rank(to_tsvector(s), plainto_tsquery($1)), ts_headline('english', s, 'a') FROM t
SELECT * FROM t WHERE to_tsvector($1::regconfig, COALESCE(s, '')) @@ websearch_to_tsquery($2)
SELECT round(avg(n), 2), sum(f), stddev(id), percentile_cont(0.5) WITHIN GROUP (ORDER BY f) FROM t
SELECT lag(id) OVER w, sum(n) OVER (ORDER BY at RANGE interval '1 day' PRECEDING) FROM t WINDOW w AS ()
SELECT CASE id WHEN 1 THEN concat(s, id) END, NULLIF(id, 1), GREATEST(id, 2), id || s, format('%s', m) FROM t
SELECT id IS DISTINCT FROM 1, (id, s) < (1, 'a'), s COLLATE "C", (id > 1) IS TRUE, tableoid FROM t
SELECT s, GROUPING(s), count(*) FILTER (WHERE id > 1) FROM t GROUP BY CUBE (s) HAVING count(DISTINCT id) > 1
SELECT current_user, session_user, current_schema, pg_has_role('pg_monitor', 'member') FROM t
SELECT * FROM t ORDER BY id FETCH FIRST 1 ROW WITH TIES
WITH RECURSIVE c (i) AS (SELECT id FROM t UNION SELECT i FROM c) CYCLE i SET seen USING path TABLE c
SELECT countdown(id), count_ids(), xmlelement(NAME a, s) FROM t
SELECT min(s::citext), s::citext = 'a', similarity(s, 'a'), 'a=>1'::hstore -> s FROM t GROUP BY s
SELECT id AS ":constvalue", s AS "a) {QUERY \\", n AS "<>", f AS "é 数" FROM t AS "{"
SELECT at, populate_record(NULL::room, s::hstore), (each(s::hstore)).key FROM t
TABLE frozen
"""

# The statement, words of the reason, and whether it is harmless.
IMPURE = [
    ("SELECT now()", "clock", True),
    ("SELECT CURRENT_DATE", "clock", True),
    ("SELECT age(at) FROM t", "clock", True),
    ("TABLE recent", "clock", True),
    ("SELECT stamp()", "clock", True),
    ("SELECT 'now'::timestamp", "literal", True),
    ("SELECT * FROM t WHERE day = ' Today '", "literal", True),
    (r"SELECT U&'n\006fw'::timestamp", "literal", True),
    ("SELECT U&'n!006fw' UESCAPE '!'::timestamp", "literal", True),
    (r"SELECT E'n\x6fw'::timestamp", "literal", True),
    ("SELECT 'no' -- gap\n 'w'::timestamp", "literal", True),
    ("SELECT E'no'\n'w'::timestamp", "literal", True),
    ("SELECT $x$tomorrow 10:00$x$::timestamp", "literal", True),
    ("SELECT '{yesterday}'::date[]", "literal", True),
    ("""SELECT '[n"o"w,)'::tstzrange""", "literal", True),
    ("SELECT '(1,today)'::stay", "literal", True),
    ("SELECT 'now'::text::date", "turns text", True),
    ("SELECT s::date FROM t", "turns text", True),
    ("SELECT tags::date[] FROM t", "turns text", True),
    ("SELECT ($1::text || 'w')::date", "turns text", True),
    ("SELECT parse_day($1)", "turns text", True),
    ("SELECT jsonb_populate_record(NULL::stay, j) FROM t", "turns text", True),
    ("SELECT jsonb_populate_record(ROW(at), j) FROM t", "unknown types", False),
    ("SELECT NULL::stay <<< j FROM t", "turns text", True),
    ("SELECT populate_record(NULL::stay, hstore('day', s)) FROM t", "turns text", True),
    ("SELECT x.* FROM t, populate_record(NULL::stay, 'day=>now') x", "turns text", True),
    ("SELECT frozen #= 'now=>now' FROM frozen", "turns text", True),
    ("SELECT NULL::stay #= 'day=>now' FROM t", "turns text", True),
    ("SELECT ROW(at) #= 'f1=>now' FROM t", "unknown types", False),
    ("SELECT merged(s::hstore) FROM t", "unknown types", False),
    ("SELECT latest(day) FROM t", "literal", True),
    ("SELECT date_in(textout(s)) FROM t", "date_in()", True),
    ("SELECT array_in(textout(s), 1082, -1)::text FROM t", "array_in()", True),
    ("SELECT 1 FROM t, jsonb_to_record(j) AS x (a date)", "turns text", True),
    ("SELECT '10:00'::timetz", "time zone", True),
    ("SELECT at::time::timetz FROM t", "timetz()", True),
    ("SELECT random()", "random()", True),
    ("SELECT satisfies_hash_partition(1, 2, 0, 1)", "satisfies_hash_partition()", True),
    ("SELECT target FROM links", "regclass", True),
    ("SELECT to_json(links) FROM links", "regclass", True),
    ("SELECT NULL::other", "row type", True),
    ("SELECT xmax FROM t", "system column", True),
    ("SELECT * FROM t TABLESAMPLE SYSTEM (1)", "TABLESAMPLE", True),
    ("SELECT relname FROM pg_class", "catalog", True),
    ("TABLE information_schema.tables", "", True),
    ("TABLE counter", "not a table", True),
    ("TABLE scratch", "temporary", False),
    ("SELECT pg_temp.passing()", "temporary", False),
    ("SELECT current_setting(s) FROM t", "not a constant", True),
    ("SELECT current_setting('transaction_read_only')", "server's own", True),
    ("TABLE parent", "temporary partition or child", False),
    ("SELECT * FROM t FOR UPDATE", "locks rows", False),
    ("SELECT now() FROM locking", "locks rows", False),
    ("WITH gone AS (DELETE FROM other RETURNING id) TABLE gone", "writes", False),
    ("SELECT 1 INTO copied", "writes", False),
    ("UPDATE t SET id = 1", "writes", False),
    ("SELECT add_row()", "writes", False),
    ("SELECT now(), pg_advisory_lock(1)", "pg_advisory_lock()", False),
    ("SELECT set_config('app.tenant', 'a', false)", "set_config()", False),
    ("SELECT nextval('counter')", "nextval()", False),
    ("SELECT txid_current()", "txid_current()", False),
    ("SELECT table_to_xml('t', true, true, '')", "table_to_xml()", False),
    ("SELECT gen_random_bytes(1)", "gen_random_bytes()", False),
    ("SELECT opaque(1)", "public.opaque()", False),
    ("SELECT 1 ### 2", "public.plus()", False),
    ("SELECT 1 ### 2 IS NULL FROM pg_class", "public.plus()", False),
    ("SELECT total(id) FROM t", "public.plus()", False),
    ("SELECT id::stay FROM t", "public.to_stay()", False),
    ("SELECT vetting(checked) FROM t", "public.opaque()", False),
    ("SELECT 1::vetted", "public.opaque()", False),
    ("SELECT $1::vetted[]", "public.opaque()", False),
    ("SELECT to_json('red'::colour)", "public.colour_json()", False),
    ("SELECT as_owner()", "other rights", False),
    ("SELECT * FROM xmltable('/a' PASSING '<a/>' COLUMNS b date)", "not known to be pure", False),
]


@pytest.fixture(scope="module")
def connection(databases):
    url = databases.create()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(SCHEMA)
        yield connection
    databases.drop(url)


def test_the_queries_of_applications_are_pure(connection):
    verdicts = {sql: examine(connection, sql) for sql in PURE.strip().splitlines()}
    assert {sql: verdict for sql, verdict in verdicts.items() if not isinstance(verdict, Reads)} == {}


def test_impure_statements_say_why(connection):
    for sql, words, harmless in IMPURE:
        verdict = examine(connection, sql)
        assert isinstance(verdict, Uncacheable), sql
        assert (words in verdict.reason, verdict.harmless) == (True, harmless), (sql, verdict)


def test_sql_json_is_pure_unless_it_reads_a_date(connection):
    if connection.info.server_version < 170000:
        with pytest.raises(psycopg.errors.SyntaxError):
            examine(connection, "SELECT JSON_VALUE(j, '$' RETURNING int) FROM t")
        return
    pure = "SELECT JSON_VALUE(j, '$' RETURNING int), JSON_OBJECT('a': id), s IS JSON FROM t"
    assert isinstance(examine(connection, pure), Reads)
    assert "turns text" in examine(connection, "SELECT JSON_VALUE(j, '$' RETURNING date) FROM t").reason


def test_a_foreign_table_or_partition_is_not_harmless(superuser_db):
    superuser_db.execute(
        """CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing;
           CREATE TABLE whole (id int) PARTITION BY LIST (id);
           CREATE FOREIGN TABLE part PARTITION OF whole DEFAULT SERVER nowhere"""
    )
    for name in ("whole", "part"):
        verdict = examine(superuser_db, f"TABLE {name}")
        assert ("foreign" in verdict.reason, verdict.harmless) == (True, False)


def test_parameters_that_may_be_read_as_a_time(connection):
    sql = """SELECT $1::text, $2::text::date, $3::date[], $4::stay, $5::text[]::date[], $6::interval
             FROM t WHERE at > $7 AND during && $8 AND id = $9"""
    assert examine(connection, sql).clock_parameters == {1, 2, 3, 4, 6, 7}


def test_settings_that_are_read(connection):
    assert examine(connection, "SELECT current_setting('App.X', true) FROM t").settings == {"app.x"}
    assert "pg_trgm.similarity_threshold" in examine(connection, "SELECT s % 'a' FROM t").settings
    assert examine(connection, "SELECT tenant()", declared={"tenant": []}).settings == {"app.tenant"}


def test_declared_functions_bring_their_tables_through_views(connection):
    reads = examine(connection, "SELECT opaque(1)", declared={"public.opaque": [TableName(None, "ids")]})
    assert [each.table for each in reads.occurrences] == [TableName("public", "other")]
    assert reads.views == (TableName("public", "ids"),)

    assert "examined" in examine(connection, "SELECT opaque(1)", declared={"elsewhere.opaque": []}).reason
    missing = {"opaque": [TableName("public", "it's :name")]}
    assert "no such table" in examine(connection, "SELECT opaque(1)", declared=missing).reason


def test_deep_and_huge_statements_fail_safe(connection):
    deep = "SELECT " + "abs(" * 400 + "id" + ")" * 400 + " FROM t"
    joined = "SELECT 1 FROM other" + "".join(f" CROSS JOIN (SELECT) x{i}" for i in range(300))
    wide = "SELECT 1 FROM t WHERE id IN (" + "1," * 40_000 + "1)"
    for sql, words in [
        (deep, "deep"),
        (joined, "deep"),
        (wide, "large"),
        ("SELECT 1" + " " * 10**6, "large"),
    ]:
        verdict = examine(connection, sql)
        assert (words in verdict.reason, verdict.harmless) == (True, False)
    nested = "SELECT * FROM (" * 70 + "SELECT id FROM t" + ") x" * 70 + " WHERE id = 1"
    assert examine(connection, nested).occurrences[0].pins == {"id": (1,)}


def test_a_tree_that_is_missing_or_unfamiliar_is_uncacheable(connection):
    for old, new in [("rewritten", "lost"), ("RANGETBLREF", "NOVELTY"), (":rtekind 0", ":rtekind 12")]:

        def alter(notices, old=old, new=new):
            return [(a.replace(old, new), " ".join(b.split()).replace(old, new)) for a, b in notices]

        verdict = examine(connection, "SELECT id FROM t", on_notices=alter)
        assert (type(verdict), verdict.harmless) == (Uncacheable, False)


def test_only_the_statements_own_tree_is_long_in_the_servers_log(connection):
    sizes = []
    connection.add_notice_handler(note := lambda notice: sizes.append(len(notice.message_detail or "")))
    examine(connection, "SELECT m FROM t WHERE id = $1")
    connection.remove_notice_handler(note)
    assert 0 < sum(sizes) < 6000
