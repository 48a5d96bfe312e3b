"""`pgfresh serve` under wrk: how fast it is, and what it answers while things break around it."""

import argparse
import http.client
import json
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import count, islice
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import psycopg
from fastapi import FastAPI, Response

from benchmarks import corpus
from benchmarks.chaos_history import Event, Kind, check
from benchmarks.common import ROOT, Report, interleave, median_ratio
from retrieval.apps.http import server
from retrieval.apps.local_postgres import LocalServer, throwaway_server
from tests.integration.conftest import Cli
from tests.integration.serving.service import LAYER, Service, serving
from tests.support.knowledge import add
from tests.support.waiting import wait_until

WORKERS = 4
CONNECTIONS = 32
CANARY = "The canary's version number is"
REWRITE = """
    UPDATE kb_chunk SET content = %(text)s || ' ' || split_part(content, ' ', -1)::int + 1
    WHERE entity_id = %(id)s RETURNING content
"""
FLIP = """
    UPDATE kb_entity SET status = CASE status WHEN 'draft' THEN 'published' ELSE 'draft' END
    WHERE id = (SELECT id FROM kb_entity WHERE id <> %(id)s ORDER BY random() LIMIT 1)
"""
# The cube makes a few queries popular, and leaves a tail that does not fit in the cache.
MIX = """
paths = {%s}
function request() return wrk.format("GET", paths[1 + math.floor(#paths * math.random() ^ 3)]) end
"""
TALLY = """
function done(s)
  local e = s.errors
  print(string.format("[%d, %d, %d, %d]", s.requests, s.duration, e.status, e.read + e.write + e.timeout))
end
"""


def path_of(query: str, **more: object) -> str:
    return "/search?" + urlencode({"q": query, **more})


def connect(url: str) -> closing[http.client.HTTPConnection]:
    return closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=30))


def get(connection: http.client.HTTPConnection, path: str) -> tuple[int, str | None, bytes]:
    connection.request("GET", path)
    response = connection.getresponse()
    return response.status, response.getheader(LAYER), response.read()


def wrk(url: str, seconds: int, script: str = "") -> tuple[int, float, int, int]:
    """Responses, seconds, responses that were errors, and requests that got none."""
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as file:
        print(script, TALLY, file=file, flush=True)
        options = ["-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "--timeout", "30s", "-s", file.name]
        output = subprocess.check_output(["wrk", *options, url], text=True)
    responses, microseconds, errors, lost = json.loads(output.splitlines()[-1])
    return responses, microseconds / 1e6, errors, lost


def constant_app() -> FastAPI:
    app, body = FastAPI(), Path(os.environ["CONSTANT_BODY"]).read_bytes()

    @app.get("/search")
    async def constant() -> Response:
        return Response(body, media_type="application/json")

    print("ready", flush=True)
    return app


@contextmanager
def constant_server(body: Path) -> Iterator[str]:
    """The same supervisor, options and number of workers, around a route that does nothing."""
    with server.bind("127.0.0.1", 0) as listening:
        script = (
            "import socket; from retrieval.apps.http.server import supervise; "
            "from benchmarks.service import constant_app; "
            f"listening = socket.socket(fileno={listening.fileno()}); "
            f"supervise(constant_app, listening, {WORKERS})"
        )
        with subprocess.Popen(
            [sys.executable, "-c", script],
            cwd=ROOT,
            env=os.environ | {"CONSTANT_BODY": str(body)},
            pass_fds=[listening.fileno()],
            stdout=subprocess.PIPE,
        ) as process:
            try:
                for _ in range(WORKERS):
                    process.stdout.readline()
                yield f"http://127.0.0.1:{listening.getsockname()[1]}"
            finally:
                process.terminate()


def latency(report: Report, service: Service, queries: list[str]) -> str:
    """Returns a query whose response is of the median size."""
    times, sizes = {"database": [], "cache": []}, {}
    with connect(service.url) as connection:  # one connection stays with one worker
        for query in queries:
            for _ in range(2):
                began = time.perf_counter()
                _, layer, body = get(connection, path_of(query))
                elapsed = time.perf_counter() - began
                if json.loads(body)["found"]:
                    times[layer].append(elapsed)
                    sizes[query] = len(body)
    cold, warm = (statistics.median(each) * 1e3 for each in times.values())
    report.section(f"{len(sizes)} queries, each asked twice on one connection")
    report.figure("median, cold and warm", f"{cold:.2f} ms and {warm:.2f} ms")
    report.target("warm is faster by", f"{cold / warm:.1f}x", ">= 10x", met=cold / warm >= 10)
    return sorted(sizes, key=sizes.get)[len(sizes) // 2]


def throughput(report: Report, service: Service, query: str, folder: Path, rounds: int) -> None:
    def rate(url: str) -> float:
        responses, seconds, errors, lost = wrk(url + path_of(query), 1)
        if errors or lost:
            raise SystemExit(f"{errors + lost} requests to {url} failed.")
        return responses / seconds

    size = (folder / "body").write_bytes(service.search(query).content)
    with constant_server(folder / "body") as url:
        rates = interleave({"search": partial(rate, service.url), "constant": partial(rate, url)}, rounds)
    report.section(f"A warm search of {size:,} bytes, over {CONNECTIONS} connections, {rounds} rounds")
    for name, samples in rates.items():
        spread = f"{min(samples):,.0f} to {max(samples):,.0f}"
        report.figure(f"{name}, requests a second", f"{statistics.median(samples):,.0f} ({spread})")
    ratio = median_ratio(rates["search"], rates["constant"])
    report.target("search against constant", f"{ratio:.2f}x", ">= 0.7x", met=ratio >= 0.7)


class Witnesses:
    """A writer that publishes and numbers its commits, and readers that note which number they are given."""

    def __init__(self, service: Service, url: str) -> None:
        self.service, self.url = service, url
        self.events: list[Event] = []
        self.statuses: Counter[int] = Counter()
        self.stop = threading.Event()
        with psycopg.connect(url) as connection:
            self.canary = {"id": add(connection, "canary", f"{CANARY} 0"), "text": CANARY}

    def write(self) -> None:
        while not self.stop.wait(0.1):
            with suppress(psycopg.OperationalError), psycopg.connect(self.url, autocommit=True) as connection:
                for turn in count():
                    if turn % 2:
                        [content] = connection.execute(REWRITE, self.canary).fetchone()
                        self.events.append(Event(Kind.COMMIT, 0, int(content.split()[-1]), time.monotonic()))
                    else:
                        connection.execute(FLIP, self.canary)
                    if self.stop.wait(0.25):
                        return

    def read(self, kind: Kind) -> None:
        path = path_of(CANARY, top_k=1, strict=kind == Kind.STRICT)
        while not self.stop.wait(random.uniform(0, 0.02)):
            # A new connection each time, to meet every worker. The one that is killed drops some.
            with (
                suppress(ConnectionError, http.client.IncompleteRead),
                connect(self.service.url) as connection,
            ):
                began = time.monotonic()
                status, layer, body = get(connection, path)
                self.statuses[status] += 1
                if status == 200:
                    version = int(json.loads(body)["evidence"][0]["content"].split()[-1])
                    self.events.append(Event(kind, 0, version, began, layer == "cache"))


def megabytes(pid: int) -> float:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) / 1024


def time_to_recover(service: Service, fault: Callable[[], object]) -> float:
    """Seconds from the end of the fault until every worker is serving hits."""

    def whole() -> bool:
        time.sleep(0.1)
        metrics = service.metrics()
        caching = [value for key, value in metrics.items() if key[0] == "pgfresh_caching"]
        return metrics["pgfresh_workers",] == WORKERS and all(caching)

    fault()
    began = time.monotonic()
    wait_until(whole, 120)
    return time.monotonic() - began


def endure(
    report: Report, service: Service, postgres: LocalServer, queries: list[str], seconds: int, bound: float
) -> None:
    witnesses, (victim, *survivors) = Witnesses(service, postgres.url), service.workers(WORKERS)
    mix = MIX % ", ".join(json.dumps(path_of(query)) for query in queries)
    load = partial(wrk, service.url, seconds, mix)
    faults = {
        "Postgres restarts": postgres.restart,
        "a worker is killed": partial(os.kill, victim, signal.SIGKILL),
    }
    report.section(f"{len(queries)} queries and a writer, in phases of {seconds} s")
    with ThreadPoolExecutor(5) as pool:
        jobs = [pool.submit(witnesses.read, kind) for kind in (Kind.PLAIN, Kind.PLAIN, Kind.STRICT)]
        jobs.append(pool.submit(witnesses.write))
        try:
            memory = []
            for phase in ("filling the caches", "calm", *faults, "calm again"):
                running, recovery = pool.submit(load), ""
                if phase in faults:
                    time.sleep(1)
                    recovery = f"; whole again in {time_to_recover(service, faults[phase]):.1f} s"
                responses, _, errors, lost = running.result()
                memory.append(statistics.mean(map(megabytes, survivors)))
                counts = f"{responses:,} responses, {errors:,} errors, {lost} lost"
                report.figure(phase, f"{counts}; {memory[-1]:.1f} MB a worker{recovery}")
        finally:
            witnesses.stop.set()
        for job in jobs:
            job.result()

    commits = [event for event in witnesses.events if event.kind == Kind.COMMIT]
    answers = [event for event in witnesses.events if event.kind != Kind.COMMIT]
    found, growth = check(commits, answers, bound), memory[-1] / memory[1] - 1
    reads, worst = len(answers), found.worst_staleness
    versions = len({event.version for event in answers})
    report.section(f"{reads:,} answers checked against {found.commits} commits")
    report.figure("hits, and versions seen", f"{sum(event.hit for event in answers):,} and {versions}")
    report.target("worst staleness", f"{worst:.3f} s", f"<= {bound:g} s", met=reads > 0 and worst <= bound)
    for name, number in (
        ("stale strict answers", found.stale_strict),
        (
            "statuses other than 200 and 503",
            sum(n for s, n in witnesses.statuses.items() if s not in (200, 503)),
        ),
        ("failures once it is calm again", errors + lost),
    ):
        report.target(name, f"{number:,}", "0", met=number == 0)
    report.target("memory, from calm to calm", f"{growth:+.1%}", "<= +5%", met=growth <= 0.05)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds corpus.jsonl and queries.jsonl")
    parser.add_argument("--documents", type=int, default=300, help="how many of the corpus to ingest")
    parser.add_argument("--rounds", type=int, default=12, help="of a second each, for throughput")
    parser.add_argument("--seconds", type=int, default=15, help="of each phase under faults")
    options = parser.parse_args()
    if not shutil.which("wrk"):
        parser.error("this needs wrk, the load generator")
    queries = list(dict.fromkeys(corpus.queries(options.folder).values()))

    with throwaway_server() as postgres, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with (options.folder / "corpus.jsonl").open("rb") as lines:
            (folder / "corpus.jsonl").write_bytes(b"".join(islice(lines, options.documents)))
        with (
            corpus.ingested(argparse.Namespace(folder=folder, database_url=postgres.url)) as settings,
            serving(
                Cli(folder, postgres.url),
                workers=WORKERS,
                RETRIEVAL_EMBEDDING_MODEL=settings.retrieval_embedding_model,
            ) as service,
        ):
            title = f"{WORKERS} workers, {options.documents} documents, {settings.retrieval_embedding_model}"
            report = Report(f"The HTTP service: {title}", postgres.url)
            throughput(report, service, latency(report, service, queries[:150]), folder, options.rounds)
            endure(
                report, service, postgres, queries, options.seconds, settings.retrieval_max_staleness_seconds
            )
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
