"""Seeded random queries and writes, for comparing a cache with the database.

Columns take a few small values, so that most writes change some result. Statements have `:name`
placeholders, as SQLAlchemy's `text()` takes them. Compare results as multisets: the rows are determined,
but their order is not.
"""

import itertools
import random
import re
from typing import NamedTuple
from uuid import UUID

from tests.support.query_schema import TABLES

_READ = ("orders", "orders", "lines", "lines", "events", "early_events", "notes", "old_notes", "secrets")
_WRITTEN = (*TABLES, "orders", "orders", "lines", "lines", "events", "early_events", "old_notes")
_VIEWS = ("open_orders", "totals", "first_notes", "paired")
_SHAPES = ("plain", "distinct", "group", "total", "rollup", "window", "limit", "offset", "first")
_NUMBERS = ("id", "a", "b")
_NAMES = "(id, a, b, s)"
_TEXTS = ("x", "X", "xy", "x ")
_MEMBERSHIPS = (
    "{x} IN (SELECT a FROM {inner})",
    "{x} IN (SELECT b FROM {inner} UNION SELECT id FROM notes)",
    "(x.s = 'x' OR {x} IN (SELECT a FROM {inner}))",
    "({x}, x.s) IN (SELECT a, s FROM {inner})",
    "({x}, x.s) <> ANY (SELECT a, s FROM {inner} WHERE id = 1 AND b = 1)",
    "{x} NOT IN (SELECT {z} FROM {inner} WHERE {z} IS NULL OR {z} = 1)",
    "{x} NOT IN (SELECT {z} FROM {inner} WHERE {z} IS NULL)",
    "{x} = ALL (SELECT {z} FROM {inner} WHERE {z} = 1 AND s = 'xy')",
    "{x} < ANY (SELECT a FROM {inner} WHERE id = 1)",
    "({x} IN (SELECT {z} FROM {inner} WHERE {z} IS NULL)) IS NULL",
)
_IMPURE = (
    "undeclared(a)",
    "random()",
    "clock_timestamp()",
    "now()",
    "CURRENT_TIMESTAMP",
    "timestamptz 'now'",
    "CAST(moment AS timestamptz)",
    "CAST(:p1 AS timestamptz)",
    "CAST(ctid AS text)",
    "(SELECT count(*) FROM lines TABLESAMPLE BERNOULLI (50))",
    "(SELECT max(query_start) FROM pg_stat_activity WHERE pid = pg_backend_pid())",
)


class Statement(NamedTuple):
    sql: str
    parameters: dict

    @property
    def numbered(self):
        """The same statement with $1, $2 and so on, and its values as a list."""
        return re.sub(r":p(\d+)", r"$\1", self.sql), list(self.parameters.values())

    @property
    def named(self):
        """The same statement as psycopg takes it, and its values."""
        return re.sub(r":(p\d+)", r"%(\1)s", self.sql), self.parameters


class _Source(NamedTuple):
    alias: str
    is_table: bool = False


class Generator:
    def __init__(self, seed):
        self._random = random.Random(seed)
        self._pick = self._random.choice
        self._parameters = {}
        self._aliases = 0
        self._decks = {}
        self._impure = itertools.cycle(_IMPURE)

    def rows(self, count=5):
        """Statements that fill the tables."""
        return [self._insert(table) for table in (*TABLES, "old_notes") for _ in range(count)]

    def write(self):
        table = self._deal(_WRITTEN)
        kind = self._deal(("insert", "insert", "insert", "update", "delete"))
        if kind == "insert":
            return self._insert(table)
        where = f"WHERE ctid = (SELECT ctid FROM {table} ORDER BY ctid LIMIT 1 OFFSET {self._number()})"
        if kind == "delete":
            return self._finish(f"DELETE FROM {table} {where}")
        column, value = self._pick(list(self._row(table).items()))
        return self._finish(f"UPDATE {table} SET {column} = {self._bind(value)} {where}")

    def query(self):
        """A pure query."""
        return self._finish(self._select(depth=self._pick((0, 1, 1, 1, 2)), outer=[]))

    def small_query(self):
        """A pure query with one condition. It gives more rows than a large one, so more writes change it."""
        x, y = _Source("x", is_table=True), _Source("y", is_table=True)
        table, other = self._pick(_READ), self._pick(_READ)
        match self._pick(("filter", "filter", "join", "derived", "derived", "lateral", "computed")):
            case "filter":
                sql = f"SELECT id, a, b, s FROM {table} x WHERE {self._filter([x], pinning_share=0.2)}"
            case "join":
                sql = (
                    f"SELECT x.id, x.a, y.b, y.s FROM {table} x {self._pick(('LEFT', 'RIGHT', 'FULL'))} JOIN "
                    f"{other} y ON {self._link([x], [y])} AND {self._column([x, y])} = {self._integer()}"
                )
            case "derived":
                inner = self._shaped(self._deal(_SHAPES[-4:]), f"FROM {table} x", [x], [])
                sql = f"SELECT * FROM ({inner}) y {_NAMES} WHERE y.a = {self._integer()}"
            case "computed":
                sql = f"SELECT id, a, {self._call('x.a')}, s FROM {table} x"
            case _:
                rest = f"FROM {other} y WHERE {self._column([x])} = {self._integer()}"
                inner = self._shaped("total", rest, [y], [x])
                sql = f"SELECT z.* FROM {table} x, LATERAL ({inner}) z {_NAMES}"
        return self._finish(sql)

    def membership_query(self):
        """A pure query that seeks a column in a subquery, with a pin on one side or the other."""
        x, y = _Source("x", is_table=True), _Source("y", is_table=True)
        sought, pinned = self._column([x]), f"IN ({self._integer()}, {self._integer()})"
        inside = self._chance(0.2)
        rest = f"FROM {self._pick(_READ)} y" + (f" WHERE y.a {pinned}" if inside else "")
        inner = f"({self._shaped(self._pick(('plain',) * 9 + _SHAPES), rest, [y], [])}) z {_NAMES}"
        test = self._deal(_MEMBERSHIPS).format(x=sought, z=self._pick(_NUMBERS), inner=inner)
        where = test if inside else f"{sought} {pinned} AND {test}"
        return self._finish(f"SELECT id, a, b, s FROM {self._pick(_READ)} x WHERE {where}")

    def impure_query(self):
        """The next of those that no cache may serve. Its result can change with no change to a row."""
        expression = next(self._impure)
        if ":p1" in expression:
            self._bind("now")
        return self._finish(f"SELECT id, {expression} FROM orders")

    def _finish(self, sql):
        parameters, self._parameters, self._aliases = self._parameters, {}, 0
        return Statement(sql, parameters)

    def _chance(self, share):
        return self._random.random() < share

    def _deal(self, options):
        """Like a pick, but each option comes up once before any comes up again."""
        deck = self._decks.setdefault(len(options), [])
        deck += [] if deck else self._random.sample(range(len(options)), len(options))
        return options[deck.pop()]

    def _number(self):
        return self._random.randrange(4)

    def _bind(self, value):
        self._parameters[name := f"p{len(self._parameters) + 1}"] = value
        return f":{name}"

    def _alias(self):
        self._aliases += 1
        return f"t{self._aliases}"

    def _row(self, table):
        row = {name: self._number() for name in (*_NUMBERS, "n")}
        row |= {name: self._pick(_TEXTS) for name in ("s", "v", "c", "folded")}
        row = {name: None if self._chance(0.08) else value for name, value in row.items()}
        return row | {"u": UUID(int=self._number())} | ({"a": self._number() % 2} if "early" in table else {})

    def _insert(self, table):
        row = self._row(table)
        values = ", ".join(map(self._bind, row.values()))
        return self._finish(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({values})")

    def _column(self, sources):
        return f"{self._pick(sources).alias}.{self._pick(('id', 'a', 'a', 'b'))}"

    def _integer(self):
        if self._chance(0.4):
            return str(self._number())
        return f"CAST({self._bind(self._number())} AS {self._pick(('int', 'bigint', 'smallint'))})"

    def _text(self):
        text = self._pick(_TEXTS)
        return f"'{text}'" if self._chance(0.4) else f"CAST({self._bind(text)} AS varchar)"

    def _array(self):
        return f"CAST({self._bind([self._number() for _ in range(self._pick((0, 1, 2)))])} AS int[])"

    def _filter(self, sources, pinning_share=0.7):
        """Most of these pin a column. The others look as if they did."""
        source = self._pick(sources)
        x, column = source.alias, self._column([source])
        pinning = [
            lambda: f"{column} = {self._integer()}",
            lambda: f"{self._integer()} = {column}",
            lambda: f"CAST({column} AS bigint) = {self._integer()}",
            lambda: f"{column} IN ({self._integer()}, {self._integer()})",
            lambda: f"{column} = ANY ({self._array()})",
            lambda: f"({column} = {self._integer()} OR {column} = {self._integer()})",
            lambda: f"{x}.s = {self._text()}",
        ]
        other = [
            lambda: f"({self._filter(sources)} OR {self._filter(sources)})",
            lambda: f"NOT ({self._filter(sources, pinning_share=1)})",
            lambda: f"{column} {self._pick(('<', '<>', '>='))} {self._integer()}",
            lambda: f"{column} = ALL (CAST({self._bind([])} AS int[]))",
            lambda: f"abs({column} - 1) = {self._integer()}",
            lambda: f"{column} = ANY (ARRAY[{self._integer()}, {self._column(sources)}])",
            lambda: f"{column} IS NULL",
            lambda: f"CAST({x}.s AS varchar(1)) = 'x'",
            lambda: f"{x}.s = {self._text()} COLLATE folded",
        ]
        if source.is_table:
            pinning += [
                lambda: f"{x}.v IN ({self._text()}, {self._text()})",
                lambda: f"{x}.u = CAST({self._bind(UUID(int=self._number()))} AS uuid)",
            ]
            other += [
                lambda: f"{x}.folded = 'x'",
                lambda: f"{x}.c = CAST({self._bind(self._pick(_TEXTS))} AS bpchar)",
                lambda: f"{x}.n = {self._integer()}",
            ]
        return self._deal(pinning if self._chance(pinning_share) else other)()

    def _link(self, left, right):
        if self._chance(0.1):
            return f"{self._pick(left).alias}.s = {self._pick(right).alias}.s"
        return f"{self._column(left)} = {self._column(right)}"

    def _source(self, depth, visible):
        alias = self._alias()
        if depth and self._chance(0.6):
            lateral = visible if self._chance(0.4) else []
            query = self._select(depth - 1, lateral)
            return f"{'LATERAL ' * bool(lateral)}({query}) {alias} {_NAMES}", _Source(alias)
        if self._chance(0.15):
            return f"{self._pick(_VIEWS)} {alias}", _Source(alias)
        return f"{'ONLY ' * self._chance(0.05)}{self._pick(_READ)} {alias}", _Source(alias, is_table=True)

    def _from(self, depth, outer):
        sql, source = self._source(depth, outer)
        sources = [source]
        for _ in range(self._pick((0, 0, 1, 1, 2)) if not outer else self._pick((0, 0, 1))):
            kind = self._pick(("INNER", "LEFT", "LEFT", "RIGHT", "FULL", "CROSS"))
            right_sql, right = self._source(depth, [] if kind in ("RIGHT", "FULL") else sources)
            added = [right]
            if self._chance(0.15):
                inner_sql, inner = self._source(0, [])
                inner_kind = self._pick(("INNER", "LEFT"))
                right_sql = f"({right_sql} {inner_kind} JOIN {inner_sql} ON {self._link([right], [inner])})"
                added.append(inner)
            sql += f" {kind} JOIN {right_sql}"
            if kind != "CROSS":
                sql += f" ON {self._link(sources, added)}"
                sql += f" AND {self._filter(sources + added)}" if self._chance(0.5) else ""
            sources += added
        return sql, sources

    def _where(self, depth, sources, outer):
        terms = [self._filter(sources) for _ in range(self._pick((0, 1, 1, 1, 2) if depth else (0, 0, 1, 1)))]
        if outer:
            terms.append(self._link(outer, sources) if self._chance(0.8) else self._filter(outer))
        if depth and self._chance(0.25):
            inner = f"({self._select(depth - 1, sources)}) {self._alias()} {_NAMES}"
            test = self._pick(("EXISTS", "NOT EXISTS", "{} IN", "{} NOT IN", "{} > ALL"))
            terms.append(f"{test.format(self._column(sources))} (SELECT a FROM {inner})")
        return f"WHERE {' AND '.join(terms)}" if terms else ""

    def _call(self, number):
        return self._pick((f"rate({number})", f"fee({number})", f"(## {number})", "by_default()"))

    def _extra(self, sources):
        """An integer that is computed from other tables."""
        if self._chance(0.4):
            return self._call(f"CAST({self._column(sources)} AS int)")
        alias = self._alias()
        link = self._link(sources, [_Source(alias)])
        return f"(SELECT count(*) FROM {self._pick(_READ)} {alias} WHERE {link})"

    def _select(self, depth, outer):
        """A query with three integer columns and one of text."""
        shape = self._pick(
            ("plain", "plain", "plain", "group", "using", "set", "with", "recursive", *_SHAPES)
        )
        if shape == "set":
            operator = self._pick(("UNION", "UNION ALL", "INTERSECT", "EXCEPT", "EXCEPT ALL"))
            first, second = (self._select(max(depth - 1, 0), outer) for _ in range(2))
            return f"({first}) {operator} ({second})"
        if shape in ("with", "recursive", "using"):
            return self._special(shape, depth)

        tables, sources = self._from(depth, outer)
        return self._shaped(shape, f"FROM {tables} {self._where(depth, sources, outer)}", sources, outer)

    def _shaped(self, shape, rest, sources, outer):
        x = self._pick(sources).alias
        i, a, s = self._column(sources), f"{x}.a", f"{x}.s"
        b = self._extra(sources) if self._chance(0.2) else self._column(sources)
        if shape == "group":
            total = self._pick(("count(*)", f"total_rate(CAST({i} AS int))"))
            return f"SELECT min({i}), {a}, {total} + 0 * max({b}), {s} {rest} GROUP BY {a}, {s}"
        if shape == "rollup":
            return f"SELECT count(*), {a}, max({b}), {s} {rest} GROUP BY ROLLUP ({a}, {s})"
        if shape == "total":
            beside = self._extra(outer) if outer else "0"
            return f"SELECT count(*), max({b}), {beside}, min({s}) {rest}"
        if shape == "window":
            window = self._pick((f"rank() OVER (ORDER BY {b})", f"count(*) OVER (PARTITION BY {b})"))
            return f"SELECT {i}, {a}, {window}, {s} {rest}"
        start, end = {
            "plain": ("", ""),
            "distinct": ("DISTINCT", ""),
            "limit": ("", "ORDER BY 1, 2, 3, 4 LIMIT 2"),
            "offset": ("", "ORDER BY 1, 2, 3, 4 OFFSET 2"),
            "first": ("DISTINCT ON (4)", "ORDER BY 4, 1, 2, 3"),
        }[shape]
        return f"SELECT {start} {i}, {a}, {b}, {s} {rest} {end}"

    def _special(self, shape, depth):
        x, y, table = self._alias(), self._alias(), self._pick(_READ)
        first, second = _Source(x), _Source(y)
        if shape == "using":
            kind = self._pick(("INNER", "LEFT", "RIGHT", "FULL"))
            return (
                f"SELECT {x}.id, {y}.id, k, {y}.s FROM {table} {x} (id, k) {kind} JOIN "
                f"{self._pick(_READ)} {y} (id, a, k) USING (k) WHERE k = {self._integer()}"
            )
        if shape == "with":
            return (
                f"WITH {x} {_NAMES} AS {self._pick(('', 'MATERIALIZED'))} "
                f"({self._select(max(depth - 1, 0), [])}) SELECT {x}.id, {y}.a, {y}.b, {x}.s FROM {x} "
                f"JOIN {x} {y} ON {self._link([first], [second])} WHERE {self._filter([first])}"
            )
        return (
            f"WITH RECURSIVE {x} AS (SELECT id, a, b, s FROM {table} {y} WHERE {self._filter([second])} "
            f"UNION SELECT {y}.id, {y}.a, {y}.b, {y}.s FROM {table} {y} JOIN {x} ON {y}.a = {x}.id) "
            f"SELECT * FROM {x} WHERE {self._filter([first])}"
        )
