"""Prometheus metrics for a listener, cached functions and cached queries."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from db_triggers.errors import InputError
from db_triggers.freshness.generations import NOT_STARTED
from db_triggers.listener.api import Listener, TableStatus
from pgfresh.core.audits import Auditor
from pgfresh.core.store import Store
from pgfresh.extras import require_extra
from pgfresh.functions.decorator import CachedFunction
from pgfresh.functions.results import Results
from pgfresh.functions.wrapper import function_name
from pgfresh.queries.cache import QueryCache

require_extra("metrics", "The collector")

from prometheus_client import registry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from pgfresh.metrics import workers

__all__ = ["Collector"]

# Each is exported from zero, since `rate()` overlooks the first value of a new series.
_REASONS = ("listener", "paused", "requested", "row_security", "transaction", "triggers")
_QUERY_REASONS = ("listener", "paused", "requested", "statement", "transaction")


class Collector(registry.Collector):
    """Reads this process's counters when it is scraped, so it costs a hit nothing.

    In prometheus-client's multiprocess mode it need not be registered: make one in each worker.

    Args:
        listener: The one that the functions and caches use.
        functions: `@cached` functions. Each is a layer, under its own name. The cache of an attached
            engine is the layers `queries` and `pages`, a second one `queries_2` and `pages_2`, and so on.
    """

    def __init__(self, listener: Listener, /, *functions: CachedFunction[..., Any] | QueryCache) -> None:
        if not isinstance(listener, Listener):
            raise InputError(
                f"Collector takes a Listener first, not {listener!r:.60}. "
                "For a knowledge base, use retrieval.metrics.Collector."
            )
        self._listener = listener
        self._queries: dict[str, QueryCache] = {}
        self._auditors: dict[str, Auditor] = {}
        self._caches = self._own_layers()
        for function in functions:
            if isinstance(function, QueryCache):
                name = f"queries_{len(self._queries) + 1}" if self._queries else "queries"
                self._queries[name], self._caches[name] = function, function.store
                pages = name.replace("queries", "pages")
                self._caches[pages] = function.pages.store
                self._auditors |= {name: function.auditor, pages: function.pages.auditor}
                continue
            cache = getattr(getattr(function, "stats", None), "__self__", None)
            if not isinstance(cache, Results):
                raise InputError(f"Collector takes @cached functions, and {function!r:.60} is not one.")
            name = function_name(function)
            self._auditors[name] = cache.auditor
            if self._caches.setdefault(name, cache) is not cache:
                raise InputError(f"Two layers are called {name}. Rename one of the functions.")
        if workers.is_multiprocess():
            workers.publisher().add(listener, self._of_started_listener)
            for layer, store in self._caches.items():
                workers.publisher().add(store, partial(self._of_caches, {layer: store}))

    def collect(self) -> Iterator[Metric]:
        yield from self._of_caches(self._caches)
        yield from self._of_listener()

    def _own_layers(self) -> dict[str, Store[Any, Any]]:
        """The caches that a subclass reports besides the functions."""
        return {}

    def _is_caching(self, table: TableStatus) -> bool:
        return table.serving

    def _of_caches(self, caches: Mapping[str, Store[Any, Any]]) -> Iterator[Metric]:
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
        for layer, cache in caches.items():
            known = _QUERY_REASONS if layer in self._queries else _REASONS
            reasons, stats = dict.fromkeys(known, 0) | cache.bypasses(), cache.stats()
            hits.add_metric([layer], stats["hits"])
            misses.add_metric([layer], stats["misses"])
            evictions.add_metric([layer], stats["evictions"])
            entries.add_metric([layer], stats["size"])
            for reason, count in reasons.items():
                bypasses.add_metric([layer, reason], count)
        yield from (hits, misses, evictions, bypasses, entries)
        if auditors := {layer: self._auditors[layer] for layer in caches if layer in self._auditors}:
            yield from self._of_audits(auditors)

    def _of_audits(self, auditors: Mapping[str, Auditor]) -> Iterator[Metric]:
        audited = CounterMetricFamily(
            "pgfresh_audited_hits", "Hits checked against the database.", labels=["layer"]
        )
        wrong = CounterMetricFamily(
            "pgfresh_audit_mismatches", "Audited hits that were wrong.", labels=["layer"]
        )
        unjudged = CounterMetricFamily(
            "pgfresh_unjudged_hits", "Hits whose check could prove nothing.", labels=["layer"]
        )
        saved = GaugeMetricFamily(  # it falls where looking for a hit takes longer than running
            "pgfresh_shadow_saved_seconds", "Time that shadow mode's hits would have saved.", labels=["layer"]
        )
        for layer, auditor in auditors.items():
            stats = auditor.stats()
            audited.add_metric([layer], stats["audited"])
            wrong.add_metric([layer], stats["mismatches"])
            unjudged.add_metric([layer], stats["unjudged"])
            saved.add_metric([layer], stats["would_save"])
        yield from (audited, wrong, unjudged, saved)

    def _of_started_listener(self) -> Iterator[Metric]:
        """A master process, or a worker that has had no request yet, must not pass for the worst worker."""
        if self._listener.feed.freshness.outage != NOT_STARTED:
            yield from self._of_listener()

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
