"""Run generated queries between generated writes, and check discovery's predictions against the results."""

from collections import Counter
from typing import NamedTuple

import psycopg

from db_triggers.names import TableName
from pgfresh.connections.psycopg import make_wire
from pgfresh.connections.session import complete
from pgfresh.queries.discovery import Param, Reads, Versions, discover, mentions_clock, tree_settings
from tests.support.query_generator import Generator
from tests.support.query_schema import DECLARED, PARENTS, SCHEMA, TABLES, TENANT

_DECLARED = {name: [TableName.parse(table) for table in tables] for name, tables in DECLARED.items()}


class Change(NamedTuple):
    rows: list
    """The table and the contents of each row that came or went."""
    setting: str | None = None


class Case(NamedTuple):
    sql: str
    values: list
    changed_by: list
    spared_by: list


class _Remembering:
    """The catalog stays as it is during a trial, so each question goes to the server once."""

    def __init__(self, connection):
        self._connection, self._wire = connection, make_wire(connection)
        self._answers = {}

    async def parse(self, sql, types):
        if sql not in self._answers:
            with self._connection.transaction(force_rollback=True):
                self._connection.execute(tree_settings())
                self._answers[sql] = await self._wire.parse(sql, types)
        return self._answers[sql]

    async def run(self, command):
        pass

    async def rows_after(self, command, sql):
        return await self.rows(sql)

    async def rows(self, sql):
        if sql not in self._answers:
            self._answers[sql] = await self._wire.rows(sql)
        return self._answers[sql]


class Trial:
    """`observer` is a superuser's connection to the same database, as it must see past the policies."""

    def __init__(self, connection, observer, seed, *, queries, impure, writes):
        self.connection, self._observer = connection, observer
        self._channel = _Remembering(connection)
        generator = Generator(seed)
        connection.execute(";".join(["SET jit = off", "SET synchronous_commit = off", *SCHEMA]))
        for statement in generator.rows():
            self._execute(*statement.numbered)
        self._versions = Versions().after(connection.execute(Versions().query).fetchone()[0])
        connection.execute("ANALYZE " + ", ".join(TABLES))
        made = [generator.small_query() for _ in range(queries * 2 // 3)]
        made += [generator.query() for _ in range(queries // 3)]
        seeking = Generator(seed)
        made += [seeking.membership_query() for _ in range(queries // 5)]
        self.pure = [Case(*query.numbered, [], []) for query in made]
        self.impure = [Case(*generator.impure_query().numbered, [], []) for _ in range(impure)]

        connection.prepared_max = len(made) + 100
        connection.execute("SET plan_cache_mode = force_generic_plan")
        rows, results = self._rows(), self._results()
        for step in range(writes):
            if setting := TENANT if step % 15 == 14 else None:
                connection.execute(f"SET {TENANT} = '{'xX'[step % 2]}'")
            elif step % 15 == 7:
                connection.execute("UPDATE orders SET id = id")
            else:
                self._execute(*generator.write().numbered)
            rows_before, results_before, rows, results = rows, results, self._rows(), self._results()
            differing = (rows - rows_before) + (rows_before - rows)
            change = Change([(table, dict(row)) for table, row in differing], setting)
            for case, old, new in zip(self.pure + self.impure, results_before, results, strict=True):
                (case.spared_by if old == new else case.changed_by).append(change)

    def _execute(self, sql, values, prepare=False):
        return psycopg.RawCursor(self.connection).execute(sql, values, prepare=prepare)

    def _rows(self):
        query = " UNION ALL ".join(f"SELECT '{name}', to_json(t) FROM {name} t" for name in TABLES)
        return Counter((name, tuple(row.items())) for name, row in self._observer.execute(query))

    def _results(self):
        with self.connection.pipeline():
            cursors = [self._execute(case.sql, case.values, prepare=True) for case in self.pure]
            cursors += [self._execute(case.sql, case.values) for case in self.impure]
        return [Counter(cursor.fetchall()) for cursor in cursors]

    def discover(self, case):
        return complete(discover(self._channel, case.sql, (), _DECLARED, self._versions)).finding

    def misses(self, cases):
        """Each query that a cache would have served stale, with the change that it would have missed."""
        for case in cases:
            if case.changed_by and isinstance(reads := self.discover(case), Reads):
                missed = (change for change in case.changed_by if not outdates(change, reads, case.values))
                yield from ((case.sql, case.values, change) for change in missed)


def outdates(change, reads, values):
    if change.setting in reads.settings or any(mentions_clock(values[i]) for i in reads.clock_parameters):
        return True
    return any(
        table == PARENTS.get(occurrence.table.name, occurrence.table.name)
        and all(_is_among(row[column], pinned, values) for column, pinned in occurrence.pins.items())
        for table, row in change.rows
        for occurrence in reads.occurrences
    )


def _is_among(value, pinned, values):
    allowed = []
    for pin in pinned:
        given = values[pin.index] if isinstance(pin, Param) else pin
        allowed += given if isinstance(pin, Param) and pin.is_array else [given]
    return value is not None and str(value) in map(str, allowed)
