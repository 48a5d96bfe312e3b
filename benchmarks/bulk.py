"""What a log watch with three scopes costs a statement that writes a million rows."""

import argparse
import statistics
from collections import defaultdict
from itertools import product
from pathlib import Path

import psycopg

from benchmarks.common import Report, execute, median_ratio
from pgfresh import Watch
from retrieval.apps.local_postgres import throwaway_server

TARGETS = {"COPY": 2, "UPDATE": 2, "DELETE": 4}
CHANGES = {"UPDATE": "UPDATE {} SET price = 1", "DELETE": "DELETE FROM {}"}
SCOPES = ["id", "shop_id", "code"]
TABLES = "plain", "floor", "watched"
# The least that a row trigger in PL/pgSQL can cost.
FLOOR = """
    CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
    CREATE TRIGGER nothing AFTER INSERT OR UPDATE OR DELETE ON floor FOR EACH ROW EXECUTE FUNCTION nothing()
"""


def processor_seconds(connection: psycopg.Connection) -> float:
    """Of the connection's backend, since the wall clock would mostly time the disk. It needs Linux."""
    return int(Path(f"/proc/{connection.info.backend_pid}/schedstat").read_text().split()[0]) / 1e9


def write(connection: psycopg.Connection, kind: str, table: str, data: str) -> float:
    began = processor_seconds(connection)
    if kind == "COPY":
        with connection.cursor().copy(f"COPY {table} FROM STDIN".encode()) as copy:
            copy.write(data)
    else:
        connection.execute(CHANGES[kind].format(table).encode())
    return processor_seconds(connection) - began


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--unindexed", action="store_true", help="index the primary key, and no other scope")
    options = parser.parse_args()
    data = "".join(f"{n}\t{n % 1000}\tcode-{n}\t0\n" for n in range(options.rows))
    seconds = defaultdict(list)
    with throwaway_server(settings={"autovacuum": "off"}) as server:
        report = Report(f"{options.rows:,} rows in one statement: the server's processor time", server.url)
        execute(
            server.url,
            *(f"CREATE TABLE {t} (id bigint PRIMARY KEY, shop_id int, code text, price int)" for t in TABLES),
            *(f"CREATE INDEX ON {t} ({c})" for t in TABLES for c in SCOPES[1:] if not options.unindexed),
            FLOOR,
            watches=[Watch("watched", via="log", scope=SCOPES)],
        )
        with psycopg.connect(server.url, autocommit=True) as connection:
            for _, table in product(range(options.rounds), TABLES):
                for kind in TARGETS:
                    seconds[kind, table].append(write(connection, kind, table, data))
                connection.execute(f"TRUNCATE {table}".encode())
    for kind, target in TARGETS.items():
        plain = seconds[kind, "plain"]
        floor, ratio = (median_ratio(seconds[kind, table], plain) for table in TABLES[1:])
        report.section(f"{kind}, {statistics.median(plain):.1f} s with no trigger")
        report.figure("a row trigger that does nothing", f"{floor:.2f}x")
        report.target("the watch", f"{ratio:.2f}x", f"<= {target}x", met=ratio <= target)
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
