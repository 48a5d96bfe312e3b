"""Prometheus metrics for a knowledge base, besides those that `pgfresh.metrics` has for the cache."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from db_triggers.errors import InputError
from db_triggers.listener.api import Listener, TableStatus
from pgfresh import metrics
from pgfresh.core.store import Store
from pgfresh.functions.decorator import CachedFunction
from pgfresh.queries.cache import QueryCache

if TYPE_CHECKING:
    from prometheus_client.core import Metric

    from retrieval.blocking.knowledge_base import SyncKnowledgeBase
    from retrieval.knowledge_base import KnowledgeBase

__all__ = ["Collector"]


class Collector(metrics.Collector):
    """Adds the layers of a knowledge base of either kind. Given a `Listener`, it adds nothing.

    For a knowledge base that has sources, a scrape also asks the database for their backlog.
    """

    def __init__(
        self,
        source: "KnowledgeBase | SyncKnowledgeBase | Listener",
        /,
        *functions: CachedFunction[..., Any] | QueryCache,
    ) -> None:
        self._runtime = None
        if not isinstance(source, Listener):
            # Imported here, since a program with only a listener need not have the search extra.
            from retrieval import KnowledgeBase, SyncKnowledgeBase
            from retrieval.runtime import runtime_of

            if not isinstance(source, KnowledgeBase | SyncKnowledgeBase):
                raise InputError(f"Collector takes a KnowledgeBase or a Listener first, not {source!r:.60}.")
            source, self._runtime = source.listener, runtime_of(source)
        super().__init__(source, *functions)

    def collect(self) -> Iterator["Metric"]:
        yield from super().collect()
        if self._runtime is not None:
            from retrieval.sources.metrics import source_metrics

            yield from source_metrics(self._runtime)

    def _own_layers(self) -> dict[str, Store[Any, Any]]:
        return dict(vars(self._runtime.layers)) if self._runtime else {}

    def _is_caching(self, table: TableStatus) -> bool:
        # A function can be cached over row-level security, with vary=. A search cannot.
        return table.serving and not (self._runtime and table.row_security)
