"""Adds up the metrics of all workers, with prometheus-client's multiprocess mode.

That mode does not gather custom collectors, so each worker copies the values of its `Collector` into
ordinary counters and gauges. Those live in files under PROMETHEUS_MULTIPROC_DIR, which a scrape adds up.
"""

import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Literal, NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Metric, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead

from pgfresh import metrics
from retrieval.knowledge_base import KnowledgeBase
from retrieval.metrics import Collector
from retrieval.runtime import runtime_of
from retrieval.sources.metrics import source_metrics

PUBLISH_INTERVAL = 0.25

_Mode = Literal["livesum", "livemax", "livemin"]
# These gauges report the worst worker. The others are sums.
_WORST: dict[str, _Mode] = {
    "pgfresh_lease_age_seconds": "livemax",
    "pgfresh_caching": "livemin",
}


class _Fixed(NamedTuple):
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


class Fleet:
    def __init__(self, kb: KnowledgeBase) -> None:
        self._collector, self._results, self._runtime = Collector(kb), kb.cache, runtime_of(kb)
        self._metrics: dict[str, Counter | Gauge] = {}
        self._published: dict[tuple[str, ...], float] = defaultdict(float)

    @asynccontextmanager
    async def joined(self) -> AsyncIterator[None]:
        self._publish()
        Gauge(
            "pgfresh_workers", "Workers that are running.", registry=None, multiprocess_mode="livesum"
        ).inc()
        publishing = asyncio.create_task(self._keep_publishing())
        try:
            yield
        finally:
            publishing.cancel()
            self._publish()
            mark_process_dead(os.getpid())  # type: ignore[no-untyped-call]

    def after_search(self) -> None:
        """Makes the search count in the next scrape of any worker. After a hit, one counter is enough."""
        if self._results.misses == self._published["pgfresh_cache_misses", "results"]:
            self._set("pgfresh_cache_hits", {"layer": "results"}, self._results.hits)
        else:
            self._publish()

    async def scrape(self) -> bytes:
        backlog = await asyncio.to_thread(source_metrics, self._runtime)
        self._publish()
        registry = CollectorRegistry()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry) + generate_latest(_Fixed(backlog))

    async def _keep_publishing(self) -> None:
        while True:
            await asyncio.sleep(PUBLISH_INTERVAL)
            self._publish()

    def _publish(self) -> None:
        # The base class leaves out the sources' backlog, which is no worker's own and takes a query.
        for family in metrics.Collector.collect(self._collector):
            for sample in family.samples:
                if family.name not in self._metrics:
                    self._metrics[family.name] = _shared(family, list(sample.labels))
                self._set(family.name, sample.labels, sample.value)

    def _set(self, name: str, labels: Mapping[str, str], value: float) -> None:
        key = (name, *labels.values())
        if key in self._published and self._published[key] == value:
            return
        series = self._metrics[name].labels(*labels.values()) if labels else self._metrics[name]
        if isinstance(series, Gauge):
            series.set(value)
        else:
            series.inc(value - self._published[key])
        self._published[key] = value


def _shared(family: Metric, labels: list[str]) -> Counter | Gauge:
    if family.type == "counter":
        return Counter(family.name, family.documentation, labels, registry=None)
    mode: _Mode = _WORST.get(family.name, "livesum")
    return Gauge(family.name, family.documentation, labels, registry=None, multiprocess_mode=mode)
