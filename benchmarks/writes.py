"""What a watch costs writers: pgbench's single-row UPDATEs, against the same table without triggers."""

import re
import statistics
import subprocess
from functools import partial
from pathlib import Path

from benchmarks.common import Report, create_database, execute, interleave, median_ratio
from db_triggers import Listener, Watch
from retrieval.apps.local_postgres import LocalServer, throwaway_server
from retrieval.cache import cached

ROWS = 10_000
ROUNDS = 25
ROUND_SECONDS = 0.12
BASELINE, HEARD = "no watch", "watched, with a listener"
WATCHES = {
    BASELINE: [],
    "filtered out by --where": [Watch("products", where={"status": "published"})],
    "watched": [Watch("products")],
    HEARD: [Watch("products")],
    "watched with --scope": [Watch("products", scope="shop_id")],
}
TARGETS = {"watched": 0.85, "filtered out by --where": 0.95}  # for one writer
TABLE = (
    "CREATE TABLE products (id integer PRIMARY KEY, shop_id integer, status text, price integer) "
    "WITH (fillfactor = 70)",
    f"INSERT INTO products SELECT n, n % 100, 'draft', 0 FROM generate_series(1, {ROWS}) AS n",
    "VACUUM ANALYZE products",
)
SCRIPT = f"\\set id random(1, {ROWS})\nUPDATE products SET price = price + 1 WHERE id = :id;\n"


def throughput(pgbench: Path, url: str, writers: int, transactions: int) -> float:
    options = ["--no-vacuum", "--protocol=prepared", "--file=-", f"--client={writers}"]
    command = [pgbench, *options, f"--transactions={max(1, transactions // writers)}", url]
    output = subprocess.run(command, input=SCRIPT, capture_output=True, text=True, check=True).stdout
    return float(re.findall(r"tps = ([\d.]+)", output)[0])


def measure(report: Report, server: LocalServer, durability: str) -> None:
    # A database each, so that the one listener is woken by its own contender alone.
    urls = {name: create_database(server.url, f"shop_{n}") for n, name in enumerate(WATCHES)}
    for name, url in urls.items():
        execute(url, *TABLE, watches=WATCHES[name])
    with Listener(urls[HEARD]) as listener:
        cached(listener, "products")(lambda: None)()
        for writers in (1, 16):
            bench = partial(throughput, server.bin / "pgbench", writers=writers)
            # Each new connection pays once to compile its plans, so it needs enough work to hide that.
            count = max(writers * 150, round(bench(urls[BASELINE], transactions=800) * ROUND_SECONDS))
            contenders = {name: partial(bench, url, transactions=count) for name, url in urls.items()}
            samples = interleave(contenders, ROUNDS if writers == 1 else ROUNDS // 5)
            report.section(f"{writers} writer{'s' * (writers > 1)}, {durability}")
            for name, rates in samples.items():
                ratio = median_ratio(rates, samples[BASELINE])
                value = f"{statistics.median(rates):>7,.0f} a second {ratio:>6.2f}x"
                if writers == 1 and name in TARGETS:
                    report.target(name, value, f">= {TARGETS[name]}x", met=ratio >= TARGETS[name])
                else:
                    report.figure(name, value)


def main() -> int:
    with throwaway_server(tcp=True, settings={"fsync": "on"}) as server:
        report = Report("Write throughput: medians, and ratios within each round", server.url)
        measure(report, server, "durable commits")
    with throwaway_server(tcp=True) as server:
        measure(report, server, "fsync off")
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
