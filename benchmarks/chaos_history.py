"""The chaos run's log of reads and commits, and the check of one against the other."""

import enum
import math
import os
import struct
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Literal, NamedTuple

UNCOMMITTED = -(10**15)  # only transactions that roll back ever write a negative version
TABLES = ("notified", "logged")  # named for the way in which each usually reports
_RECORD = struct.Struct("<BHqd?B")


class Kind(enum.IntEnum):
    COMMIT = 0
    PLAIN = 1
    SCOPED = 2
    STRICT = 3
    OWN_WRITE = 4  # a read inside the transaction that wrote UNCOMMITTED


class Route(enum.IntEnum):
    """How a process reaches the database."""

    DIRECT = 0
    POOLER = 1  # for its listener too
    STANDBY = 2  # for its reads, while it listens to the primary


def table_of(key: int) -> str:
    return TABLES[key % 2]


class Event(NamedTuple):
    kind: int
    key: int
    version: int
    at: float
    """When the read was called, or the COMMIT returned. All processes share the monotonic clock."""
    hit: bool = False
    route: int = Route.DIRECT


class Log:
    """A killed process leaves every commit that it noted, and its reads up to the last `flush`."""

    def __init__(self, folder: Path) -> None:
        self._commits = (folder / f"{os.getpid()}.commits").open("ab", buffering=0)
        self._reads = (folder / f"{os.getpid()}.reads").open("ab")

    def add(self, event: Event) -> None:
        (self._commits if event.kind == Kind.COMMIT else self._reads).write(_RECORD.pack(*event))

    def flush(self) -> None:
        self._reads.flush()

    def close(self) -> None:
        self._commits.close()
        self._reads.close()


def count_reads(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("*.reads")) // _RECORD.size


def note_waking(folder: Path) -> None:
    with (folder / "wakings").open("ab") as file:
        file.write(b".")


def count_wakings(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("wakings"))


def read_events(folder: Path, name: Literal["commits", "reads"]) -> Iterator[Event]:
    for path in folder.glob(f"*.{name}"):
        data = path.read_bytes()
        yield from map(Event._make, _RECORD.iter_unpack(data[: len(data) - len(data) % _RECORD.size]))


@dataclass
class Findings:
    commits: int = 0
    wakings: int = 0
    """How often a thread or task came back from a nap to find its listener idle."""
    reads: Counter[int | tuple[int, str]] = field(default_factory=Counter)
    """Counted by kind, and again by route and table."""
    hits: Counter[int | tuple[int, str]] = field(default_factory=Counter)
    worst_staleness: float = 0.0
    past_the_bound: int = 0
    stale_strict: int = 0
    uncommitted_served: int = 0
    own_writes_missed: int = 0
    violations: Counter[str] = field(default_factory=Counter)
    """What the workers of the transparent mode found by themselves."""


class History:
    def __init__(self, commits: Iterable[Event]) -> None:
        by_key: dict[int, list[Event]] = defaultdict(list)
        for commit in sorted(commits, key=lambda commit: commit.version):
            by_key[commit.key].append(commit)
        self._versions = {key: [commit.version for commit in each] for key, each in by_key.items()}
        # A writer may note its commit after a later one has, so take the earliest from each version on.
        self._earliest = {
            key: list(accumulate((commit.at for commit in reversed(each)), min, initial=math.inf))[::-1]
            for key, each in by_key.items()
        }

    def staleness(self, read: Event) -> float:
        """For how long a newer version's COMMIT had returned when the read was called."""
        if read.key not in self._versions:
            return 0.0
        newer = bisect_right(self._versions[read.key], read.version)
        return max(0.0, read.at - self._earliest[read.key][newer])


def check(commits: Collection[Event], reads: Iterable[Event], bound: float) -> Findings:
    history, findings = History(commits), Findings(commits=len(commits))
    for read in reads:
        for group in (read.kind, (read.route, table_of(read.key))):
            findings.reads[group] += 1
            findings.hits[group] += read.hit
        if read.kind == Kind.OWN_WRITE:
            findings.own_writes_missed += read.version >= 0
        elif read.version < 0:
            findings.uncommitted_served += 1
        elif read.hit or read.route != Route.STANDBY:  # a miss there is as stale as the standby
            staleness = history.staleness(read)
            findings.worst_staleness = max(findings.worst_staleness, staleness)
            findings.past_the_bound += staleness > bound
            findings.stale_strict += read.kind == Kind.STRICT and staleness > 0
    return findings
