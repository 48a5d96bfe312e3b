"""A stock Wagtail site under two gunicorn workers: with no cache, with django-cachalot and with pgfresh."""

import argparse
import itertools
import json
import random
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import psycopg

from benchmarks.common import Report, create_database, execute, interleave, median_ratio
from benchmarks.distance import relay
from benchmarks.wagtail_site import chart
from benchmarks.wagtail_site.servers import Site, Worker, redis_server
from retrieval.apps.local_postgres import throwaway_server
from tests.support.urls import with_parts

PLAIN, MEMORY, REDIS, OURS = "no cache", "cachalot, in memory", "cachalot, on Redis", "pgfresh"
APPS = {PLAIN: "", MEMORY: "cachalot", REDIS: "cachalot", OURS: "pgfresh.django"}
HOT_PAGES = 10
WRITE_SHARE = 0.05
TIME_MIGRATE = """
import time, django
from django.core.management import call_command
django.setup()
for _ in range(3):
    began = time.perf_counter()
    call_command("migrate", verbosity=0)
    print(time.perf_counter() - began)
"""

Servers = dict[str, list[Worker]]
_titles = (f"Title-{number}-" for number in itertools.count())


class Bench:
    def __init__(self, folder: Path, server_url: str) -> None:
        self.report = Report("A stock Wagtail site", server_url)
        self.site = Site(folder)
        plain = create_database(server_url, "plain")
        self.pages = self.site.fill(plain)
        execute(plain, "VACUUM ANALYZE")
        # Only pgfresh's copy has triggers.
        execute(server_url, "CREATE DATABASE watched TEMPLATE plain")
        self.urls = dict.fromkeys(APPS, plain) | {OURS: with_parts(plain, dbname="watched")}

    def migrate(self) -> None:
        self.report.section("manage.py migrate, with no migration to apply")
        for name in (PLAIN, OURS):
            shown = self.site.python("-c", TIME_MIGRATE, DATABASE_URL=self.urls[name], CACHE_APP=APPS[name])
            first, *later = map(float, shown.split())
            self.report.figure(name, f"first {first:.2f} s, later {min(later):.2f} s")
        with psycopg.connect(self.urls[OURS]) as connection:
            [(count,)] = connection.execute("SELECT count(*) FROM pg_trigger WHERE tgname = 'pgfresh_insert'")
        self.report.figure("watches that the first installed", str(count))

    @contextmanager
    def contenders(self, latency: float, **variables: str) -> Iterator[Servers]:
        """The database and Redis are equally far away."""
        with ExitStack() as stack:
            servers = {}
            for name, url in self.urls.items():
                own = {"DATABASE_URL": stack.enter_context(relay(url, latency)).url if latency else url}
                if name == REDIS:
                    own["REDIS_URL"] = stack.enter_context(redis_server(latency))
                servers[name] = stack.enter_context(
                    self.site.served(CACHE_APP=APPS[name], **own, **variables)
                )
            yield servers

    def visit(self, worker: Worker) -> float:
        return statistics.median(worker.ask(path).seconds for _, path in self.pages[:HOT_PAGES])

    def warm_pages(self, servers: Servers, rounds: int, targets: dict[str, float]) -> dict[str, float]:
        """Returns the milliseconds of each. A target is the most that pgfresh may take, beside another."""
        visits = {name: partial(self.visit, workers[0]) for name, workers in servers.items()}
        interleave(visits, 1)
        samples = interleave(visits, rounds)
        times = {name: statistics.median(seconds) * 1e3 for name, seconds in samples.items()}
        for name, milliseconds in times.items():
            sent = servers[name][0].ask(self.pages[0][1]).sent
            self.report.figure(name, f"{milliseconds:.1f} ms a warm page, {sent} queries sent")
        for name in (PLAIN, MEMORY, REDIS):
            ratio, title = median_ratio(samples[OURS], samples[name]), f"pgfresh beside {name}"
            if name in targets:
                self.report.target(
                    title, f"{ratio:.2f}×", f"under {targets[name]}×", met=ratio < targets[name]
                )
            else:
                self.report.figure(title, f"{ratio:.2f}×")
        return times

    def with_writes(self, servers: Servers, requests: int) -> None:
        """One worker takes the writes too, so that cachalot in memory gains nothing by being stale."""
        chooser, sent, seconds = random.Random(0), dict.fromkeys(servers, 0), dict.fromkeys(servers, 0.0)
        for workers, (_, path) in itertools.product(servers.values(), self.pages):
            workers[0].ask(path)
        popularity, gets = [1 / rank for rank in range(1, len(self.pages) + 1)], 0
        for _ in range(requests):
            if chooser.random() < WRITE_SHARE:
                number, title = chooser.choice(self.pages)[0], next(_titles)
                for workers in servers.values():
                    workers[0].ask(f"/{number}/{title}", "PATCH")
                continue
            [(_, path)], gets = chooser.choices(self.pages, popularity), gets + 1
            for name in chooser.sample(list(servers), len(servers)):
                reply = servers[name][0].ask(path)
                sent[name] += reply.sent
                seconds[name] += reply.seconds
        for name in servers:
            title = f"{WRITE_SHARE:.0%} writes, {name}"
            value = f"{1 - sent[name] / sent[PLAIN]:.1%} hits, {seconds[name] / gets * 1e3:.1f} ms"
            if name == OURS:
                self.report.target(
                    title, value, "above cachalot", met=sent[OURS] < min(sent[MEMORY], sent[REDIS])
                )
            else:
                self.report.figure(title, value)

    def writes(self, servers: Servers) -> None:
        def write(worker: Worker, method: str) -> float:
            return json.loads(worker.ask(f"/{self.pages[-1][0]}/{next(_titles)}", method).text)

        for title, method, rounds in (("updating a row", "PATCH", 100), ("publishing a page", "PUT", 15)):
            samples = interleave(
                {n: partial(write, workers[0], method) for n, workers in servers.items()}, rounds
            )
            for name, seconds in samples.items():
                ratio = median_ratio(seconds, samples[PLAIN])
                self.report.figure(
                    f"{title}, {name}", f"{statistics.median(seconds) * 1e3:.2f} ms, {ratio:.2f}×"
                )

    def stale_pages(self, name: str, workers: list[Worker], rounds: int) -> float:
        """Writes in SQL or through the other worker, in turn, and asks at once. Returns the stale share."""
        stale, warm = [0, 0], 0
        with psycopg.connect(self.urls[name], autocommit=True) as connection:
            for turn in range(rounds):
                (number, path), title = self.pages[turn // 10 % HOT_PAGES], next(_titles)
                reader, writer = workers if turn // 10 % 2 else workers[::-1]
                # Only a page that is wholly in the cache can show anything.
                warm += name != PLAIN and any(reader.ask(path).sent == 0 for _ in range(4))
                if turn % 2:
                    writer.ask(f"/{number}/{title}", "PATCH")
                else:
                    connection.execute(
                        "UPDATE wagtailcore_page SET title = %s WHERE id = %s", [title, number]
                    )
                stale[turn % 2] += title not in reader.ask(path).text
        value = (
            f"{stale[0]} after SQL, {stale[1]} after the other worker, of {rounds:,}; {warm:,} were cached"
        )
        if name == OURS:
            self.report.target(f"stale, {name}", value, "0", met=not any(stale) and warm > 0.9 * rounds)
        else:
            self.report.figure(f"stale, {name}", value)
        return sum(stale) / rounds

    def compare(self, chart_path: Path | None) -> None:
        self.report.section("On loopback")
        with self.contenders(0) as servers:
            near = self.warm_pages(servers, 15, {MEMORY: 1.1})
            self.with_writes(servers, 400)
            self.writes(servers)
            stale = {name: 100 * self.stale_pages(name, workers, 40) for name, workers in servers.items()}
        self.report.section("With 1 ms of added latency")
        with self.contenders(0.001) as servers:
            far = self.warm_pages(servers, 8, {REDIS: 1})
        if chart_path:
            titles = "A page on loopback, ms", "With 1 ms of latency, ms", "Stale just after a write, %"
            chart.draw(chart_path, dict(zip(titles, (near, far, stale), strict=True)), OURS)

    def compare_reconnecting(self) -> None:
        for title, latency in (("on loopback", 0), ("with 1 ms of added latency", 0.001)):
            self.report.section(f"CONN_MAX_AGE = 0, {title}")
            with self.contenders(latency, CONN_MAX_AGE="0") as servers:
                self.warm_pages(servers, 6, {})
                if not latency:
                    self.with_writes(servers, 200)

    def freshness(self, atomic: bool) -> None:
        """The count of round trips includes both workers' heartbeats."""
        self.report.section(f"ATOMIC_REQUESTS = {atomic}")
        variables = {"CACHE_APP": APPS[OURS], "ATOMIC_REQUESTS": "on" * atomic, "NEVER_REST": "on"}
        with (
            relay(self.urls[OURS], 0) as counted,
            self.site.served(DATABASE_URL=counted.url, **variables) as workers,
        ):
            for worker in workers * 3:
                self.visit(worker)
            before = counted.round_trips
            for worker in workers * 10:
                self.visit(worker)
            each = (counted.round_trips - before) / (len(workers) * 10 * HOT_PAGES)
            self.report.target("round trips of a warm page", f"{each:.2f}", "at most 1.5", met=each <= 1.5)
            self.stale_pages(OURS, workers, 1000)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.wagtail_site", description=__doc__)
    parser.add_argument("--only", choices=["speed", "reconnecting", "freshness"], help="run one part")
    parser.add_argument("--chart", type=Path, help="where to draw the chart, as SVG")
    arguments = parser.parse_args()
    with throwaway_server(tcp=True) as server, tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), server.url)
        bench.migrate()
        parts = {
            "speed": partial(bench.compare, arguments.chart),
            "reconnecting": bench.compare_reconnecting,
            "freshness": lambda: [bench.freshness(atomic) for atomic in (False, True)],
        }
        for name, part in parts.items():
            if arguments.only in (None, name):
                part()
    return bench.report.status


if __name__ == "__main__":
    raise SystemExit(main())
