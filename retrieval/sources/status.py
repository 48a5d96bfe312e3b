"""How each source stands, for `source list`, `doctor` and the metrics. This blocks."""

from dataclasses import dataclass
from typing import Any

from db_triggers.errors import InputError
from db_triggers.watches.installation import Connection
from retrieval.sources import registry
from retrieval.sources.definition import Definition

MAX_FAILURES = 20

_COUNTS = f"""
    SELECT definition, problem, facts IS NULL, {registry.NEEDS_COMPARING},
           kb_source_states() ->> ('table:' || name) IS NOT DISTINCT FROM 'withheld',
           (SELECT count(*) FROM kb_entity WHERE source = 'table:' || name AND status = 'published'), queue.*
    FROM kb_source s, LATERAL (
        SELECT count(DISTINCT entity_id) FILTER (WHERE error IS NULL), count(error),
               coalesce(extract(epoch FROM now() - min(queued_at) FILTER (WHERE error IS NULL)), 0)::float8
        FROM kb_source_queue WHERE source = name) AS queue
    ORDER BY name
"""
_FAILURES = f"""
    SELECT kb_source_key(source, key_parts) || ': ' || error FROM kb_source_queue
    WHERE source = %s AND error IS NOT NULL ORDER BY queued_at LIMIT {MAX_FAILURES}
"""


@dataclass(frozen=True, kw_only=True)
class SourceStatus:
    name: str
    table: str
    documents: int
    """In the mirror. Search hides those that are queued or failed, and all of them while `withheld`."""
    queued: int
    """Rows that wait for a sync."""
    lag: float
    """Seconds that the oldest of them has waited."""
    failed: int
    """Rows that a sync could not store. Each is tried again when it changes, and now and then."""
    failures: tuple[str, ...]
    """The first 20 of those, each with its key and its reason."""
    withheld: bool
    problem: str | None
    """Why the source is withheld or not being followed, with the remedy."""


def statuses(connection: Connection) -> list[SourceStatus]:
    return [_status(connection, *row) for row in connection.execute(_COUNTS).fetchall()]


def _status(connection: Connection, definition: Any, noted: str | None, *row: Any) -> SourceStatus:
    is_new, needs_comparing, withheld, documents, queued, failed, lag = row
    source = Definition.from_json(definition)
    failures = connection.execute(_FAILURES, [source.name]) if failed else ()
    return SourceStatus(
        name=source.name,
        table=str(source.table),
        documents=documents,
        queued=queued,
        lag=max(lag, 0.0),
        failed=failed,
        failures=tuple(failure for (failure,) in failures),
        withheld=withheld,
        problem=_problem(connection, source, noted, is_new=is_new) if needs_comparing else None,
    )


def _problem(connection: Connection, source: Definition, noted: str | None, *, is_new: bool) -> str:
    try:
        followed = registry.examine(connection, source).is_followed(source)
    except InputError as error:
        return str(error)
    if noted:
        return noted
    if is_new:
        cause = "It has not been compared with its table yet."
    elif not followed:
        cause = "Its trigger is missing, altered, or no longer set to fire ALWAYS."
    else:
        cause = "Its table was truncated or altered, or its partitions or triggers were."
    return f"{cause} Run: pgfresh source sync"
