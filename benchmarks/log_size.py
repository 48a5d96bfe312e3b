"""The change log's live rows through a million writes, with nothing to prune it but the writers."""

import argparse
from contextlib import ExitStack

import psycopg

from benchmarks.common import Report, create_database, execute
from pgfresh import Listener, Watch, cached
from retrieval.apps.local_postgres import throwaway_server

WRITES, SAMPLES, ROWS = 1_000_000, 20, 1000
# Marks are made by chance, so the count wanders about its mean.
TARGET = 30_000
BATCH = f"""
    DO $$ BEGIN FOR n IN 1..{WRITES // SAMPLES} LOOP
        UPDATE products SET price = price + 1 WHERE id = mod(n, {ROWS}); COMMIT;
    END LOOP; END $$
"""
SIZE = "SELECT count(*), pg_total_relation_size('pgfresh_log.changes') FROM pgfresh_log.changes"


def measure(report: Report, url: str, listeners: int) -> None:
    execute(
        url,
        "CREATE TABLE products (id integer PRIMARY KEY, price integer) WITH (fillfactor = 50)",
        f"INSERT INTO products SELECT generate_series(0, {ROWS - 1}), 0",
        watches=[Watch("products", via="log", scope="id")],
    )
    with ExitStack() as stack, psycopg.connect(url, autocommit=True) as connection:
        functions = [
            cached(stack.enter_context(Listener(url)), "products")(lambda: None) for _ in range(listeners)
        ]
        samples = []
        for _ in range(SAMPLES):
            connection.execute(BATCH.encode())
            samples.append(connection.execute(SIZE).fetchone())
            for function in functions:
                function()
    rows, sizes = zip(*samples, strict=True)
    report.section(f"{listeners} listeners")
    report.figure(f"live rows after each {WRITES // SAMPLES:,}", " ".join(f"{count:,}" for count in rows))
    report.figure("on disk, with dead rows, at most", f"{max(sizes) / 1e6:.0f} MB")
    report.target("live rows, at most", f"{max(rows):,}", f"<= {TARGET:,}", met=max(rows) <= TARGET)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--listeners", type=int, nargs="+", default=[0, 2])
    counts = parser.parse_args().listeners
    with throwaway_server(tcp=True) as server:
        report = Report(f"The log through {WRITES:,} single-row commits", server.url)
        for count in counts:
            measure(report, create_database(server.url, f"shop_{count}"), count)
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
