"""What every benchmark needs: a database, fair timing, and a way to report against a target."""

import os
import platform
import random
import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psycopg
from psycopg import sql

from pgfresh import Watch, install_sql
from tests.support.urls import with_parts

ROOT = Path(__file__).parent.parent


def execute(url: str, *statements: str, watches: Sequence[Watch] = ()) -> None:
    """Runs the statements, then installs the watches."""
    with psycopg.connect(url, autocommit=True) as connection:
        for statement in (*statements, *(s for watch in watches for s in install_sql(watch))):
            connection.execute(statement.encode())


def create_database(url: str, name: str) -> str:
    execute(url, f"CREATE DATABASE {sql.Identifier(name).as_string()}")
    return with_parts(url, dbname=name)


def interleave(contenders: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """One sample from each contender a round, in shuffled order, so that noise falls on all alike.

    A first round warms them up and is left out.
    """
    order, shuffler = list(contenders), random.Random(0)
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        shuffler.shuffle(order)
        for name in order:
            samples[name].append(contenders[name]())
    return {name: values[1:] for name, values in samples.items()}


def median_ratio(samples: Sequence[float], baseline: Sequence[float]) -> float:
    """Compares within each round, which cancels a machine's slow drifts."""
    return statistics.median(a / b for a, b in zip(samples, baseline, strict=True))


def percentile(samples: Sequence[float], percent: int) -> float:
    return statistics.quantiles(samples, n=100, method="inclusive")[percent - 1]


def hardware(url: str | None = None) -> str:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        processor = Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip("\t: ")
    parts = [f"{os.cpu_count()} cores of {processor}", f"Python {platform.python_version()}"]
    if url:
        with psycopg.connect(url) as connection:
            parts.append(f"PostgreSQL {connection.info.parameter_status('server_version')}")
    return ", ".join([*parts, f"load {os.getloadavg()[0]:.1f}"])


class Report:
    """Prints figures as they come. Exit with `status`, which is 1 once a target has been missed."""

    def __init__(self, title: str, url: str | None = None) -> None:
        self.status = 0
        print(f"{title}\n{hardware(url)}", flush=True)

    def section(self, title: str) -> None:
        print(f"\n{title}", flush=True)

    def figure(self, name: str, value: str) -> None:
        print(f"  {name:<40} {value}", flush=True)

    def target(self, name: str, value: str, target: str, *, met: bool) -> None:
        self.figure(name, f"{value:<28} target {target}: {'met' if met else 'MISSED'}")
        self.status |= not met
