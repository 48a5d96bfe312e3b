"""The sources' backlog, for Prometheus. It is the database's, so every process reports the same."""

import logging

import psycopg
from prometheus_client.core import GaugeMetricFamily, Metric

from db_triggers.connect import open_psycopg
from db_triggers.dsn import Dsn
from db_triggers.errors import PgfreshError, first_line
from retrieval.runtime import Runtime
from retrieval.settings import require_url
from retrieval.sources.status import statuses

logger = logging.getLogger("pgfresh")

# Each gauge's field of `SourceStatus`, and its meaning.
_GAUGES = {
    "pgfresh_source_queued": ("queued", "Rows that are hidden until they are synced."),
    "pgfresh_source_lag_seconds": ("lag", "How long the oldest of the queued rows has waited."),
    "pgfresh_source_failed": ("failed", "Rows that could not be stored."),
    "pgfresh_source_withheld": ("withheld", "1 if all of the source's documents are withheld, else 0."),
}


def source_metrics(runtime: Runtime) -> list[Metric]:
    """Blocks. It is empty unless the listener is connected, and has seen a source."""
    if not runtime.sources_witness.value:
        return []
    try:
        with open_psycopg(Dsn.parse(require_url(runtime.settings))) as connection:
            found = statuses(connection)
    except (PgfreshError, psycopg.Error) as error:  # the other metrics matter most just now
        logger.debug("The sources' metrics are left out: %s", first_line(error))
        return []
    metrics: list[Metric] = []
    for name, (field, meaning) in _GAUGES.items():
        metrics.append(gauge := GaugeMetricFamily(name, meaning, labels=["source"]))
        for status in found:
            gauge.add_metric([status.name], getattr(status, field))
    return metrics
