"""`doctor`'s checks of the sources."""

import psycopg

from db_triggers.doctor import Check
from db_triggers.watches.installation import Connection
from retrieval.schema import SOURCES_WITNESS
from retrieval.sources.status import SourceStatus, statuses

# A running worker takes far less than this, except over a first fill or a bulk load.
USUAL_LAG = 60.0


def check_sources(connection: Connection) -> list[Check]:
    if connection.execute(SOURCES_WITNESS).fetchone() == ("",):
        return []
    try:
        return [_check(status) for status in statuses(connection)]
    except psycopg.errors.InsufficientPrivilege:
        return [Check("sources", "warning", "This role may not see them. Run this as their owner.")]


def _check(status: SourceStatus) -> Check:
    name = f"source {status.name}"
    counts = f"Documents: {status.documents:,}. Queued: {status.queued:,}."
    if status.problem:
        return Check(name, "failed", "Its documents are withheld. " * status.withheld + status.problem)
    if status.failed:
        return Check(name, "failed", f"{counts} Failed: {status.failed:,}, such as {status.failures[0]}")
    if status.lag > USUAL_LAG:
        advice = "Unless a worker is on it, run: pgfresh source sync --watch"
        return Check(name, "warning", f"{counts} The oldest has waited {status.lag:,.0f} s. {advice}")
    return Check(name, "ok", counts)
