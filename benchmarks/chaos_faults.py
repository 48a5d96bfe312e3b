"""The processes of a chaos run, and the faults that it visits on them. Each fault ends with its repair."""

import dataclasses
import json
import random
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import psycopg

from benchmarks.chaos_history import Event, Kind, Log
from benchmarks.chaos_worker import KEYS, WRITE, Orders
from benchmarks.common import ROOT, execute
from db_triggers import Watch, install_sql
from retrieval.apps.local_postgres import LocalServer
from tests.support.proxy import Proxy

WATCH = Watch("counters", scope="key")
DISABLE = "ALTER TABLE counters DISABLE TRIGGER USER"


class Worker:
    def __init__(self, orders: Orders) -> None:
        self.orders = orders

    def start(self) -> None:
        command = [sys.executable, "-m", "benchmarks.chaos_worker"]
        self.process = subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.process.stdin.write(json.dumps(dataclasses.asdict(self.orders)).encode() + b"\n")
        self.process.stdin.flush()

    def wait_until_ready(self) -> None:
        self.process.stdout.readline()

    def require_alive(self) -> None:
        if self.process.poll() is not None:
            raise RuntimeError("A worker died by itself. Its traceback is above.")

    def kill(self) -> None:
        with self.process:
            self.process.kill()


@dataclass
class Stage:
    server: LocalServer
    readers: Sequence[Worker]
    links: Sequence[Proxy]  # one for each reader's listener
    log: Log
    random: random.Random
    bound: float

    def linger(self) -> None:
        """Usually past the bound, so that a cache which only waited for the repair would be caught."""
        time.sleep(self.bound * self.random.uniform(0.5, 2.5))

    def write(self, *before: str, after: Sequence[str] = ()) -> None:
        """Makes sure that a fault has something to hide."""
        keys = sorted(self.random.sample(range(KEYS), 4))
        with psycopg.connect(self.server.url) as connection:
            for statement in before:
                connection.execute(statement)
            versions = [connection.execute(WRITE, [key]).fetchone()[0] for key in keys]
            for statement in after:
                connection.execute(statement.encode())
            connection.commit()
            returned = time.monotonic()
        for key, version in zip(keys, versions, strict=True):
            self.log.add(Event(Kind.COMMIT, key, version, returned))


def kill_backends(stage: Stage) -> None:
    victims = stage.random.choice(["application_name = 'pgfresh listener'", "true"])
    execute(
        stage.server.url,
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
        f"WHERE backend_type = 'client backend' AND pid <> pg_backend_pid() AND {victims}",
    )
    stage.write()


def kill_worker(stage: Stage) -> None:
    worker = stage.random.choice(stage.readers)
    worker.kill()
    worker.start()


def stop_worker(stage: Stage) -> None:
    process = stage.random.choice(stage.readers).process
    process.send_signal(signal.SIGSTOP)
    stage.linger()  # with no write of ours, which might wait for a row that it has locked
    process.send_signal(signal.SIGCONT)


def restart_postgres(stage: Stage) -> None:
    stage.server.stop(stage.random.choice(["fast", "immediate"]))
    stage.server.start()
    stage.write()


def freeze_links(stage: Stage) -> None:
    links = stage.random.sample(stage.links, (len(stage.links) + 1) // 2)
    for link in links:
        link.freeze()
    stage.write()
    stage.linger()
    for link in links:
        if stage.random.random() < 0.5:  # what it held back is lost
            link.sever()
        link.thaw()


def disable_triggers(stage: Stage) -> None:
    stage.write(DISABLE)
    stage.linger()
    execute(stage.server.url, watches=[WATCH])


def write_unannounced(stage: Stage) -> None:
    """Disables the triggers, writes and restores them, all in one transaction."""
    stage.write(DISABLE, after=install_sql(WATCH))
    stage.linger()


FAULTS: list[Callable[[Stage], None]] = [
    kill_backends,
    kill_worker,
    stop_worker,
    restart_postgres,
    freeze_links,
    disable_triggers,
    write_unannounced,
]
