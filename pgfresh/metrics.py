"""Prometheus metrics for a listener, cached functions and cached queries."""

import math
from collections.abc import Iterator
from typing import Any

from db_triggers.errors import InputError
from db_triggers.listener.api import Listener, TableStatus
from pgfresh.core.store import Store
from pgfresh.extras import require_extra
from pgfresh.functions.decorator import CachedFunction
from pgfresh.functions.wrapper import function_name
from pgfresh.queries.cache import QueryCache

require_extra("metrics", "The collector")

from prometheus_client import registry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

__all__ = ["Collector"]

# Each is exported from zero, since `rate()` overlooks the first value of a new series.
_REASONS = ("listener", "paused", "requested", "row_security", "transaction", "triggers")
_QUERY_REASONS = ("listener", "paused", "requested", "statement", "transaction")


class Collector(registry.Collector):
    """Reads this process's counters when it is scraped, so it costs a hit nothing.

    Args:
        listener: The one that the functions and caches use.
        functions: `@cached` functions. Each is a layer, under its own name. The cache of an attached
            engine is the layer `queries`, a second one `queries_2`, and so on.
    """

    def __init__(self, listener: Listener, /, *functions: CachedFunction[..., Any] | QueryCache) -> None:
        if not isinstance(listener, Listener):
            raise InputError(
                f"Collector takes a Listener first, not {listener!r:.60}. "
                "For a knowledge base, use retrieval.metrics.Collector."
            )
        self._listener = listener
        self._queries: dict[str, QueryCache] = {}
        self._caches = self._own_layers()
        for function in functions:
            if isinstance(function, QueryCache):
                name = f"queries_{len(self._queries) + 1}" if self._queries else "queries"
                self._queries[name], self._caches[name] = function, function.store
                continue
            cache = getattr(getattr(function, "stats", None), "__self__", None)
            if not isinstance(cache, Store):
                raise InputError(f"Collector takes @cached functions, and {function!r:.60} is not one.")
            name = function_name(function)
            if self._caches.setdefault(name, cache) is not cache:
                raise InputError(f"Two layers are called {name}. Rename one of the functions.")

    def collect(self) -> Iterator[Metric]:
        yield from self._of_caches()
        yield from self._of_listener()
        if self._queries:
            yield from self._of_audits()

    def _own_layers(self) -> dict[str, Store[Any, Any]]:
        """The caches that a subclass reports besides the functions."""
        return {}

    def _is_caching(self, table: TableStatus) -> bool:
        return table.serving

    def _of_caches(self) -> Iterator[Metric]:
        hits = CounterMetricFamily("pgfresh_cache_hits", "Lookups answered from memory.", labels=["layer"])
        misses = CounterMetricFamily("pgfresh_cache_misses", "Lookups that had to load.", labels=["layer"])
        evictions = CounterMetricFamily(
            "pgfresh_cache_evictions", "Entries pushed out of a full cache.", labels=["layer"]
        )
        bypasses = CounterMetricFamily(
            "pgfresh_cache_bypasses",
            "Misses at which the cache could not be used.",
            labels=["layer", "reason"],
        )
        entries = GaugeMetricFamily("pgfresh_cache_entries", "Entries held.", labels=["layer"])
        for layer, cache in self._caches.items():
            known = _QUERY_REASONS if layer in self._queries else _REASONS
            reasons, stats = dict.fromkeys(known, 0) | cache.bypasses(), cache.stats()
            hits.add_metric([layer], stats["hits"])
            misses.add_metric([layer], stats["misses"])
            evictions.add_metric([layer], stats["evictions"])
            entries.add_metric([layer], stats["size"])
            for reason, count in reasons.items():
                bypasses.add_metric([layer, reason], count)
        yield from (hits, misses, evictions, bypasses, entries)

    def _of_audits(self) -> Iterator[Metric]:
        audited = CounterMetricFamily(
            "pgfresh_audited_hits", "Hits checked against the database.", labels=["layer"]
        )
        wrong = CounterMetricFamily(
            "pgfresh_audit_mismatches", "Audited hits that were wrong.", labels=["layer"]
        )
        for layer, cache in self._queries.items():
            stats = cache.stats()
            audited.add_metric([layer], stats["audited"])
            wrong.add_metric([layer], stats["mismatches"])
        yield from (audited, wrong)

    def _of_listener(self) -> Iterator[Metric]:
        status = self._listener.status()
        yield CounterMetricFamily(
            "pgfresh_invalidations", "Changes heard, or assumed, to a watched table.", status.generation
        )
        yield CounterMetricFamily(
            "pgfresh_reconnects", "Listener connections after the first.", status.reconnects
        )
        yield GaugeMetricFamily(
            "pgfresh_lease_age_seconds",
            "Time since the last answered heartbeat was sent; 0 while idle, +Inf without a connection.",
            math.inf if status.lease_age is None else status.lease_age,
        )
        yield GaugeMetricFamily("pgfresh_paused", "1 after `pgfresh pause`, else 0.", status.paused)
        caching = GaugeMetricFamily(
            "pgfresh_caching", "1 if hits over the table are being served, else 0.", labels=["table"]
        )
        for name, table in status.tables.items():
            caching.add_metric([name], self._is_caching(table))
        yield caching
