"""Run generated queries through an attached engine and a plain one, between generated writes."""

from collections import Counter
from typing import NamedTuple

from sqlalchemy import text

import pgfresh
from pgfresh import Watch, install_sql
from tests.support.query_generator import Generator
from tests.support.query_schema import SCHEMA, TABLES, TENANT

# With columns of the types whose equal values are spelt in several ways, which must never pin a query.
SCOPES = ("id", "a", "b", "s", "v", "u", "c", "n", "folded")


class Difference(NamedTuple):
    sql: str
    parameters: dict
    after: str


def prepare(db, generator):
    db.execute(";".join(SCHEMA))
    for table in (*TABLES, "old_notes"):
        for statement in install_sql(Watch(table, via="log", scope=SCOPES)):
            db.execute(statement)
    for row in generator.rows():
        db.execute(*row.named)
    db.execute("ANALYZE " + ", ".join(TABLES))


def differences(db, attached, plain, seed, *, queries, writes):
    """Writes go through `db`, so only the database can tell the cache of them."""
    generator = Generator(seed)
    prepare(db, generator)
    asked = [generator.query() if n % 3 == 0 else generator.small_query() for n in range(queries)]
    seeking = Generator(seed)
    asked += [seeking.membership_query() for _ in range(queries // 6)]
    with attached.connect() as ours, plain.connect() as theirs:
        for step in range(writes):
            if step % 10 == 0:
                change = f"SET {TENANT} = '{'xX'[step // 10 % 2]}'"
                for connection in (ours, theirs):
                    connection.execute(text("SET jit = off"))
                    connection.execute(text(change))
                    connection.commit()
            else:
                change, values = generator.write().named
                db.execute(change, values)
            with pgfresh.fresh():
                results = [_rows(ours, query) for query in asked]
            for query, result in zip(asked, results, strict=True):
                if result != _rows(theirs, query):
                    yield Difference(*query, change)
            ours.rollback()
            theirs.rollback()


def _rows(connection, query):
    return Counter(map(tuple, connection.execute(text(query.sql), query.parameters)))
