"""Lets the metrics of a server's workers add up, in prometheus-client's multiprocess mode.

That mode does not gather custom collectors. So a thread in each process copies their values into ordinary
counters and gauges, which live in files under PROMETHEUS_MULTIPROC_DIR, and a scrape adds up the files.
"""

import _thread
import atexit
import logging
import os
import time
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cache
from typing import Literal

from prometheus_client import Counter, Gauge, Metric

from db_triggers import fork
from db_triggers.errors import first_line
from db_triggers.threads import OsLock

logger = logging.getLogger("pgfresh")

INTERVAL = 0.25
# With thousands of tables the copies are made less often, so that they take at most this share of the time.
MAX_SHARE = 0.01

_Mode = Literal["sum", "livesum", "livemax", "livemin", "livemostrecent"]
# Any other gauge is the sum over the live workers.
_MODES: dict[str, _Mode] = {
    "pgfresh_lease_age_seconds": "livemax",
    "pgfresh_caching": "livemin",
    "pgfresh_paused": "livemostrecent",  # an idle worker hears of a change only at its next call
    "pgfresh_shadow_saved_seconds": "sum",
}

Source = Callable[[], Iterable[Metric]]
# The cache or listener that it is of, a metric's name and the values of its labels.
_Series = tuple[Hashable, str, tuple[str, ...]]


def is_multiprocess() -> bool:
    return "PROMETHEUS_MULTIPROC_DIR" in os.environ


class Publisher:
    """A process has one, so that a series is counted once however many collectors have it."""

    def __init__(self) -> None:
        self._sources: dict[Hashable, Source] = {}
        self._metrics: dict[str, Counter | Gauge] = {}
        self._counted: dict[_Series, float] = {}
        self._after_fork()
        fork.register(self._after_fork)
        os.register_at_fork(before=self._before_fork, after_in_parent=lambda: self._lock.release())
        atexit.register(self.publish)

    def _before_fork(self) -> None:
        """Or the child would count again what is not yet published, and inherit prometheus-client's lock."""
        self._lock.acquire()
        self.publish()

    def _after_fork(self) -> None:
        self._lock = OsLock()
        self._shown: dict[_Series, float] = {}
        self._has_failed = False
        if not fork.is_unsafe_to_start_threads():
            # Under gevent this is a greenlet, since prometheus-client's locks are then not for real threads.
            _thread.start_new_thread(self._keep_publishing, (os.getpid(), time.sleep))

    def add(self, owner: Hashable, source: Source) -> None:
        self._sources[owner] = source

    def publish(self) -> None:
        with self._lock:
            try:
                self._publish()
            except OSError as error:
                if not self._has_failed:
                    logger.warning("Cannot write to PROMETHEUS_MULTIPROC_DIR: %s", first_line(error))
                self._has_failed = True

    def _publish(self) -> None:
        gone = {series for series in self._shown if series[1] == "pgfresh_caching"}
        for owner, source in list(self._sources.items()):
            for family in source():
                for sample in family.samples:
                    if family.name not in self._metrics:
                        self._metrics[family.name] = _shared(family, list(sample.labels))
                    gone.discard(self.set(owner, family.name, sample.labels, sample.value))
        # A series cannot be taken out of its file, and a table that is no longer read should raise no alert.
        for owner, name, (table,) in gone:
            self.set(owner, name, {"table": table}, 1)

    def set(self, owner: Hashable, name: str, labels: Mapping[str, str], value: float) -> _Series:
        series, metric = (owner, name, tuple(labels.values())), self._metrics[name]
        with self._lock:
            published = self._shown if isinstance(metric, Gauge) else self._counted
            if (earlier := published.get(series)) != value:
                labelled = metric.labels(*labels.values()) if labels else metric
                if isinstance(labelled, Gauge):
                    labelled.set(value)
                elif value < (earlier or 0):  # another thread has read it later, and published first
                    return series
                else:
                    labelled.inc(value - (earlier or 0))
                published[series] = value
        return series

    def _keep_publishing(self, pid: int, sleep: Callable[[float], None]) -> None:
        sleep(INTERVAL)
        while os.getpid() == pid:  # a greenlet outlives a fork
            began = time.thread_time()
            self.publish()
            sleep(max(INTERVAL, (time.thread_time() - began) / MAX_SHARE))


@cache
def publisher() -> Publisher:
    return Publisher()


def _shared(family: Metric, labels: list[str]) -> Counter | Gauge:
    if family.type == "counter":
        return Counter(family.name, family.documentation, labels, registry=None)
    mode = _MODES.get(family.name, "livesum")
    return Gauge(family.name, family.documentation, labels, registry=None, multiprocess_mode=mode)
