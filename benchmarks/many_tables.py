"""How long requests are held up while a listener with very many tables examines the catalog."""

import gc
import random
import statistics
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import psycopg

from benchmarks.common import Report, execute
from db_triggers.watches import installation
from pgfresh import Listener, Watch, cached, fresh
from retrieval.apps.local_postgres import throwaway_server
from tests.support.pgbouncer import pgbouncer

TABLES = [f"t{n}" for n in range(2000)]
REPEATS, READS, PAUSE = 3, 5, 0.005
SPARE = [f"spare{n}" for n in range(REPEATS)]
TARGET, PATIENCE = 0.05, 60
HANG_UP = """
    SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'pgfresh listener'
"""


class Site:
    """Has a cached function for each table."""

    def __init__(self, listener: Listener, connection: psycopg.Connection[Any]) -> None:
        self.listener = listener
        self._connection = connection
        self._random = random.Random(1)
        self._functions = [self._function(table) for table in TABLES]

    def _function(self, table: str) -> Any:
        @cached(self.listener, table, ttl=3600)
        def price() -> int:
            return self._connection.execute(f"SELECT price FROM {table}".encode()).fetchone()[0]

        return price

    def use(self, table: str) -> None:
        self._functions.append(self._function(table))

    def request(self) -> float:
        """Its seconds. It reads the newest table and a few others."""
        functions = [self._functions[-1], *self._random.sample(self._functions, READS - 1)]
        began = time.perf_counter()
        with fresh():
            for function in functions:
                function()
        seconds = time.perf_counter() - began
        time.sleep(PAUSE)
        return seconds

    def fill(self) -> None:
        for function in self._functions:
            function()

    def hit_ratio(self) -> float:
        before = sum(function.stats()["hits"] for function in self._functions)
        with fresh():
            self.fill()
        return (sum(function.stats()["hits"] for function in self._functions) - before) / len(self._functions)

    def through(self, event: Callable[[], object]) -> tuple[float, float]:
        """The slowest request, and the seconds from the event's end to the last table that was bypassed."""
        freshness, thread = self.listener.feed.freshness, threading.Thread(target=event)
        thread.start()
        slowest, ended = 0.0, time.perf_counter()
        while thread.is_alive():
            slowest, ended = max(slowest, self.request()), time.perf_counter()
        bypassed = ended
        while time.perf_counter() < min(bypassed + freshness.max_staleness, ended + PATIENCE):
            slowest = max(slowest, self.request())
            if freshness.doubted or not freshness.leased():
                bypassed = time.perf_counter()
        return slowest, bypassed - ended


def measure(report: Report, title: str, url: str, route: str) -> None:
    spare = iter(SPARE)
    with Listener(route) as listener, psycopg.connect(url, autocommit=True) as connection:
        report.section(title)
        began, site = time.perf_counter(), Site(listener, connection)
        listener.start(timeout=PATIENCE)
        report.figure("first check", f"{time.perf_counter() - began:.1f} s")
        site.through(lambda: None)
        events = {
            "nothing": lambda: None,
            "ANALYZE of one table": partial(execute, url, "ANALYZE t1000"),
            "ANALYZE of all": partial(execute, url, "ANALYZE"),
            "a new table": lambda: site.use(next(spare)),
            "a reconnect": partial(execute, url, HANG_UP),
        }
        site.fill()
        gc.freeze()  # or Python's own full collections would make the slowest requests
        usual = statistics.median(site.request() for _ in range(100))
        report.figure("usual request", f"{usual * 1e3:.1f} ms")
        for name, event in events.items():
            delays, bypasses, ratios = [], [], []
            for _ in range(REPEATS):
                if "ANALYZE" in name:  # it leaves the catalog alone unless the count of rows has changed
                    execute(url, ";".join(f"INSERT INTO {table} VALUES (0)" for table in TABLES))
                    listener.catch_up()
                    site.fill()
                slowest, bypassed = site.through(event)
                site.fill()
                delays.append(slowest - usual)
                bypasses.append(bypassed)
                ratios.append(site.hit_ratio())
            value = f"{max(delays) * 1e3:.0f} ms"
            report.target(f"{name}: worst delay", value, f"<= {TARGET * 1e3:g} ms", met=max(delays) <= TARGET)
            value = f"{min(ratios):.0%} after {max(bypasses):.1f} s"
            report.target(f"{name}: hits", value, "100%", met=min(ratios) == 1)


def main() -> int:
    with throwaway_server(tcp=True, settings={"autovacuum": "off"}) as server, ExitStack() as stack:
        url = server.url
        with psycopg.connect(url, autocommit=True) as connection:
            for table in TABLES + SPARE:
                connection.execute(f"CREATE TABLE {table} AS SELECT 0 AS price".encode())
                installation.install(connection, Watch(table, via="log"))
        execute(url, "VACUUM ANALYZE")
        report = Report(f"Requests of {READS} cached reads, with {len(TABLES):,} tables in use", url)
        measure(report, "Direct", url, url)
        measure(report, "Through PgBouncer", url, stack.enter_context(pgbouncer(url)))
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
