"""Gives the metrics of all workers. `pgfresh.metrics` has each of them write its own to a shared folder."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Gauge, Metric, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead

from pgfresh.metrics.workers import publisher
from retrieval.knowledge_base import KnowledgeBase
from retrieval.metrics import Collector
from retrieval.runtime import runtime_of
from retrieval.sources.metrics import source_metrics


class _Fixed(NamedTuple):
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


class Fleet:
    def __init__(self, kb: KnowledgeBase) -> None:
        Collector(kb)
        self._results, self._runtime, self._publisher = kb.cache, runtime_of(kb), publisher()
        self._misses = 0

    @asynccontextmanager
    async def joined(self) -> AsyncIterator[None]:
        self._publisher.publish()
        Gauge(
            "pgfresh_workers", "Workers that are running.", registry=None, multiprocess_mode="livesum"
        ).inc()
        try:
            yield
        finally:
            self._publisher.publish()
            mark_process_dead(os.getpid())  # type: ignore[no-untyped-call]

    def after_search(self) -> None:
        """Makes the search count in the next scrape of any worker. After a hit, one counter is enough."""
        if self._results.misses == self._misses:
            self._publisher.set(self._results, "pgfresh_cache_hits", {"layer": "results"}, self._results.hits)
        else:
            self._misses = self._results.misses
            self._publisher.publish()

    async def scrape(self) -> bytes:
        # The sources' backlog is no worker's own, and takes a query.
        backlog = await asyncio.to_thread(source_metrics, self._runtime)
        self._publisher.publish()
        registry = CollectorRegistry()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry) + generate_latest(_Fixed(backlog))
