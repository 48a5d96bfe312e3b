"""Whether a process stays the same size through 250,000 distinct keys, and as many scope values."""

import gc
import os
import subprocess
import sys
from collections.abc import Callable

import psycopg

from benchmarks.common import Report, execute
from pgfresh import Listener, Watch, cached
from retrieval.apps.local_postgres import throwaway_server

TOTAL = 250_000
STEP = 25_000
BATCH = 200  # scopes in a transaction: few enough for the trigger to name each one
TARGET_MB = 1.0  # a leak of one pointer a key would come to 1.8 MB


def resident_mb() -> float:
    gc.collect()
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])) / 1024


def measure(report: Report, title: str, work: Callable[[range], None]) -> None:
    report.section(title)
    sizes = []
    for done in range(STEP, TOTAL + 1, STEP):
        work(range(done - STEP, done))
        sizes.append(resident_mb())
        if done in (STEP, TOTAL):
            report.figure(f"after {done:,}", f"{sizes[-1]:.1f} MB, {sys.getallocatedblocks():,} allocations")
    growth = max(sizes) - sizes[0]
    report.target("growth between them", f"{growth:.1f} MB", f"<= {TARGET_MB:g} MB", met=growth <= TARGET_MB)


def main() -> int:
    with (
        throwaway_server() as server,
        psycopg.connect(server.url, autocommit=True) as connection,
        Listener(server.url) as listener,
    ):
        watch = Watch("orders", scope="shop_id")
        execute(server.url, "CREATE UNLOGGED TABLE orders (shop_id integer)", watches=[watch])
        report = Report("Resident memory", server.url)

        @cached(listener, "orders", scope="shop_id")
        def summary(shop_id: int) -> str:
            return f"The orders of shop {shop_id}"

        def read(shops: range) -> None:
            for shop in shops:
                summary(shop)

        def write(shops: range) -> None:
            for first in shops[::BATCH]:
                last = first + BATCH - 1
                connection.execute("INSERT INTO orders SELECT generate_series(%s::int, %s)", [first, last])
                summary(last)
            listener.catch_up()

        measure(report, "Distinct keys, each loaded and stored", read)
        stored, generation = summary.stats()["evictions"], listener.status().generation
        measure(report, "Distinct scope values, each written and heard", write)
        heard = listener.status().generation - generation
        if min(stored, heard) < TOTAL * 0.99:
            raise RuntimeError(f"Only {stored:,} keys were stored and {heard:,} scope values heard.")
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
