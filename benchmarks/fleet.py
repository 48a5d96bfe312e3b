"""What many listening processes cost the database, in connections and in their backends' CPU. Linux only."""

import multiprocessing
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psycopg

from benchmarks.common import Report, create_database, execute
from db_triggers.watches.watch import Via
from pgfresh import Listener, Watch, cached
from retrieval.apps.local_postgres import throwaway_server
from tests.support.pgbouncer import pgbouncer
from tests.support.waiting import wait_until

PROCESSES, TABLES, POOL = 64, [f"t{n}" for n in range(20)], 4
SECONDS, WRITES_PER_SECOND = 3, 20
PATIENCE = 60
IDLE_TARGET = 0.01
BACKENDS = """
    SELECT pid FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
"""
_processes = multiprocessing.get_context("fork")  # this process has no threads, and 64 imports are slow


def listen(url: str, ready: Any, rest: Any) -> None:
    listener = Listener(url)
    function = cached(listener, *TABLES)(lambda: None)
    listener.start(timeout=PATIENCE)
    while not function.stats()["hits"]:
        function()
    ready.release()
    while not rest.wait(1):
        function()
    wait_until(lambda: listener.status().idle, timeout=PATIENCE)
    ready.release()
    time.sleep(3600)


def cores(connection: psycopg.Connection[Any], *, writing: bool) -> float:
    """The share of one core that the listeners' backends take."""
    files = [Path(f"/proc/{pid}/schedstat") for (pid,) in connection.execute(BACKENDS)]

    def used() -> float:
        return sum(int(file.read_text().split()[0]) for file in files) / 1e9

    before, began = used(), time.monotonic()
    for beat in range(SECONDS * WRITES_PER_SECOND):
        if writing:
            connection.execute("UPDATE t0 SET price = price + 1")
        time.sleep(max(0, began + (beat + 1) / WRITES_PER_SECOND - time.monotonic()))
    return (used() - before) / (time.monotonic() - began)


def measure(report: Report, url: str, via: Via, *, pooled: bool) -> None:
    tables = (f"CREATE TABLE {table} AS SELECT 0 AS price" for table in TABLES)
    execute(url, *tables, watches=[Watch(table, via=via) for table in TABLES])
    ready, rest = _processes.Semaphore(0), _processes.Event()
    with ExitStack() as stack:
        route = stack.enter_context(pgbouncer(url, default_pool_size=POOL)) if pooled else url
        for _ in range(PROCESSES):
            process = _processes.Process(target=listen, args=(route, ready, rest))
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            if not ready.acquire(timeout=PATIENCE):
                raise RuntimeError("A listener did not start.")
        connection = stack.enter_context(psycopg.connect(url, autocommit=True))
        time.sleep(2)  # for each backend to have its plans
        report.section(f"{via}, {'through PgBouncer' if pooled else 'direct'}")
        report.figure("backends", str(len(connection.execute(BACKENDS).fetchall())))
        writes = f"{WRITES_PER_SECOND} writes a second"
        report.figure("in use", f"{cores(connection, writing=False):.1%} of a core")
        report.figure(f"in use, {writes}", f"{cores(connection, writing=True):.1%} of a core")
        rest.set()
        if not all(ready.acquire(timeout=PATIENCE) for _ in range(PROCESSES)):
            raise RuntimeError("A listener did not fall idle.")
        idle = cores(connection, writing=False)
        report.target("idle", f"{idle:.2%} of a core", f"< {IDLE_TARGET:.0%}", met=idle < IDLE_TARGET)
        report.figure(f"idle, {writes}", f"{cores(connection, writing=True):.2%} of a core")


def main() -> int:
    with throwaway_server(tcp=True, settings={"autovacuum": "off"}) as server:
        report = Report(f"{PROCESSES} processes that each follow {len(TABLES)} tables", server.url)
        for n, (via, pooled) in enumerate([("notify", False), ("log", False), ("log", True)]):
            measure(report, create_database(server.url, f"shop_{n}"), via, pooled=pooled)
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
