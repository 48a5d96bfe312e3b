"""Which changes to the catalog end a finding, and that the session does not mislead discovery."""

import secrets

import pytest

from db_triggers.names import TableName
from pgfresh.queries.discovery import Reads, Versions
from tests.support.query_channel import discovery, examine

SCHEMA = """
CREATE SCHEMA second; CREATE SCHEMA elsewhere;
CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE pair AS (x int); CREATE DOMAIN ids AS int[];
CREATE COLLATION mine FROM "C";
CREATE TABLE t (id int, m mood, p pair, i ids);
CREATE FUNCTION inner_f(int) RETURNS int LANGUAGE sql RETURN 1;
CREATE FUNCTION f(int) RETURNS int LANGUAGE sql RETURN inner_f(1);
CREATE VIEW v AS SELECT *, initcap('a') FROM t;
CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM t;
SET search_path = "$user", "fir-st", second, public
"""
STATEMENT = "SELECT f(id), m, p, i, x(p), initcap COLLATE mine FROM v, totals"

AFFECTING = """
GRANT USAGE ON SCHEMA second TO PUBLIC
CREATE SCHEMA "fir-st"
CREATE SCHEMA $user
CREATE TABLE second.v ()
CREATE TABLE elsewhere.u (); ALTER TABLE elsewhere.u RENAME TO v; ALTER TABLE elsewhere.v SET SCHEMA second
ALTER TABLE t ENABLE ROW LEVEL SECURITY
ALTER TABLE t FORCE ROW LEVEL SECURITY
CREATE POLICY p ON t USING (true)
CREATE OR REPLACE RULE "_RETURN" AS ON SELECT TO v DO INSTEAD SELECT *, initcap('b') FROM t
ALTER VIEW v SET (security_barrier)
CREATE OR REPLACE FUNCTION public.inner_f(int) RETURNS int LANGUAGE sql RETURN 2
CREATE FUNCTION second.f(int) RETURNS int LANGUAGE sql RETURN 2
CREATE FUNCTION x(pair) RETURNS int LANGUAGE sql RETURN 2
REVOKE EXECUTE ON FUNCTION f FROM PUBLIC
REVOKE EXECUTE ON FUNCTION pg_catalog.initcap FROM PUBLIC
CREATE OPERATOR ## (RIGHTARG = int, FUNCTION = f)
ALTER TYPE mood RENAME VALUE 'sad' TO 'glum'
ALTER TYPE mood RENAME TO temper
CREATE CAST (mood AS int) WITH INOUT
ALTER TYPE pair RENAME ATTRIBUTE x TO y
ALTER DOMAIN ids ADD CHECK (VALUE <> '{}')
ALTER DOMAIN ids SET NOT NULL
CREATE COLLATION second.mine FROM "POSIX"
ALTER TEXT SEARCH CONFIGURATION english DROP MAPPING FOR email
ALTER TEXT SEARCH DICTIONARY english_stem (StopWords)
GRANT pg_monitor TO $user
ALTER ROLE $user BYPASSRLS
ALTER ROLE $user NOINHERIT
GRANT pg_monitor TO $owner
GRANT pg_monitor TO $group
ALTER ROLE $group NOINHERIT
REVOKE $group FROM $owner
"""
UNRELATED = """
INSERT INTO t VALUES (1); TRUNCATE t; ANALYZE t
CREATE INDEX ON t (id)
REFRESH MATERIALIZED VIEW totals
CREATE TEMPORARY TABLE t (id serial PRIMARY KEY, s text); CREATE POLICY p ON pg_temp.t USING (true)
CREATE TEMPORARY VIEW v AS SELECT 1
CREATE FUNCTION pg_temp.f(int) RETURNS int LANGUAGE sql RETURN 1
CREATE TYPE pg_temp.mood AS ENUM ('a'); CREATE TYPE pg_temp.span AS RANGE (SUBTYPE = int)
CREATE TABLE unrelated (id serial PRIMARY KEY); CREATE POLICY p ON unrelated USING (true)
CREATE VIEW unrelated AS TABLE t
CREATE FUNCTION unrelated() RETURNS int LANGUAGE sql RETURN 1
CREATE TYPE unrelated AS ENUM ('a')
CREATE TABLE elsewhere.t (); CREATE VIEW elsewhere.v AS SELECT
CREATE SCHEMA tenant CREATE TABLE t ()
CREATE ROLE $other; GRANT pg_monitor, $group TO $other
"""


@pytest.fixture
def is_affected_by(superuser_db):
    """For `STATEMENT`, whose view has another owner. Each change is rolled back."""
    names = {f"${name}": f"{name}_{secrets.token_hex(4)}" for name in ("user", "owner", "group", "other")}

    def run(sql):
        for name, role in names.items():
            sql = sql.replace(name, role)
        superuser_db.execute(sql)

    def is_affected_by(change):
        with superuser_db.transaction(force_rollback=True):
            run(change)
            return versions(superuser_db).changes_since(found.versions).affect(found.names)

    with superuser_db.transaction(force_rollback=True):
        superuser_db.execute(SCHEMA)
        run("CREATE ROLE $user; CREATE ROLE $group IN ROLE pg_signal_backend")
        run("CREATE ROLE $owner IN ROLE $group; GRANT USAGE ON SCHEMA second TO $user")
        run("ALTER VIEW v OWNER TO $owner; SET ROLE $user")
        found = discovery(superuser_db, STATEMENT)
        assert isinstance(found.finding, Reads)
        run("RESET ROLE")
        yield is_affected_by


def versions(connection):
    return Versions().after(connection.execute(Versions().query).fetchone()[0])


def test_a_finding_ends_with_each_change_that_can_affect_it_and_with_no_other(is_affected_by):
    assert [change for change in AFFECTING.strip().splitlines() if not is_affected_by(change)] == []
    assert [change for change in UNRELATED.strip().splitlines() if is_affected_by(change)] == []


def test_any_change_ends_a_finding_whose_functions_may_use_what_no_tree_shows(db):
    db.execute("CREATE FUNCTION opaque() RETURNS int LANGUAGE sql AS 'SELECT 1'")
    assert discovery(db, "SELECT opaque()", declared={"opaque": []}).names is None
    assert discovery(db, "SELECT pg_has_role('pg_monitor', 'member')").names is None


def test_the_catalog_is_listed_only_once_it_has_changed(db):
    known = versions(db)
    db.execute("CREATE TEMPORARY VIEW v AS SELECT 1")
    assert db.execute(known.query).fetchone() == (known.digest,)


def test_it_waits_for_no_lock(db, superuser_db):
    db.execute("CREATE TABLE t (id int); CREATE VIEW v AS TABLE t; SET lock_timeout = '1s'")
    before = versions(db)
    with superuser_db.transaction():
        superuser_db.execute("LOCK t, v")
        assert versions(db) == before


def test_a_search_path_that_shadows_the_catalog_changes_nothing(db):
    db.execute(
        """CREATE DOMAIN positive AS int CHECK (VALUE > 0); CREATE TABLE t (id positive);
           CREATE FUNCTION f(positive, positive) RETURNS bool LANGUAGE sql RETURN true;
           CREATE OPERATOR ## (LEFTARG = positive, RIGHTARG = positive, FUNCTION = f);
           CREATE FUNCTION g() RETURNS int LANGUAGE sql AS 'SELECT 1';
           CREATE TABLE pg_class (); CREATE TABLE pg_type (); CREATE TABLE pg_proc ();
           CREATE DOMAIN oid AS bool; CREATE DOMAIN text AS bool"""
    )
    for name in ("oid", '"char"', "name", "int2", "int4"):
        operand = f"pg_catalog.{name}"
        db.execute(
            f"CREATE FUNCTION fails({operand}, {operand}) RETURNS bool "
            "LANGUAGE plpgsql AS 'BEGIN RAISE division_by_zero; END'"
        )
        for operator in ("=", "<>", "<", ">", ">="):
            db.execute(
                f"CREATE OPERATOR {operator} (LEFTARG = {operand}, RIGHTARG = {operand}, FUNCTION = fails)"
            )
    sql = """SELECT id ## 1, g(), 'a' COLLATE ucs_basic FROM t"""
    declared = {"g": [TableName("public", "t")]}
    expected = examine(db, sql, declared=declared)
    assert isinstance(expected, Reads)

    db.execute("SET search_path = public, pg_catalog")
    if db.info.server_version < 190000:  # which forbids it
        db.execute("SET standard_conforming_strings = off")
    assert examine(db, sql, declared=declared) == expected


def test_policies_are_those_of_the_role(db, superuser_db):
    db.execute(
        """CREATE TABLE t (id int); CREATE TABLE members (id int);
           ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
           CREATE POLICY p ON t USING (id IN (TABLE members) AND current_setting('app.tenant') = 'a');
           CREATE FUNCTION visible() RETURNS bigint LANGUAGE sql RETURN (SELECT count(*) FROM t)"""
    )
    for sql in ("TABLE t", "SELECT visible()"):
        restricted, exempt = examine(db, sql), examine(superuser_db, sql)
        assert {each.table.name for each in restricted.occurrences} == {"t", "members"}
        assert {each.table.name for each in exempt.occurrences} == {"t"}
        assert (restricted.settings, exempt.settings) == ({"app.tenant"}, set())
