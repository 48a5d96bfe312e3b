"""Breaks everything around a fleet of caches, then checks every read against the history of commits."""

import argparse
import random
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import get_args

from benchmarks import chaos_queries
from benchmarks.chaos_cluster import Cluster
from benchmarks.chaos_faults import FAULTS, WATCHES, Stage, Worker
from benchmarks.chaos_history import (
    TABLES,
    Findings,
    Kind,
    Log,
    Route,
    check,
    count_reads,
    count_wakings,
    read_events,
)
from benchmarks.chaos_worker import IDLE_SECONDS, KEYS, Cache, Orders, nap_file
from benchmarks.common import Report, execute
from retrieval.apps.local_postgres import LocalServer, throwaway_server

Fault = Callable[[Stage], None]


def run(
    server: LocalServer,
    *,
    processes: int,
    reads: int,
    faults: int,
    bound: float,
    seed: int,
    cache: Cache,
    release: Path | None = None,
    among: Sequence[Fault] = FAULTS,
    routes: Sequence[Route] = tuple(Route),
) -> tuple[Findings, Counter[str]]:
    """Gives what the check found, and how often each fault struck."""
    for first, table in enumerate(TABLES):
        execute(
            server.url,
            f"CREATE TABLE {table} (key integer PRIMARY KEY, version bigint NOT NULL DEFAULT 0)",
            f"INSERT INTO {table} SELECT generate_series({first}, {KEYS - 1}, {len(TABLES)})",
        )
    execute(server.url, watches=WATCHES)
    if transparent := cache.startswith("queries"):
        execute(server.url, *chaos_queries.SCHEMA, watches=chaos_queries.WATCHES)
    struck: Counter[str] = Counter()
    with tempfile.TemporaryDirectory(prefix="pgfresh-chaos-") as name:
        folder, chance = Path(name), random.Random(seed)
        orders = partial(Orders, folder=name, bound=bound, cache=cache)
        with ExitStack() as stack:
            cluster, readers = Cluster(server, folder, stack), []
            for n in range(processes):
                route = routes[n % len(routes)]
                # A strict read catches up for its whole process, which would hide faults from plain reads.
                manner = {"route": route, "is_async": n % 2 == 1 and not transparent, "strict": n % 4 >= 2}
                link = cluster.link(pooled=route == Route.POOLER)
                readers.append(
                    Worker(
                        orders(listener_url=link, seed=seed + n, in_groups=n % 6 < 3, **manner),
                        release if n >= processes / 2 else None,
                    )
                )
            workers = [*readers, Worker(orders(listener_url=None, seed=seed - 1))]
            for worker in workers:
                worker.start()
                stack.callback(worker.kill)
            for worker in workers:
                worker.wait_until_ready()
            stage = Stage(cluster, readers, stack.enter_context(closing(Log(folder))), chance, bound)

            def recover() -> None:
                time.sleep(bound * chance.uniform(0.5, 1.5))
                for worker in workers:
                    worker.require_alive()

            for fault in islice(_shuffled_again_and_again(among, chance), faults):
                recover()
                with _napping(chance.sample(readers, len(readers) // 3), folder, chance, bound):
                    fault(stage)
                struck[fault.__name__] += 1
            recover()
            while count_reads(folder) < reads:
                recover()
        found = check(list(read_events(folder, "commits")), read_events(folder, "reads"), bound)
        found.wakings = count_wakings(folder)
        found.violations.update(chaos_queries.violations(folder))
        return found, struck


@contextmanager
def _napping(workers: list[Worker], folder: Path, chance: random.Random, bound: float) -> Iterator[None]:
    """These fall idle before the block. Some wake in the middle of it, and the others at its end."""
    alarms = []
    for worker in workers:
        (asked := nap_file(folder, worker.process.pid)).touch()
        wake = partial(asked.unlink, missing_ok=True)
        alarms.append((threading.Timer(bound * chance.uniform(0, 4), wake), wake))
    time.sleep(4 * IDLE_SECONDS if workers else 0)
    for alarm, _ in alarms:
        alarm.start()
    try:
        yield
    finally:
        for alarm, wake in alarms:
            alarm.cancel()
            wake()


def _shuffled_again_and_again(faults: Sequence[Fault], chance: random.Random) -> Iterator[Fault]:
    while True:
        yield from chance.sample(faults, len(faults))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=int, default=8)
    parser.add_argument("--reads", type=int, default=10_000_000, help="at least this many")
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--bound", type=float, default=0.5, help="max_staleness, in seconds")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--cache",
        choices=get_args(Cache),
        default="pgfresh",
        help="`queries` is an attached engine. The rest show that the check can fail.",
    )
    parser.add_argument("--release", type=Path, help="a checkout of release 0.2, for half of the processes")
    options = parser.parse_args()
    with throwaway_server(tcp=True) as server:
        report = Report(f"Chaos: {options.cache} in {options.processes} processes", server.url)
        found, struck = run(server, **vars(options))

    report.section(f"{struck.total()} faults, {found.commits:,} commits, {found.wakings:,} wakings")
    for fault, count in sorted(struck.items()):
        report.figure(fault.replace("_", " "), str(count))
    report.section(f"{sum(found.reads[kind] for kind in Kind):,} reads")
    groups = {kind.name.replace("_", " "): kind for kind in Kind}
    groups |= {f"{route.name}, {table}": (route, table) for route in Route for table in TABLES}
    for name, group in groups.items():
        if count := found.reads[group]:
            report.figure(name.lower(), f"{count:>10,}, {found.hits[group] / count:.1%} hits")
    report.section("The promise")
    worst = found.worst_staleness
    report.target("worst staleness", f"{worst:.3f} s", f"<= {options.bound:g} s", met=worst <= options.bound)
    for name, count in (
        ("reads staler than the bound", found.past_the_bound),
        ("stale strict reads", found.stale_strict),
        ("reads of uncommitted data", found.uncommitted_served),
        ("reads that missed their own write", found.own_writes_missed),
        ("violations within a unit of work", found.violations.total()),
        *found.violations.items(),
    ):
        report.target(name, f"{count:,}", "0", met=count == 0)
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
