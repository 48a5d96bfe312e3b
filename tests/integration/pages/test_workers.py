"""The differential test of `page_site` on real gunicorn and uvicorn workers, under the chaos run's faults."""

import json
import random
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from benchmarks.chaos_cluster import Cluster
from benchmarks.chaos_faults import FAULTS, WATCHES, Stage, stop_worker
from benchmarks.chaos_history import TABLES
from benchmarks.chaos_worker import KEYS
from benchmarks.common import execute
from tests.support.remote import environment
from tests.support.visitors import Tour, Visitor, ask
from tests.support.waiting import wait_until

SITE = Path(__file__).parents[2] / "support" / "page_site"
GUNICORN = "gunicorn --log-level critical --bind fd://{} serving:wsgi"
SERVERS = [
    GUNICORN,
    f"{GUNICORN} --worker-class gevent",
    "uvicorn --log-level critical --lifespan off --fd {} serving:asgi",
]
# The page that shows what the faults write.
VERSIONS = " UNION ALL ".join(f"SELECT key, version FROM {table}" for table in TABLES) + " ORDER BY 1"


class Worker:
    """A server with one worker, whose socket outlives it."""

    def __init__(self, command, stack, **variables):
        self._port = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._port.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._command = [sys.executable, "-m", *command.format(self._port.fileno()).split()]
        self._variables = environment(DJANGO_SETTINGS_MODULE="settings", **variables)
        url = f"http://127.0.0.1:{self._port.getsockname()[1]}"
        self.client = stack.enter_context(httpx.Client(base_url=url, timeout=60, trust_env=False))
        self.start()
        stack.callback(self.kill)

    def start(self):
        descriptors = [self._port.fileno()]
        self.process = subprocess.Popen(self._command, cwd=SITE, env=self._variables, pass_fds=descriptors)

    def kill(self):
        with self.process:
            self.process.terminate()


@dataclass
class Visiting(Stage):
    """Where the chaos run would wait, or note a commit, this compares pages."""

    tours: list = ()
    is_stopped: bool = False

    def compare(self, tour):
        tour.compare("versions", Visitor())

    def committed(self, _versions):
        for tour in self.tours:
            wait_until(lambda tour=tour: is_up(tour))
            self.compare(tour)

    def linger(self):
        until = time.monotonic() + self.bound * self.random.uniform(0.5, 1.5)
        while time.monotonic() < until:
            self.committed([]) if not self.is_stopped else time.sleep(self.bound / 5)


def is_up(tour):
    """A fault may have cut the worker's own connection, or the client's. This is answered by no cache."""
    with suppress(httpx.TransportError):
        return ask(tour.client, "plain", is_cached=False).status_code == 200


def test_no_fault_makes_a_response_differ(own_server, tmp_path):
    for first, table in enumerate(TABLES):
        execute(
            own_server.url,
            f"CREATE TABLE {table} (key integer PRIMARY KEY, version bigint NOT NULL DEFAULT 0)",
            f"INSERT INTO {table} SELECT generate_series({first}, {KEYS - 1}, {len(TABLES)})",
        )
    execute(own_server.url, watches=WATCHES)
    variables = environment(DJANGO_SETTINGS_MODULE="settings", DATABASE_URL=own_server.url)
    site = json.loads(subprocess.check_output([sys.executable, "fill.py"], cwd=SITE, env=variables))
    with ExitStack() as stack:
        cluster, chance = Cluster(own_server, tmp_path, stack), random.Random(1)
        # The applications' own links follow a promotion, and no fault freezes them.
        urls = [cluster.link(pooled=False) for _ in SERVERS]
        cluster.links.clear()
        workers = [
            Worker(
                command,
                stack,
                DATABASE_URL=url,
                LISTENER_URL=cluster.link(pooled=command == GUNICORN),
                CONN_MAX_AGE="600" if command == GUNICORN else "0",
            )
            for command, url in zip(SERVERS, urls, strict=True)
        ]
        tours = [
            Tour(each.client, lambda sql: execute(cluster.url, sql), site, seed)
            for seed, each in enumerate(workers)
        ]
        stage = Visiting(cluster, workers, None, chance, 0.3, tours=tours)
        paths = chance.sample(site["cached"], len(site["cached"]))

        for fault in chance.sample(FAULTS, len(FAULTS)):
            for tour, command in zip(tours, SERVERS, strict=True):
                tour.facts["sql"] = VERSIONS
                wait_until(lambda tour=tour: is_up(tour) and tour.compare("versions", Visitor()), 60)
                # Django's async queries fail under gevent, with no cache too.
                path = next(each for each in paths if not ("gevent" in command and "async" in each))
                tour.round(path, 1)
                paths.append(paths.pop(paths.index(path)))
            stage.is_stopped = fault is stop_worker
            fault(stage)
            stage.committed([])
    assert all(tour.hits.total() > tour.hits["versions"] > len(FAULTS) for tour in tours)
