"""Runs inside the compliance suite, and attaches a cache to each engine that the suite makes."""

import atexit
import json
import os
from collections import Counter
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Table, event
from sqlalchemy.testing import engines, exclusions
from sqlalchemy.testing.requirements import SuiteRequirements

import pgfresh.sqlalchemy
from pgfresh import Listener
from pgfresh.queries.cache import QueryCache
from pgfresh.queries.statements import Statements

CHOICES = json.loads(os.environ["PGFRESH_COMPLIANCE"])
# What PostgreSQL can do, and the suite would otherwise leave untested.
FEATURES = """
    array_type autocommit boolean_col_expressions ctes ctes_with_update_delete date_historic datetime_historic
    datetime_interval datetime_timezone fetch_first fetch_no_order_by fetch_offset_with_options fetch_ties
    identity_columns infinity_floats intersect except_ json_type nullsordering order_by_label_with_expression
    precision_numerics_enotation_large precision_numerics_many_significant_digits regexp_match regexp_replace
    savepoints supports_bitwise_and supports_bitwise_or table_value_constructor time_timezone
    timestamp_microseconds tuple_in unicode_ddl update_from uuid_data_type views window_functions
""".split()
Requirements = type("Requirements", (SuiteRequirements,), dict.fromkeys(FEATURES, exclusions.open()))

caches: list[pgfresh.sqlalchemy.QueryCache] = []
make_engine, admit, execute = engines.testing_engine, Statements.admit, QueryCache.answer


def make_attached_engine(url: Any = None, options: Any = None, **more: Any) -> Any:
    level = {"isolation_level": "AUTOCOMMIT"} if CHOICES["autocommit"] else {}
    engine = make_engine(url, level | (options or {}), **more)
    if CHOICES["attached"]:
        if engine.driver == "psycopg":
            event.listen(engine, "connect", prepare_half_as_soon)
        listener = caches[0].listener if caches else Listener(engine.url.render_as_string(False))
        caches.append(pgfresh.sqlalchemy.attach(engine, listener=listener, audit=CHOICES["audit"]))
    return engine


def prepare_half_as_soon(connection: Any, _record: object) -> None:
    """Each query runs twice here, so psycopg would prepare it sooner than on the plain engine.

    The suite then changes a column's type under a prepared statement, which fails with no cache too.
    """
    connection.prepare_threshold *= 2


async def execute_again_after_a_miss(cache: QueryCache, *arguments: Any) -> Any:
    """Most tests run each statement once. Only a pure one is loaded, and so is safe to repeat."""
    before = cache.stats()
    replay = await execute(cache, *arguments)
    after = cache.stats()
    loaded = after["misses"] > before["misses"] and after["bypasses"] == before["bypasses"]
    return await execute(cache, *arguments) if loaded else replay


@event.listens_for(Table, "after_create")
def watch(table: Table, connection: Any, **_: object) -> None:
    if caches and isinstance(connection, Connection):
        others = [each for each in table.metadata.tables.values() if each is not table]
        pgfresh.sqlalchemy.install(connection, table.metadata, exclude=others)


@atexit.register
def save_counts() -> None:
    Path("counts.json").write_text(json.dumps(sum((Counter(cache.stats()) for cache in caches), Counter())))


engines.testing_engine = make_attached_engine
Statements.admit = lambda self, sql, at_once: admit(self, sql, at_once=True)
QueryCache.answer = execute_again_after_a_miss
