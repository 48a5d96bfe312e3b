"""Writes whole documents, touching only the rows that differ."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from uuid import UUID

from sqlalchemy import text

from retrieval.repo.engine import Executor
from retrieval.schema import content_hash, outline

_ADVISORY_LOCK = int.from_bytes(b"pgfreshD")
# How many entities one transaction names in its notifications. See notify_v1.sql.
_NOTIFIED_SCOPES = 256


class Stored(NamedTuple):
    """An entity, and what it was last ingested from."""

    id: int
    source: str | None
    status: str
    input_hash: UUID | None
    chunking: UUID | None
    summarizing: UUID | None
    omissions: list[str] | None


@dataclass(kw_only=True)
class Draft:
    """A document as it is to be stored."""

    key: str
    title: str
    entity_type: str
    attributes: Mapping[str, Any]
    chunks: Sequence[tuple[str, str, int | None]]
    """Heading, content and page."""
    passages: Sequence[UUID]
    input_hash: UUID
    text_hash: UUID
    chunking: UUID
    summarizing: UUID | None = None
    summaries: dict[UUID, str] = field(default_factory=dict)
    links: Collection[str] = ()
    omissions: Sequence[str] = ()
    """What could not be read of its file."""


async def take_turn(executor: Executor) -> None:
    """Ingests take turns to write, so that two cannot deadlock or both add a key."""
    await executor.execute(text(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})"))


async def look_up(executor: Executor, keys: Collection[str], *, lock: bool = False) -> dict[str, Stored]:
    if lock:
        await take_turn(executor)
    locking = "ORDER BY id FOR UPDATE OF e" if lock else ""
    rows = await executor.execute(
        text(
            "SELECT key, id, source, status, input_hash, chunking, summarizing, omissions FROM kb_entity e "
            f"LEFT JOIN kb_document d ON d.entity_id = e.id WHERE key = ANY (:keys) {locking}"
        ),
        {"keys": list(keys)},
    )
    return {key: Stored(*rest) for key, *rest in rows}


async def add(executor: Executor, drafts: Sequence[Draft], source: str) -> dict[str, int]:
    """Leaves out those whose key another writer has taken."""
    added = await _insert(executor, drafts, source)
    if skipped := [draft for draft in drafts if draft.key not in added]:
        # If a key is free, then its id was not: plain SQL gave ids that the sequence had yet to reach.
        await executor.execute(
            text(
                "SELECT setval(pg_get_serial_sequence('kb_entity', 'id'), (SELECT max(id) FROM kb_entity)) "
                "WHERE (SELECT count(*) FROM kb_entity WHERE key = ANY (:keys)) < cardinality(:keys)"
            ),
            {"keys": [draft.key for draft in skipped]},
        )
        added |= await _insert(executor, skipped, source)
    return added


async def _insert(executor: Executor, drafts: Sequence[Draft], source: str) -> dict[str, int]:
    rows = await _each(
        executor,
        "INSERT INTO kb_entity (key, title, source) SELECT key, title, source FROM {} "
        "ON CONFLICT DO NOTHING RETURNING key, id",
        "key text, title text, source text",
        [(draft.key, draft.title, source) for draft in drafts],
    )
    return dict(rows)


async def differing(executor: Executor, drafts: Mapping[int, Draft]) -> set[int]:
    """The entities whose fields, passages or pages `replace` would change."""
    rows = await _each(
        executor,
        "SELECT id FROM kb_entity e JOIN {} USING (id) "
        "WHERE (e.title, e.entity_type, e.attributes) <> (r.title, r.entity_type, r.attributes) "
        "OR r.passages <> ARRAY(SELECT content_hash FROM kb_chunk c JOIN kb_passage ON chunk_id = c.id "
        "WHERE c.entity_id = e.id ORDER BY position, c.id) "
        "OR r.pages <> ARRAY(SELECT page FROM kb_chunk c WHERE c.entity_id = e.id ORDER BY position, c.id)",
        "id bigint, title text, entity_type text, attributes jsonb, passages uuid[], pages int[]",
        [
            (entity, d.title, d.entity_type, d.attributes, d.passages, [page for _, _, page in d.chunks])
            for entity, d in drafts.items()
        ],
    )
    return {entity for (entity,) in rows}


async def replace(executor: Executor, drafts: Mapping[int, Draft]) -> set[int]:
    """Makes these entities equal to their drafts, and returns those that differed."""
    deleted, moved, inserted = await _compare_chunks(executor, drafts)
    # Old chunks go before the title changes and new ones come after, so that none is indexed twice.
    touched = await _each(
        executor,
        "DELETE FROM kb_chunk c USING {} WHERE c.id = r.id RETURNING entity_id",
        "id bigint",
        deleted,
    )
    touched += await _each(
        executor,
        "UPDATE kb_entity e SET (title, entity_type, attributes) = (r.title, r.entity_type, r.attributes) "
        "FROM {} WHERE e.id = r.id "
        "AND (e.title, e.entity_type, e.attributes) <> (r.title, r.entity_type, r.attributes) RETURNING e.id",
        "id bigint, title text, entity_type text, attributes jsonb",
        [(entity, d.title, d.entity_type, d.attributes) for entity, d in drafts.items()],
    )
    touched += await _each(
        executor,
        "UPDATE kb_chunk c SET (position, page) = (r.position, r.page) FROM {} "
        "WHERE c.id = r.id RETURNING entity_id",
        "id bigint, position int, page int",
        moved,
    )
    touched += await _each(
        executor,
        "INSERT INTO kb_chunk (entity_id, position, page, heading, content) SELECT * FROM {} "
        "RETURNING entity_id",
        "entity_id bigint, position int, page int, heading text, content text",
        inserted,
    )
    touched += await _replace_summaries(executor, drafts)
    touched += await _replace_links(executor, drafts)
    await _each(
        executor,
        "INSERT INTO kb_document (entity_id, input_hash, text_hash, chunking, summarizing, omissions) "
        "SELECT * FROM {} ON CONFLICT (entity_id) DO UPDATE "
        "SET (input_hash, text_hash, chunking, summarizing, omissions) = (excluded.input_hash, "
        "excluded.text_hash, excluded.chunking, excluded.summarizing, excluded.omissions) RETURNING 1",
        "entity_id bigint, input_hash uuid, text_hash uuid, chunking uuid, summarizing uuid, "
        "omissions text[]",
        [
            (entity, d.input_hash, d.text_hash, d.chunking, d.summarizing, d.omissions)
            for entity, d in drafts.items()
        ],
    )
    return {entity for (entity,) in touched}


async def replace_attributes(executor: Executor, rows: Sequence[tuple[int, UUID, Mapping[str, Any]]]) -> int:
    """Takes each entity with its new `input_hash` and attributes, and counts those that differed."""
    if len(rows) > _NOTIFIED_SCOPES:
        # The watch will give up on naming them and report the whole table, so spare it the first ones.
        await executor.execute(text(f"SELECT set_config('pgfresh.sent', '{_NOTIFIED_SCOPES} ', true)"))
    changed = await _each(
        executor,
        "WITH r AS MATERIALIZED (SELECT * FROM {}), noted AS ("
        "UPDATE kb_document d SET input_hash = r.input_hash FROM r WHERE d.entity_id = r.id) "
        "UPDATE kb_entity e SET attributes = r.attributes FROM r "
        "WHERE e.id = r.id AND e.attributes <> r.attributes RETURNING 1",
        "id bigint, input_hash uuid, attributes jsonb",
        rows,
    )
    return len(changed)


Rows = list[tuple[Any, ...]]


async def _compare_chunks(executor: Executor, drafts: Mapping[int, Draft]) -> tuple[Rows, Rows, Rows]:
    existing = defaultdict(list)
    for chunk_id, entity, heading, content, position, page in await executor.execute(
        text(
            "SELECT id, entity_id, heading, content, position, page FROM kb_chunk "
            "WHERE entity_id = ANY (:ids) ORDER BY position DESC"
        ),
        {"ids": list(drafts)},
    ):
        existing[entity, heading, content].append((chunk_id, (position, page)))
    moved: Rows = []
    inserted: Rows = []
    for entity, draft in drafts.items():
        for position, (heading, content, page) in enumerate(draft.chunks):
            if twins := existing.get((entity, heading, content)):
                chunk_id, was = twins.pop()
                if was != (position, page):
                    moved.append((chunk_id, position, page))
            else:
                inserted.append((entity, position, page, heading, content))
    return [(chunk_id,) for twins in existing.values() for chunk_id, _ in twins], moved, inserted


async def _replace_summaries(executor: Executor, drafts: Mapping[int, Draft]) -> Rows:
    """A summary of text that is still there stays, even if this run makes none."""
    gone = await _each(
        executor,
        "DELETE FROM kb_summary s USING {} "
        "WHERE entity_id = r.id AND content_hash <> ALL (r.kept) RETURNING r.id",
        "id bigint, kept uuid[]",
        [(entity, [*d.passages, content_hash(outline(d.passages))]) for entity, d in drafts.items()],
    )
    return gone + await _each(
        executor,
        "INSERT INTO kb_summary AS s (entity_id, content_hash, summary) SELECT * FROM {} "
        "ON CONFLICT (entity_id, content_hash) DO UPDATE SET summary = excluded.summary "
        "WHERE s.summary <> excluded.summary RETURNING entity_id",
        "entity_id bigint, content_hash uuid, summary text",
        [(entity, key, summary) for entity, d in drafts.items() for key, summary in d.summaries.items()],
    )


async def _replace_links(executor: Executor, drafts: Mapping[int, Draft]) -> Rows:
    gone = await _each(
        executor,
        "DELETE FROM kb_link USING {} WHERE entity_id = r.id AND target_key <> ALL (r.kept) RETURNING r.id",
        "id bigint, kept text[]",
        [(entity, list(draft.links)) for entity, draft in drafts.items()],
    )
    return gone + await _each(
        executor,
        "INSERT INTO kb_link (entity_id, target_key) SELECT * FROM {} "
        "ON CONFLICT DO NOTHING RETURNING entity_id",
        "entity_id bigint, target_key text",
        [(entity, target) for entity, draft in drafts.items() for target in draft.links],
    )


async def _each(executor: Executor, statement: str, columns: str, rows: Sequence[Sequence[Any]]) -> Rows:
    """Runs one statement over all `rows`, which it sees as the table `r` in place of `{}`."""
    if not rows:
        return []
    names = [column.split()[0] for column in columns.split(", ")]
    records = json.dumps(
        [dict(zip(names, row, strict=True)) for row in rows], default=str, ensure_ascii=False
    )
    table = f"jsonb_to_recordset(CAST(CAST(:rows AS text) AS jsonb)) AS r ({columns})"
    return [tuple(row) for row in await executor.execute(text(statement.format(table)), {"rows": records})]
