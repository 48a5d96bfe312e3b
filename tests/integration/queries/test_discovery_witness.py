"""The witness changes with the catalog, and discovery is not misled by the session that it runs in."""

import secrets

from db_triggers.names import TableName
from pgfresh.queries.discovery import WITNESS, Reads
from tests.support.query_channel import examine

CHANGES = """
CREATE SCHEMA first
GRANT USAGE ON SCHEMA first TO PUBLIC
CREATE TABLE first.t (id int)
ALTER TABLE first.t RENAME TO u
ALTER TABLE first.u SET SCHEMA public
ALTER TABLE t ENABLE ROW LEVEL SECURITY
ALTER TABLE t FORCE ROW LEVEL SECURITY
CREATE POLICY p ON t USING (true)
ALTER POLICY p ON t USING (false)
DROP POLICY p ON t
CREATE VIEW v AS SELECT 1 AS one
CREATE OR REPLACE RULE "_RETURN" AS ON SELECT TO v DO INSTEAD SELECT 2 AS one
ALTER VIEW v SET (security_barrier)
CREATE FUNCTION f(int) RETURNS int LANGUAGE sql RETURN 1
CREATE OR REPLACE FUNCTION f(int) RETURNS int LANGUAGE sql RETURN 2
REVOKE EXECUTE ON FUNCTION f FROM PUBLIC
REVOKE EXECUTE ON FUNCTION pg_catalog.initcap FROM PUBLIC
CREATE OPERATOR ## (RIGHTARG = int, FUNCTION = f)
CREATE TYPE mood AS ENUM ('sad')
ALTER TYPE mood RENAME VALUE 'sad' TO 'glum'
ALTER TYPE mood RENAME TO temper
CREATE CAST (temper AS int) WITH INOUT
CREATE TYPE pair AS (x int)
ALTER TYPE pair RENAME ATTRIBUTE x TO y
CREATE DOMAIN ids AS int[]
ALTER DOMAIN ids ADD CHECK (VALUE <> '{}')
ALTER DOMAIN ids SET NOT NULL
CREATE COLLATION mine FROM "C"
ALTER TEXT SEARCH CONFIGURATION english DROP MAPPING FOR email
ALTER TEXT SEARCH DICTIONARY english_stem (StopWords)
CREATE ROLE $role
GRANT pg_monitor TO $role
ALTER ROLE $role BYPASSRLS
ALTER ROLE $role NOINHERIT
REVOKE pg_monitor FROM $role
DROP ROLE $role
"""
EVERYDAY_WORK = """
INSERT INTO t VALUES (1)
TRUNCATE t
VACUUM FULL t
ANALYZE t
CREATE INDEX ON t (id)
REFRESH MATERIALIZED VIEW totals
CREATE TEMPORARY TABLE scratch (id serial PRIMARY KEY, s text)
"""


def witnessed(connection):
    return connection.execute(WITNESS).fetchone()[0]


def test_it_changes_with_the_catalog_and_not_with_everyday_work(db, superuser_db):
    db.execute("CREATE TABLE t (id int); CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM t")
    reads = examine(db, "TABLE t")
    seen = [reads.witnessed]
    for statement in EVERYDAY_WORK.strip().splitlines():
        db.execute(statement)
        assert superuser_db.execute(WITNESS).fetchone()[0] == seen[0], statement
    for statement in CHANGES.replace("$role", f"role_{secrets.token_hex(4)}").strip().splitlines():
        superuser_db.execute(statement)
        seen.append(witnessed(db))
        assert seen[-1] != seen[-2], statement


def test_it_waits_for_no_lock(db, superuser_db):
    db.execute("CREATE TABLE t (id int); CREATE VIEW v AS TABLE t; SET lock_timeout = '1s'")
    before = witnessed(db)
    with superuser_db.transaction():
        superuser_db.execute("LOCK t, v")
        assert witnessed(db) == before


def test_a_change_during_discovery_outdates_it(db, superuser_db):
    db.execute("CREATE FUNCTION f() RETURNS int LANGUAGE sql RETURN 1")

    def replace_meanwhile(notices):
        superuser_db.execute("CREATE OR REPLACE FUNCTION f() RETURNS int LANGUAGE sql RETURN 2")
        return notices

    assert examine(db, "SELECT f()", on_notices=replace_meanwhile).witnessed != witnessed(db)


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
