"""A warm request beside a transaction that has stayed open through a million commits."""

import argparse
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack

import psycopg

from benchmarks.catch_up import timed
from benchmarks.common import Report, execute, interleave, median_ratio
from pgfresh import Listener, Watch, cached
from retrieval.apps.local_postgres import throwaway_server

ROUNDS, TARGET = 30, 2
# Enough for the log to be full.
USUAL_COMMITS = 30_000
WRITE = "INSERT INTO orders DEFAULT VALUES"


def prepare(stack: ExitStack, commits: int, *, forgotten: bool) -> tuple[Callable[[], float], ...]:
    """On a server of its own, as an open transaction shows in every database. Times a request, and writes."""
    url = stack.enter_context(throwaway_server(tcp=True)).url
    tables = "orders", "products"
    execute(
        url,
        *(f"CREATE TABLE {table} (id serial)" for table in tables),
        watches=[Watch(table, via="log", scope="id") for table in tables],
    )
    if forgotten:
        stack.enter_context(psycopg.connect(url)).execute(WRITE)
    writer = stack.enter_context(psycopg.connect(url, autocommit=True))

    def write(count: int) -> float:
        began = time.perf_counter()
        writer.execute(f"DO $$ BEGIN FOR n IN 1..{count} LOOP {WRITE}; COMMIT; END LOOP; END $$".encode())
        return (time.perf_counter() - began) / count

    write(commits)
    listener = stack.enter_context(Listener(url, max_staleness=4))
    request = cached(listener, "products", strict=True)(lambda: None)

    def requests() -> float:
        request()
        hits = request.stats()["hits"]
        seconds = timed(request, before=lambda: writer.execute(WRITE))
        if request.stats()["hits"] == hits:
            raise RuntimeError("No request was a hit.")
        return seconds

    return requests, lambda: write(2000)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=int, default=1_000_000)
    commits = parser.parse_args().commits
    with ExitStack() as stack:
        report = Report(f"With a transaction open through {commits:,} commits, against none")
        beside, usual = (
            prepare(stack, commits, forgotten=True),
            prepare(stack, USUAL_COMMITS, forgotten=False),
        )
        for n, name in enumerate(["a strict hit after a commit", "a write, with its share of pruning"]):
            samples = interleave({"beside": beside[n], "usual": usual[n]}, ROUNDS)
            ratio = median_ratio(samples["beside"], samples["usual"])
            value = f"{statistics.median(samples['beside']) * 1e6:.0f} µs, {ratio:.2f}x"
            report.target(name, value, f"<= {TARGET}x", met=ratio <= TARGET)
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
