"""The processes of a chaos run, and the faults that it visits on them. Each fault ends with its repair."""

import dataclasses
import json
import os
import random
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import psycopg

from benchmarks.chaos_cluster import Cluster
from benchmarks.chaos_history import TABLES, Event, Kind, Log
from benchmarks.chaos_worker import KEYS, WRITE, Orders, about
from benchmarks.common import ROOT, execute
from db_triggers.watches import installation
from pgfresh import Watch, install_sql
from tests.support import first_log
from tests.support.waiting import wait_until

WATCHES = [Watch(TABLES[0], scope="key"), Watch(TABLES[1], scope="key", via="log")]
DISABLE = [f"ALTER TABLE {table} DISABLE TRIGGER USER" for table in TABLES]
# With no bell, what follows a write happens before most listeners have read it.
QUIETLY = "SET LOCAL pgfresh.bell = off"
# The second of these deletes all that was committed before the first.
PRUNE = ["SELECT pgfresh_log.prune_v2(1, 100000)"] * 2


class Worker:
    def __init__(self, orders: Orders, checkout: Path | None = None) -> None:
        self.orders, self.checkout = orders, checkout or ROOT

    def start(self) -> None:
        command = [sys.executable, "-m", "benchmarks.chaos_worker"]
        self.process = subprocess.Popen(
            command, cwd=self.checkout, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        orders = dataclasses.asdict(self.orders)
        if self.checkout != ROOT:
            del orders["in_groups"]  # release 0.2 has no such thing
        self.process.stdin.write(json.dumps(orders).encode() + b"\n")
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
    cluster: Cluster
    readers: Sequence[Worker]
    log: Log
    random: random.Random
    bound: float

    def linger(self) -> None:
        """Usually past the bound, so that a cache which only waited for the repair would be caught."""
        time.sleep(self.bound * self.random.uniform(0.5, 2.5))

    def execute(self, *statements: str) -> None:
        execute(self.cluster.url, *statements)

    @contextmanager
    def writing(self, *before: str) -> Iterator[psycopg.Connection[Any]]:
        """Writes two keys of each table, and commits after the block."""
        first = self.random.randrange(KEYS - 3)
        with psycopg.connect(self.cluster.url) as connection:
            for statement in before:
                connection.execute(statement)
            keys = range(first, first + 4)
            versions = [connection.execute(*about(WRITE, key)).fetchone()[0] for key in keys]
            yield connection
            connection.commit()
            self.committed(zip(keys, versions, strict=True))

    def write(self, *before: str) -> None:
        """Makes sure that a fault has something to hide."""
        with self.writing(*before):
            pass

    def committed(self, versions: Iterable[tuple[int, int]]) -> None:
        returned = time.monotonic()
        for key, version in versions:
            self.log.add(Event(Kind.COMMIT, key, version, returned))


def kill_backends(stage: Stage) -> None:
    victims = stage.random.choice(["application_name = 'pgfresh listener'", "true"])
    stage.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
        f"WHERE backend_type = 'client backend' AND pid <> pg_backend_pid() AND {victims}"
    )
    stage.write()


def kill_worker(stage: Stage) -> None:
    worker = stage.random.choice(stage.readers)
    worker.kill()
    worker.start()


def stop_worker(stage: Stage) -> None:
    """It sleeps through pruning, too."""
    process = stage.random.choice(stage.readers).process
    process.send_signal(signal.SIGSTOP)
    stage.linger()  # with no write of ours, which might wait for a row that it has locked
    stage.execute(*PRUNE)
    process.send_signal(signal.SIGCONT)


def restart_postgres(stage: Stage) -> None:
    stage.write(QUIETLY)
    stage.cluster.server.stop(stage.random.choice(["fast", "immediate"]))
    stage.cluster.server.start()
    stage.write()


def crash_a_backend(stage: Stage) -> None:
    """The server recovers under the same postmaster, with an empty log."""
    url = stage.cluster.url
    with closing(psycopg.connect(url)) as victim, closing(psycopg.connect(url, autocommit=True)) as witness:
        stage.write(QUIETLY)
        os.kill(victim.info.backend_pid, signal.SIGKILL)
        wait_until(lambda: not _works(lambda: witness.execute("SELECT")))
    wait_until(lambda: _works(stage.execute))


def _works(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except psycopg.OperationalError:
        return False
    return True


def restart_the_pooler(stage: Stage) -> None:
    stage.cluster.pooler.restart()
    stage.write()


def freeze_links(stage: Stage) -> None:
    links = stage.random.sample(stage.cluster.links, (len(stage.readers) + 1) // 2)
    for link in links:
        link.freeze()
    stage.write()
    stage.linger()
    for link in links:
        if stage.random.random() < 0.5:  # what it held back is lost
            link.sever()
        link.thaw()


def disable_triggers(stage: Stage) -> None:
    stage.write(*DISABLE)
    stage.linger()
    execute(stage.cluster.url, watches=WATCHES)


def write_unannounced(stage: Stage) -> None:
    """Disables the triggers, writes and restores them, all in one transaction."""
    with stage.writing(*DISABLE) as connection:
        for watch in WATCHES:
            for statement in install_sql(watch):
                connection.execute(statement.encode())
    stage.linger()


def switch_ways(stage: Stage) -> None:
    """When the table that leaves the log is its only one, the log goes too."""
    usual = stage.random.choice(WATCHES)
    for watch in (Watch(usual.table, scope="key", via="notify" if usual.via == "log" else "log"), usual):
        with psycopg.connect(stage.cluster.url, autocommit=True) as connection:
            stage.write(QUIETLY)
            installation.install(connection, watch, lock_timeout=60)
        stage.write(QUIETLY)
        time.sleep(stage.bound * stage.random.uniform(0.5, 1.5))


def move_between_logs(stage: Stage) -> None:
    """To the log of release 0.2 and back, with rows unread. Half the time, later faults meet the old one."""
    moves = [first_log.install, partial(installation.install, lock_timeout=60), first_log.install]
    for install in moves[: stage.random.choice([2, 3])]:
        with psycopg.connect(stage.cluster.url, autocommit=True) as connection:
            stage.write(QUIETLY)
            install(connection, WATCHES[1])
        stage.linger()
        stage.write(QUIETLY)


def write_in_bulk(stage: Stage) -> None:
    """Its last writes come after the trigger has stopped logging rows, or after that was rolled back."""
    bulk = f"INSERT INTO {TABLES[1]} SELECT generate_series(-1000, -1); DELETE FROM {TABLES[1]} WHERE key < 0"
    for before in (bulk, f"SAVEPOINT bulk; {bulk}; ROLLBACK TO bulk"):
        stage.write(before)
        stage.linger()


def prune_unread_rows(stage: Stage) -> None:
    stage.write(QUIETLY)
    stage.execute(*PRUNE)
    stage.linger()


def commit_late(stage: Stage) -> None:
    """A long transaction, which later ones and pruning overtake."""
    with stage.writing():
        stage.linger()
        stage.execute(*PRUNE)
    stage.linger()


def lag_the_standby(stage: Stage) -> None:
    stage.cluster.standby.pause()
    stage.write()
    time.sleep(stage.bound)
    stage.linger()
    stage.cluster.standby.resume()


def promote_the_standby(stage: Stage) -> None:
    """It lacks the last commits, and so will use their transaction ids again."""
    cluster = stage.cluster
    cluster.cut_off_standby()
    stage.write()
    cluster.promote()
    stage.committed((key, cluster.epoch) for key in range(KEYS))
    cluster.replace_standby()


FAULTS: list[Callable[[Stage], None]] = [
    kill_backends,
    kill_worker,
    stop_worker,
    restart_postgres,
    crash_a_backend,
    restart_the_pooler,
    freeze_links,
    disable_triggers,
    write_unannounced,
    switch_ways,
    move_between_logs,
    write_in_bulk,
    prune_unread_rows,
    commit_late,
    lag_the_standby,
    promote_the_standby,
]
