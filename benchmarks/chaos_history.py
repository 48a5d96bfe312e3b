"""The chaos run's log of reads and commits, and the check of one against the other."""

import enum
import math
import os
import struct
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

UNCOMMITTED = -1  # the version that only transactions which roll back ever write
_RECORD = struct.Struct("<BHqd?")


class Kind(enum.IntEnum):
    COMMIT = 0
    PLAIN = 1
    SCOPED = 2
    STRICT = 3
    OWN_WRITE = 4  # a read inside the transaction that wrote UNCOMMITTED


class Event(NamedTuple):
    kind: int
    key: int
    version: int
    at: float
    """When the read was called, or the COMMIT returned. All processes share the monotonic clock."""
    hit: bool = False


class Log:
    """Unbuffered, so that a killed process leaves every event that it finished."""

    def __init__(self, folder: Path) -> None:
        self._file = (folder / f"{os.getpid()}.log").open("ab", buffering=0)

    def add(self, event: Event) -> None:
        self._file.write(_RECORD.pack(*event))

    def close(self) -> None:
        self._file.close()


def count_events(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("*.log")) // _RECORD.size


def read_events(folder: Path) -> Iterator[Event]:
    for path in folder.glob("*.log"):
        data = path.read_bytes()
        yield from map(Event._make, _RECORD.iter_unpack(data[: len(data) - len(data) % _RECORD.size]))


@dataclass
class Findings:
    commits: int = 0
    reads: Counter[int] = field(default_factory=Counter)
    hits: Counter[int] = field(default_factory=Counter)
    worst_staleness: float = 0.0
    past_the_bound: int = 0
    stale_strict: int = 0
    uncommitted_served: int = 0
    own_writes_missed: int = 0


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


def check(events: list[Event], bound: float) -> Findings:
    commits = [event for event in events if event.kind == Kind.COMMIT]
    history, findings = History(commits), Findings(commits=len(commits))
    for read in events:
        if read.kind == Kind.COMMIT:
            continue
        findings.reads[read.kind] += 1
        findings.hits[read.kind] += read.hit
        if read.kind == Kind.OWN_WRITE:
            findings.own_writes_missed += read.version != UNCOMMITTED
        elif read.version == UNCOMMITTED:
            findings.uncommitted_served += 1
        else:
            staleness = history.staleness(read)
            findings.worst_staleness = max(findings.worst_staleness, staleness)
            findings.past_the_bound += staleness > bound
            findings.stale_strict += read.kind == Kind.STRICT and staleness > 0
    return findings
