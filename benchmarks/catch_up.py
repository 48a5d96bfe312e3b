"""What a catch-up and a heartbeat cost, against a bare round trip, with one table and with very many."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial

import psycopg

from benchmarks.common import Report, create_database, execute, interleave, median_ratio
from db_triggers.watches.watch import Via
from pgfresh import Listener, Watch, cached, install_sql
from retrieval.apps.local_postgres import throwaway_server
from tests.support.pgbouncer import pgbouncer

ROUNDS, CALLS = 30, 30
TABLES, PARTITIONS = 500, 1000
TARGET = 2.0
BARE = "SELECT 1"


def create(url: str, tables: int, partitions: int, via: Via) -> tuple[list[str], float]:
    """Gives the tables' names, and how long their watches took to install."""
    names = [f"t{n}" for n in range(tables)]
    execute(
        url,
        "CREATE TABLE unwatched (id int)",
        "CREATE TABLE t0 (id int, price int) PARTITION BY LIST (id)",
        "CREATE TABLE rest PARTITION OF t0 DEFAULT",
        *(f"CREATE TABLE {name} (id int, price int)" for name in names[1:]),
        *(f"CREATE TABLE p{n} PARTITION OF t0 FOR VALUES IN ({n})" for n in range(partitions)),
    )
    began = time.perf_counter()
    with psycopg.connect(url) as connection:
        for name in names:
            for statement in install_sql(Watch(name, scope="id", via=via)):
                connection.execute(statement.encode())
    return names, time.perf_counter() - began


def timed(call: Callable[[], object], before: Callable[[], object] = lambda: None) -> float:
    seconds = []
    for _ in range(CALLS):
        before()
        began = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


async def timed_async(call: Callable[[], Awaitable[object]]) -> float:
    began = time.perf_counter()
    for _ in range(CALLS):
        await call()
    return (time.perf_counter() - began) / CALLS


def compare(report: Report, title: str, contenders: dict[str, Callable[[], float]], *targets: str) -> None:
    """A contender is held against the first, or one with many tables against the one before it."""
    samples = interleave(contenders, ROUNDS)
    names = list(samples)
    report.section(title)
    for previous, name in zip([names[0], *names], names, strict=False):
        baseline = previous if "many" in name else names[0]
        ratio = median_ratio(samples[name], samples[baseline])
        value = f"{statistics.median(samples[name]) * 1e6:>5.0f} µs {ratio:>5.2f}x {baseline}"
        if name in targets:
            report.target(name, value, f"<= {TARGET:g}x", met=ratio <= TARGET)
        else:
            report.figure(name, value)


def main() -> int:
    with throwaway_server(tcp=True) as server, ExitStack() as stack, asyncio.Runner() as loop:
        report = Report(f"Catch-ups. Many is {TABLES} tables and {PARTITIONS:,} partitions.", server.url)
        listeners, functions = {}, []

        def follow(name: str, url: str, tables: list[str]) -> None:
            listeners[name] = stack.enter_context(Listener(url, max_staleness=4))
            functions.append(cached(listeners[name], *tables)(lambda: None))
            began = time.perf_counter()
            while not all(table.serving for table in listeners[name].status().tables.values()):
                listeners[name].catch_up()
            report.figure(f"{name}: first check", f"{time.perf_counter() - began:.2f} s")

        for via in ("log", "notify"):
            for size, counts in (("one", (1, 0)), ("many", (TABLES, PARTITIONS))):
                url = create_database(server.url, f"{via}_{size}")
                tables, seconds = create(url, *counts, via)
                report.figure(f"{via}, {size}: installing", f"{seconds:.2f} s")
                execute(url, "VACUUM ANALYZE")
                follow(f"{via}, {size}", url, tables)
                if via == "log":
                    pooler = stack.enter_context(pgbouncer(url))
                    follow(f"pooled, {size}", pooler, tables)

        direct, pooled, writer = (
            stack.enter_context(psycopg.connect(each, autocommit=True)) for each in (url, pooler, url)
        )
        select = partial(direct.execute, BARE)
        calls = {BARE: select} | {n: each.catch_up for n, each in listeners.items() if "pooled" not in n}
        compare(report, "Idle", {n: partial(timed, c) for n, c in calls.items()}, "log, one", "log, many")
        write = partial(writer.execute, "INSERT INTO unwatched VALUES (1)")
        busy = {name: partial(timed, call, write) for name, call in calls.items()}
        compare(report, "With a commit before each call", busy, "log, one", "log, many")

        connection = loop.run(psycopg.AsyncConnection.connect(url, autocommit=True))
        waits = {BARE: partial(connection.execute, BARE)}
        waits |= {name: listeners[name].acatch_up for name in ("log, one", "notify, one")}
        contenders = {name: lambda wait=wait: loop.run(timed_async(wait)) for name, wait in waits.items()}
        compare(report, "On asyncio", contenders, "log, one")
        loop.run(connection.close())

        calls = {BARE: partial(pooled.execute, BARE, prepare=False)}
        calls |= {name: each.catch_up for name, each in listeners.items() if "pooled" in name}
        compare(report, "Through PgBouncer", {name: partial(timed, call) for name, call in calls.items()})

        def beat(listener: Listener) -> None:
            listener.feed.request_round().result()

        sorted_listeners = sorted(listeners.items(), key=lambda each: each[0].partition(",")[0])
        beats = {BARE: select} | {name: partial(beat, each) for name, each in sorted_listeners}
        compare(report, "A heartbeat", {name: partial(timed, call, write) for name, call in beats.items()})
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
