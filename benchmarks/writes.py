"""What a watch costs writers: pgbench's single-row UPDATEs, against the same table without triggers."""

import argparse
import statistics
import subprocess
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from benchmarks.common import Report, create_database, execute, interleave, median_ratio
from db_triggers.watches.models import MAX_SCOPES
from pgfresh import Listener, Watch, cached
from retrieval.apps.local_postgres import throwaway_server
from tests.support.urls import with_parts


class Contender(NamedTuple):
    watch: Watch | None
    listeners: int = 0
    targets: Mapping[int, float] = MappingProxyType({})
    """For each number of writers."""


ROWS = 10_000
LOG, TWO_SCOPES = Watch("products", via="log"), Watch("products", via="log", scope=["id", "shop_id"])
BASELINE = "no watch"
CONTENDERS = {
    BASELINE: Contender(None),
    "filtered out by --where": Contender(Watch("products", where={"status": "published"})),
    "NOTIFY": Contender(Watch("products")),
    "NOTIFY, 4 listeners": Contender(Watch("products"), 4),
    "NOTIFY, one scope": Contender(Watch("products", scope="shop_id")),
    "log": Contender(LOG, targets={1: 0.8, 16: 0.75}),
    "log, 4 listeners": Contender(LOG, 4),
    "log, two scopes": Contender(TWO_SCOPES, targets={1: 0.8, 16: 0.7}),
    "log, two scopes, 4 listeners": Contender(TWO_SCOPES, 4),
}
# With --scopes, the table has more keys. Every fourth is text, which the trigger has to hash.
KEYS = {
    f"key_{n}": "text DEFAULT md5(random()::text)" if n % 4 == 0 else "bigint DEFAULT random() * 1000"
    for n in range(3, MAX_SCOPES + 1)
}
WIDEN = "ALTER TABLE products " + ", ".join(f"ADD {name} {kind}" for name, kind in KEYS.items())
BY_SCOPES = {BASELINE: Contender(None)} | {
    f"log, {count} scopes": Contender(Watch("products", via="log", scope=["id", "shop_id", *KEYS][:count]))
    for count in (2, 6, 12, 20, MAX_SCOPES)
}
DURABLE = "durable commits"
DISKS = {
    DURABLE: "-csynchronous_commit=on",
    # The backend that flushes for all sleeps first, with the WAL locked, just as on a slow disk.
    "2 ms more for each flush": "-ccommit_delay=2000 -ccommit_siblings=0",
    "no flush": "-csynchronous_commit=off",
}
# For each number of writers, the rounds and their length in seconds.
PLAN = {1: (12, 0.08), 16: (7, 0.3)}
TABLE = (
    "CREATE TABLE products (id integer PRIMARY KEY, shop_id integer, status text, price integer) "
    "WITH (fillfactor = 70)",
    f"INSERT INTO products SELECT n, n % 100, 'draft', 0 FROM generate_series(1, {ROWS}) AS n",
    "VACUUM ANALYZE products",
)
SCRIPT = f"\\set id random(1, {ROWS})\nUPDATE products SET price = price + 1 WHERE id = :id;\n"
# Enough commits for the log to be full, so that writers prune as much as they add.
FILL = f"""
    DO $$ BEGIN FOR n IN 1..20000 LOOP
        UPDATE products SET price = price + 1 WHERE id = 1 + mod(n, {ROWS}); COMMIT;
    END LOOP; END $$
"""
# A round is short, but stands for a lasting load, under which the bell has used up its first burst.
SPEND_THE_BURST = """
    SELECT setval(to_regclass('pgfresh_log.bell_v2'), (extract(epoch FROM now()) * 1000)::bigint)
"""
# A new connection compiles its plans in its first transactions, which a pool pays for once.
WARM_UP = 7


def throughput(pgbench: Path, url: str, writers: int, transactions: float, *, bursts: bool) -> float:
    if not bursts:
        execute(url, SPEND_THE_BURST)
    each = 2 * WARM_UP + round(transactions / writers)
    options = ["--no-vacuum", "--protocol=prepared", "--file=-", "--log", f"--client={writers}"]
    ends = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        command = [pgbench, *options, f"--transactions={each}", url]
        subprocess.run(command, input=SCRIPT, capture_output=True, text=True, check=True, cwd=folder)
        for line in next(Path(folder).iterdir()).read_text().splitlines():
            client, *_, seconds, microseconds = line.split()
            ends[client].append(int(seconds) + int(microseconds) / 1e6)
    warm = max(times[WARM_UP] for times in ends.values())
    counted = [end for times in ends.values() for end in times if end > warm]
    return len(counted) / (max(counted) - warm)


def measure(
    report: Report, rate: Callable[..., float], urls: dict[str, str], disk: str, writers: int
) -> None:
    rounds, seconds = PLAN[writers]
    contenders = {}
    for name, url in urls.items():
        bench = partial(rate, with_parts(url, options=DISKS[disk]), writers)
        contenders[name] = partial(bench, bench(0) * seconds)
    samples = interleave(contenders, rounds)
    report.section(f"{writers} writer{'s' * (writers > 1)}, {disk}")
    for name, rates in samples.items():
        ratio = median_ratio(rates, samples[BASELINE])
        target = (CONTENDERS | BY_SCOPES)[name].targets.get(writers)
        value = f"{statistics.median(rates):>7,.0f} a second {ratio:>6.2f}x"
        if target and disk == DURABLE:
            report.target(name, value, f">= {target}x", met=ratio >= target)
        else:
            report.figure(name, value)


@contextmanager
def calling(functions: Sequence[Callable[[], None]]) -> Iterator[None]:
    """Calls each once a second, since the listener of a process that makes no calls falls idle."""
    done = threading.Event()

    def call() -> None:
        while not done.wait(1):
            for function in functions:
                function()

    with ThreadPoolExecutor(1) as pool:
        calls = pool.submit(call)
        try:
            yield
        finally:
            done.set()
        calls.result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--disk", choices=DISKS, action="append", help="by default, each in turn")
    parser.add_argument("--bursts", action="store_true", help="let the bell recover between rounds")
    parser.add_argument("--scopes", action="store_true", help="compare numbers of scopes, on a wider table")
    options = parser.parse_args()
    contenders, table = (BY_SCOPES, (TABLE[0], WIDEN, *TABLE[1:])) if options.scopes else (CONTENDERS, TABLE)
    with throwaway_server(tcp=True, settings={"fsync": "on"}) as server, ExitStack() as stack:
        report = Report("Write throughput: medians, and ratios within each round", server.url)
        # A database each, so that listeners are woken by their own contender alone.
        urls = {name: create_database(server.url, f"shop_{n}") for n, name in enumerate(contenders)}
        functions = []
        for name, (watch, listeners, _) in contenders.items():
            execute(urls[name], *table, watches=[watch] if watch else [])
            if watch and watch.via == "log":
                execute(urls[name], "SET synchronous_commit = off", FILL, "VACUUM")
            for _ in range(listeners):
                functions.append(cached(stack.enter_context(Listener(urls[name])), "products")(lambda: None))
        stack.enter_context(calling(functions))
        execute(server.url, "CHECKPOINT")
        rate = partial(throughput, server.bin / "pgbench", bursts=options.bursts)
        for disk in options.disk or DISKS:
            for writers in PLAN:
                measure(report, rate, urls, disk, writers)
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
