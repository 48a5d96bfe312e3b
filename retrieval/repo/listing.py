"""Lists the documents that search could show, and the attributes that they can be filtered on."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import Row, text

from retrieval.attributes import read_attributes
from retrieval.filters import MAX_DEPTH, Restriction
from retrieval.outcome import Attribute, AttributeListing, ListedDocument, Listing
from retrieval.pins import Pin
from retrieval.repo import sql
from retrieval.repo.backlog import read_backlog
from retrieval.repo.engine import Executor
from retrieval.repo.visibility import json_path, visible

MAX_VALUES = 20
MAX_VALUE_CHARACTERS = 200


async def list_documents(
    executor: Executor, restriction: Restriction, pin: Pin | None, *, offset: int, limit: int
) -> Listing:
    parameters: dict[str, Any] = {"offset": offset, "limit": limit + 1}
    statement = (
        "SELECT e.id, e.key, e.title, e.entity_type, e.source, CAST(e.attributes AS text) AS attributes "
        f"FROM kb_entity e WHERE {visible(restriction, parameters)} "
        "ORDER BY e.key OFFSET CAST(:offset AS bigint) LIMIT :limit"
    )
    rows, incomplete = await _read(executor, statement, parameters, restriction, pin)
    documents = (
        ListedDocument(
            entity_id=row.id,
            key=row.key,
            title=row.title,
            entity_type=row.entity_type,
            source=row.source,
            attributes=read_attributes(row.attributes),
        )
        for row in rows[:limit]
    )
    next_offset = offset + limit if len(rows) > limit else None
    return Listing(documents=tuple(documents), next_offset=next_offset, incomplete=incomplete)


async def list_attributes(executor: Executor, restriction: Restriction, pin: Pin | None) -> AttributeListing:
    parameters: dict[str, Any] = {"depth": MAX_DEPTH, "values": MAX_VALUES, "length": MAX_VALUE_CHARACTERS}
    statement = sql.read("attributes").format(visible=visible(restriction, parameters))
    rows, incomplete = await _read(executor, statement, parameters, restriction, pin)
    found = (read_attributes(fields) for (fields,) in rows)
    attributes = (Attribute(**{**fields, "values": tuple(fields["values"])}) for fields in found)
    return AttributeListing(attributes=tuple(attributes), incomplete=incomplete)


async def _read(
    executor: Executor, statement: str, parameters: dict[str, Any], restriction: Restriction, pin: Pin | None
) -> tuple[Sequence[Row[Any]], bool]:
    """The statement's rows, and whether a source hid any document from it."""
    # Before and after, since a row may be queued or synced in between.
    backlog = await read_backlog(executor, restriction, pin)
    rows = (await executor.execute(text(statement), parameters)).all()
    return rows, bool(backlog or await read_backlog(executor, restriction, pin))


async def unknown_attributes(
    executor: Executor, restriction: Restriction, pin: Pin | None
) -> tuple[str, ...]:
    """The names among the caller's own filters that none of the documents under its pin has."""
    within = pin.narrow(Restriction()) if pin else Restriction()
    paths = {test.name: test.paths for test in restriction.filters if test not in within.filters}
    return tuple([name for name in sorted(paths) if not await _any_has(executor, within, paths[name])])


async def filters_pass_none(executor: Executor, restriction: Restriction, pin: Pin | None) -> bool:
    """Whether the caller has filters or types of its own, and no document passes them."""
    if restriction == (pin.narrow(Restriction()) if pin else Restriction()):
        return False
    parameters: dict[str, Any] = {}
    statement = f"SELECT NOT EXISTS (SELECT FROM kb_entity e WHERE {visible(restriction, parameters)})"
    return bool(await executor.scalar(text(statement), parameters))


async def _any_has(executor: Executor, restriction: Restriction, paths: Iterable[list[str]]) -> bool:
    parameters: dict[str, Any] = {"paths": [json_path(path) for path in paths]}
    statement = (
        f"SELECT EXISTS (SELECT FROM kb_entity e WHERE {visible(restriction, parameters)} "
        "AND e.attributes @? ANY (ARRAY(SELECT CAST(unnest(CAST(:paths AS text[])) AS jsonpath))))"
    )
    return bool(await executor.scalar(text(statement), parameters))
