"""The settings and the test runner with which `django_suite` runs Django's tests.

As they stand, those tests run in a transaction that has written, and few of them repeat a query, so they
would never meet the cache. Here each test commits, and each query that misses is run again.
"""

import json
import os
from collections import Counter
from pathlib import Path
from typing import Any

import django
from django.db import DatabaseError, connections
from django.db.backends.utils import CursorWrapper
from django.test import TestCase
from django.test.runner import DiscoverRunner
from psycopg.conninfo import conninfo_to_dict

from pgfresh.django.databases import database_named
from pgfresh.queries.statements import Statements

_server = conninfo_to_dict(os.environ["DATABASE_URL"])
_database = {key.upper(): _server.get(key, "") for key in ("user", "password", "host", "port")}
DATABASES = {
    alias: {"ENGINE": "django.db.backends.postgresql", "NAME": alias, **_database}
    for alias in ("default", "other")
}
PGFRESH = {"AUDIT": 1}
TEST_RUNNER = f"{__name__}.Runner"
SECRET_KEY = "only for tests"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
USE_TZ = False
if django.VERSION < (6,):
    DEFAULT_AUTO_FIELD = "django.db.models.AutoField"

counts = Counter[str]()

# Some tests add a constraint and count on the rollback to remove it.
DROP_NEW_CONSTRAINTS = """
    FOR statement IN
        SELECT concat('ALTER TABLE ', conrelid::regclass, ' DROP CONSTRAINT ', quote_ident(conname))
        FROM pg_constraint WHERE oid > {newest} AND contype IN ('c', 'u', 'x')
    LOOP EXECUTE statement; END LOOP;
"""


def _keep_initial_rows(connection: Any) -> None:
    """Makes `initial.restore()`, which is far quicker than a flush, and leaves other entries cached."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT max(oid) FROM pg_constraint")
        steps = [DROP_NEW_CONSTRAINTS.format(newest=cursor.fetchone()[0])]
        cursor.execute("CREATE SCHEMA initial")
        for table in map(connection.ops.quote_name, connection.introspection.table_names()):
            cursor.execute(f"SELECT FROM {table} LIMIT 1")
            if not cursor.rowcount:
                steps.append(f"DELETE FROM {table};")
                continue
            cursor.execute(f"CREATE TABLE initial.{table} AS TABLE {table}")
            steps.append(
                f"IF ARRAY(SELECT t::text FROM {table} t) <> ARRAY(SELECT t::text FROM initial.{table} t) "
                f"THEN DELETE FROM {table}; INSERT INTO {table} TABLE initial.{table}; END IF;"
            )
        cursor.execute(
            "CREATE FUNCTION initial.restore() RETURNS void LANGUAGE plpgsql "
            "SET session_replication_role = replica AS "
            f"$$ DECLARE statement text; BEGIN {' '.join(steps)} END $$"
        )


def _restore(test: TestCase) -> None:
    for connection in map(connections.__getitem__, test.databases):
        try:
            connection.cursor().execute("DO 'BEGIN PERFORM initial.restore(); END'")
        except DatabaseError:  # the test left its connection broken
            connection.close()
            connection.connect()
            connection.cursor().execute("DO 'BEGIN PERFORM initial.restore(); END'")
    connections["other"].close()  # tests that may not use it expect it to be closed


def _make_tests_commit() -> None:
    """Django does the same for a database without transactions: it sets the data up anew for each test."""
    overrides = {
        "_databases_support_transactions": classmethod(lambda _: False),
        "_should_reload_connections": lambda _: False,
        "_fixture_teardown": _restore,
    }
    for name, override in overrides.items():
        setattr(TestCase, name, override)


def _make_queries_hit() -> None:
    admit, execute = Statements.admit, vars(CursorWrapper)["_execute"]

    def execute_until_it_hits(cursor: Any, *arguments: Any) -> Any:
        if cursor.db.alias not in DATABASES:
            return execute(cursor, *arguments)
        cache = database_named(cursor.db.alias).cache
        before, result, after = cache.stats(), execute(cursor, *arguments), cache.stats()
        counts["uncached reads"] += after["bypasses"] - before["bypasses"]
        counts["hits on an earlier query's result"] += after["hits"] - before["hits"]
        if after["misses"] - after["bypasses"] > before["misses"] - before["bypasses"]:
            result, after = execute(cursor, *arguments), cache.stats()
        counts["hits"] += after["hits"] - before["hits"]
        counts["audited"] += after["audited"] - before["audited"]
        counts["mismatches"] += after["mismatches"] - before["mismatches"]
        if after["hits"] > before["hits"]:
            # An audit answers with the database's rows, so once more, for the test to judge the cache's.
            cache.auditor.share = 0
            result = execute(cursor, *arguments)
            cache.auditor.share = 1
        return result

    Statements.admit = lambda self, sql, at_once: admit(self, sql, at_once=True)
    setattr(CursorWrapper, execute.__name__, execute_until_it_hits)


class Runner(DiscoverRunner):
    def setup_databases(self, **options: Any) -> Any:
        self.interactive = False
        created = super().setup_databases(**options)
        for connection, *_ in created:
            _keep_initial_rows(connection)
            connection.close()
        _make_tests_commit()
        if os.environ["APPS"]:
            _make_queries_hit()
        return created

    def suite_result(self, suite: Any, result: Any, **options: Any) -> int:
        failed = {}
        for test, trace in (*result.errors, *result.failures):
            name = getattr(test, "test_case", test).id()
            failed[name.partition("(")[2].rstrip(")") or name] = trace  # as in "setUpClass (module.Class)"
        ran = {"tests": result.testsRun, "skipped": len(result.skipped), "mismatches": 0}
        Path(os.environ["OUTCOME"]).write_text(json.dumps({"failed": failed, "counts": ran | counts}))
        return len(failed)
