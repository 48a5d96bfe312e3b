"""A Wagtail site with a menu, under two gunicorn workers: with no cache, with two others and with pgfresh."""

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
from benchmarks.wagtail_site import chart
from benchmarks.wagtail_site.servers import Site, Worker
from retrieval.apps.local_postgres import throwaway_server
from tests.support.urls import with_parts
from tests.support.waiting import wait_until

PLAIN, CACHALOT, THEIRS = "no cache", "django-cachalot", "wagtail-cache"
QUERIES, OURS = "pgfresh, queries only", "pgfresh"
CACHES = {PLAIN: "", CACHALOT: "cachalot", THEIRS: "wagtailcache", QUERIES: "queries", OURS: "pages"}
HOT_PAGES = 10
WRITE_SHARE = 0.05

Servers = dict[str, list[Worker]]
_titles = (f"Title-{number}-" for number in itertools.count())


class Bench:
    def __init__(self, folder: Path, server_url: str) -> None:
        self.report = Report("A Wagtail site with a menu", server_url)
        self.site = Site(folder)
        plain = create_database(server_url, "plain")
        self.pages = self.site.fill(plain)
        execute(plain, "VACUUM ANALYZE")
        # Each has its own copy, and only pgfresh's have triggers.
        self.urls = {name: with_parts(plain, dbname=cache or "plain") for name, cache in CACHES.items()}
        for name, cache in list(CACHES.items())[1:]:
            execute(server_url, f"CREATE DATABASE {cache} TEMPLATE plain")
            self.site.python("manage.py", "migrate", DATABASE_URL=self.urls[name], CACHE=cache)

    @contextmanager
    def contenders(self, **variables: str) -> Iterator[Servers]:
        with ExitStack() as stack:
            yield {
                name: stack.enter_context(self.site.served(CACHE=CACHES[name], DATABASE_URL=url, **variables))
                for name, url in self.urls.items()
            }

    def warm(self, name: str, worker: Worker, path: str) -> None:
        wait_until(lambda: worker.ask(path).is_hit or name not in (THEIRS, OURS), 60)

    def warm_pages(self, servers: Servers, rounds: int) -> dict[str, float]:
        """Returns the milliseconds of each."""

        def visit(name: str) -> float:
            worker = servers[name][0]
            return statistics.median(worker.ask(path).seconds for _, path in self.pages[:HOT_PAGES])

        for name, (_, path) in itertools.product(servers, self.pages[:HOT_PAGES]):
            self.warm(name, servers[name][0], path)
        samples = interleave({name: partial(visit, name) for name in servers}, rounds)
        times = {name: statistics.median(seconds) * 1e3 for name, seconds in samples.items()}
        for name, milliseconds in times.items():
            self.report.figure(f"a warm page, {name}", f"{milliseconds:.2f} ms")
        for name, most in ((PLAIN, 0.07), (THEIRS, 2)):
            ratio = median_ratio(samples[OURS], samples[name])
            self.report.target(
                f"pgfresh beside {name}", f"{ratio:.3f}×", f"at most {most}×", met=ratio <= most
            )
        return times

    def never_hitting(self, servers: Servers) -> None:
        def visit(name: str) -> float:
            return servers[name][0].ask(f"{self.pages[0][1]}?{next(_titles)}").seconds

        samples = interleave({name: partial(visit, name) for name in (PLAIN, OURS)}, 150)
        ratio = median_ratio(samples[OURS], samples[PLAIN])
        self.report.target("a URL that never recurs", f"{ratio:.2f}×", "at most 1.1×", met=ratio <= 1.1)

    def after_a_draft(self, worker: Worker) -> None:
        for _, path in self.pages:
            self.warm(OURS, worker, path)
        worker.ask(f"/{self.pages[0][0]}/{next(_titles)}", "POST")
        others = self.pages[1:]  # its own row has changed, so it is rendered again
        hits = sum(worker.ask(path).is_hit for _, path in others)
        value = f"{hits} of {len(others)}"
        self.report.target("other pages that outlive a draft", value, "all", met=hits == len(others))

    def with_writes(self, servers: Servers, requests: int) -> dict[str, float]:
        """Returns the requests a second of each. The writes' own time counts."""
        chooser, seconds, hits = random.Random(0), dict.fromkeys(servers, 0.0), dict.fromkeys(servers, 0)
        for name, (_, path) in itertools.product(servers, self.pages):
            self.warm(name, servers[name][0], path)
        popularity = [1 / rank for rank in range(1, len(self.pages) + 1)]
        for _ in range(requests):
            if chooser.random() < WRITE_SHARE:
                request = f"/{chooser.choice(self.pages)[0]}/{next(_titles)}", "PATCH"
            else:
                request = chooser.choices(self.pages, popularity)[0][1], "GET"
            for name in chooser.sample(list(servers), len(servers)):
                reply = servers[name][0].ask(*request)
                seconds[name] += reply.seconds
                hits[name] += reply.is_hit
        rates = {name: requests / seconds[name] for name in servers}
        for name, rate in rates.items():
            value = f"{rate:.0f} a second, {hits[name] / requests:.0%} hits"
            self.report.figure(f"{WRITE_SHARE:.0%} writes, {name}", value)
        ratio = rates[OURS] / rates[PLAIN]
        self.report.target("pgfresh beside no cache", f"{ratio:.1f}×", "at least 5×", met=ratio >= 5)
        return rates

    def writes(self, servers: Servers) -> None:
        def write(name: str, method: str) -> float:
            return json.loads(servers[name][0].ask(f"/{self.pages[-1][0]}/{next(_titles)}", method).text)

        for title, method, rounds in (("updating a row", "PATCH", 100), ("publishing a page", "PUT", 15)):
            samples = interleave({name: partial(write, name, method) for name in (PLAIN, OURS)}, rounds)
            before, after = (statistics.median(samples[name]) * 1e3 for name in (PLAIN, OURS))
            self.report.figure(f"{title}, with triggers", f"{after:.2f} ms against {before:.2f}")

    def stale_pages(self, name: str, workers: list[Worker], rounds: int) -> float:
        """Writes in SQL under a cached page, and asks for it at once. Returns the stale share."""
        stale = 0
        with psycopg.connect(self.urls[name], autocommit=True) as connection:
            for turn in range(rounds):
                (number, path), title = self.pages[turn % HOT_PAGES], next(_titles)
                worker = workers[turn // HOT_PAGES % 2]
                self.warm(name, worker, path)
                connection.execute("UPDATE wagtailcore_page SET title = %s WHERE id = %s", [title, number])
                stale += title not in worker.ask(path).text
        if name == OURS:
            self.report.target(f"stale after SQL, {name}", f"{stale} of {rounds}", "0", met=not stale)
        else:
            self.report.figure(f"stale after SQL, {name}", f"{stale} of {rounds}")
        return stale / rounds

    def compare(self, chart_path: Path | None) -> None:
        self.report.section("With persistent connections")
        with self.contenders() as servers:
            times = self.warm_pages(servers, 15)
            self.never_hitting(servers)
            self.after_a_draft(servers[OURS][0])
            rates = self.with_writes(servers, 800)
            self.writes(servers)
            stale = {
                name: 100 * self.stale_pages(name, each, 200 if name == OURS else 20)
                for name, each in servers.items()
            }
        if chart_path:
            titles = "A warm page, ms", "Requests a second, 5% writes", "Stale just after SQL, %"
            chart.draw(chart_path, dict(zip(titles, (times, rates, stale), strict=True)), OURS)

    def compare_reconnecting(self) -> None:
        self.report.section("With Django's default, CONN_MAX_AGE = 0")
        with self.contenders(CONN_MAX_AGE="0") as servers:
            self.warm_pages(servers, 8)
            self.never_hitting(servers)
            self.with_writes(servers, 400)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.wagtail_site", description=__doc__)
    parser.add_argument("--only", choices=["persistent", "reconnecting"], help="run one part")
    parser.add_argument("--chart", type=Path, help="where to draw the chart, as SVG")
    arguments = parser.parse_args()
    with throwaway_server(tcp=True) as server, tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), server.url)
        parts = {
            "persistent": partial(bench.compare, arguments.chart),
            "reconnecting": bench.compare_reconnecting,
        }
        for name, part in parts.items():
            if arguments.only in (None, name):
                part()
    return bench.report.status


if __name__ == "__main__":
    raise SystemExit(main())
