"""Brings a few queued rows' entities into line with their table, in one transaction."""

import asyncio
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Any
from uuid import UUID

from sqlalchemy import Row
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncConnection

from db_triggers.errors import InputError, first_line
from retrieval.ingest.document import MAX_TEXT, Document, Problem, storable_attributes
from retrieval.ingest.preparing import Preparer, passages_of
from retrieval.ingest.readers import UnparsedDocument
from retrieval.ingest.readers.records import format_of
from retrieval.ingest.sources import BATCH
from retrieval.repo import documents, entities
from retrieval.repo.documents import Draft
from retrieval.schema import content_hash
from retrieval.sources import rows
from retrieval.sources.definition import Definition
from retrieval.sources.registry import LOCK_SPACE, NO_TIME_LIMITS

RETRY_AFTER = "10 minutes"
DUE = "entity_id IS NOT NULL AND (retry_at IS NULL OR retry_at <= now())"
# Classes of SQLSTATE that one row's values can cause.
_ABOUT_A_ROW = ("22", "23", "54", "P0")

# Rows whose attributes alone changed cost little, and so are taken many at a time.
LARGE_BATCH = 500
# Each row takes a slot in the lock table that the whole server shares. So of all workers' batches, only two
# may be large at once.
_MAY_BE_LARGE = " OR ".join(f"pg_try_advisory_xact_lock({LOCK_SPACE + 1}, {turn})" for turn in range(2))

_NEXT = f"""
    SELECT entity_id, change FROM kb_source_queue WHERE source = $1 AND queued_at <= $2 AND {DUE}
    ORDER BY bulk, queued_at
"""
# The lock is on the entity, not on its queued row: of two workers, the one that read first could write last.
_CLAIM = f"""
    SELECT entity_id FROM ({_NEXT} OFFSET 0) AS waiting WHERE pg_try_advisory_xact_lock(entity_id)
    LIMIT (SELECT CASE WHEN count(*) <= {BATCH} OR bool_or(change <> 'attributes') THEN {BATCH}
                       WHEN {_MAY_BE_LARGE} THEN {LARGE_BATCH} ELSE {BATCH} END
           FROM ({_NEXT} LIMIT {LARGE_BATCH}) AS next)
"""
_SEEN = """
    SELECT entity_id, array_agg(id) AS ids,
           coalesce(min(to_json(key_parts)::text) FILTER (WHERE key_parts <> '{}'), '[]') AS key_parts
    FROM kb_source_queue WHERE entity_id = ANY ($1::bigint[]) GROUP BY entity_id
"""
_FACTS_HOLD = "SELECT facts = kb_source_facts(s) FROM kb_source s WHERE name = $1"
_INSERT = """
    INSERT INTO kb_entity (id, key, title, source)
    SELECT *, $4::text FROM unnest($1::bigint[], $2::text[], $3::text[]) ON CONFLICT DO NOTHING RETURNING key
"""
_FAIL = f"""
    INSERT INTO kb_source_queue (source, entity_id, key_parts, bulk, error, retry_at)
    VALUES ($1, $2, ARRAY(SELECT json_array_elements_text($3::text::json)), true, $4, now() + '{RETRY_AFTER}')
    RETURNING kb_source_key(source, key_parts)
"""


class NeedsComparingError(Exception):
    """The table has changed in a way that its queue does not show."""


@dataclass
class Outcome:
    rows: int = 0
    """How many were dealt with, in any way."""
    counts: Counter[str] = field(default_factory=Counter)
    passages: dict[UUID, str] = field(default_factory=dict)
    """Those that were written, which may need vectors."""
    failures: list[str] = field(default_factory=list)


async def sync_batch(connection: AsyncConnection, preparer: Preparer, name: str, until: datetime) -> Outcome:
    """Takes rows that were queued no later than `until`, and that no other worker has."""
    execute = connection.exec_driver_sql
    await execute(NO_TIME_LIMITS)
    await execute("SELECT pg_advisory_xact_lock_shared($1, hashtext($2))", (LOCK_SPACE, name))
    stored = (await execute("SELECT definition, facts FROM kb_source WHERE name = $1", (name,))).first()
    claimed = (await execute(_CLAIM, (name, until))).scalars().all()
    if stored is None or not claimed:
        return Outcome()
    source = Definition.from_json(stored.definition)
    types: Sequence[Any] = (await execute(rows.KEY_TYPES, (source.table.sql, source.key))).all()
    if stored.facts is None or len(types) < len(source.key):
        raise NeedsComparingError
    # Before the table is read, so that the read has every write that these stand for.
    seen = {row.entity_id: row for row in await execute(_SEEN, (claimed,))}
    batch = _Batch(connection, preparer, source, types)
    await batch.apply({entity: row.key_parts for entity, row in seen.items()})

    done = [each for entity, row in seen.items() if entity not in batch.postponed for each in row.ids]
    await execute("DELETE FROM kb_source_queue WHERE id = ANY ($1::uuid[])", (done,))
    for entity, error in batch.errors.items():
        key = (await execute(_FAIL, (name, entity, seen[entity].key_parts, error))).scalar()
        batch.outcome.failures.append(f"{key}: {error}")
    batch.outcome.rows = len(seen) - len(batch.postponed)
    return batch.outcome


class _Batch:
    def __init__(
        self,
        connection: AsyncConnection,
        preparer: Preparer,
        source: Definition,
        key_types: Sequence[tuple[str, str]],
    ) -> None:
        self.outcome = Outcome()
        self.errors: dict[int, str] = {}
        self.postponed: set[int] = set()
        self._connection = connection
        self._preparer = preparer
        self._source = source
        self._key_types = key_types

    async def apply(self, keys: dict[int, str]) -> None:
        """`keys` has each entity's key parts, in JSON. If the database refuses one, the others go on."""
        try:
            async with self._connection.begin_nested():
                await self._apply(keys)
        except DBAPIError as error:
            if not (getattr(error.orig, "sqlstate", None) or "").startswith(_ABOUT_A_ROW):
                raise
            for entity, parts in keys.items():
                self.postponed.discard(entity)
                if len(keys) > 1:
                    await self.apply({entity: parts})
                else:
                    cause = first_line(error.orig.__cause__ or error) if error.orig else ""
                    self.errors[entity] = f"The database refused it: {cause}."

    async def _apply(self, keys: dict[int, str]) -> None:
        # A key that is equal but spelt otherwise, such as 1.0 for 1.00, is another entity's.
        found = {row.key: row for row in await self._read(keys) if row.entity_id in keys}
        withdrawn = list(keys.keys() - {row.entity_id for row in found.values()})
        retagged = await self._retag([row for row in found.values() if row.has_text])
        found = {key: row for key, row in found.items() if not row.has_text}
        stored = await documents.look_up(self._connection, found) if found else {}
        entries = []
        for key, row in found.items():
            entry = UnparsedDocument(key, key, None, row.fingerprint, partial(self._document, row))
            if row.body is None and row.characters <= MAX_TEXT:
                self.postponed.add(row.entity_id)
            elif key in stored and (stored[key].source, stored[key].id) != (
                self._source.label,
                row.entity_id,
            ):
                self.errors[row.entity_id] = "Another document has this key. Remove it, or rename the source."
            elif key not in stored or not self._preparer.is_current(entry, stored[key]):
                entries.append(entry)

        drafts: dict[int, Draft] = {}
        parsed = await asyncio.to_thread(lambda: [self._preparer.parse(entry) for entry in entries])
        for entry, result in zip(entries, parsed, strict=True):
            if isinstance(result, Problem):
                self.errors[found[entry.key].entity_id] = result.message
            else:
                row = found[entry.key]
                drafts[row.entity_id] = replace(result[1], text_hash=row.text_hash)
        new = {entity: draft for entity, draft in drafts.items() if draft.key not in stored}
        for entity in await self._insert(new):
            self.errors[entity] = "Its key hashes to another entity's id. Give the source another name."
            del drafts[entity], new[entity]

        changed = await documents.replace(self._connection, drafts) if drafts else set()
        if drafts:
            published = [draft.key for draft in drafts.values()]
            await entities.set_status(self._connection, published, "published", was=["draft"])
        removed = await self._withdraw(withdrawn)
        self.outcome.counts.update(
            added=len(new), changed=len(changed - new.keys()) + retagged, removed=removed
        )
        self.outcome.passages |= passages_of(list(drafts.values()))

    async def _retag(self, found: Sequence[Row[Any]]) -> int:
        """Stores the attributes of rows whose text the mirror has, and counts those that differed."""
        records = []
        for row in found:
            try:
                records.append(
                    (row.entity_id, content_hash(row.fingerprint), storable_attributes(_attributes(row)))
                )
            except InputError as error:
                self.errors[row.entity_id] = str(error)
        return await documents.replace_attributes(self._connection, records)

    async def _read(self, keys: dict[int, str]) -> Sequence[Row[Any]]:
        execute = self._connection.exec_driver_sql
        savepoint = await self._connection.begin_nested()
        try:
            await execute(rows.SETTINGS)
            query = rows.batch_sql(self._source, self._key_types)
            found = (await execute(query, (f"[{','.join(keys.values())}]",))).all()
            # Afterwards, as a row may come from a partition that the facts on record know nothing of.
            holding = (await execute(_FACTS_HOLD, (self._source.name,))).scalar()
        finally:
            await savepoint.rollback()  # which frees the table for the user's migrations
        if not holding:
            raise NeedsComparingError
        return found

    def _document(self, row: Row[Any]) -> Document:
        if row.body is None:
            raise InputError(f"The text has {row.characters:,} characters; keep it to {MAX_TEXT:,}.")
        return Document(
            row.key,
            row.title,
            row.body,
            entity_type=self._source.entity_type,
            attributes=_attributes(row),
            format=self._source.format or format_of(row.body),
        )

    async def _insert(self, drafts: dict[int, Draft]) -> list[int]:
        """Returns those whose id is taken."""
        if not drafts:
            return []
        keys, titles = [d.key for d in drafts.values()], [d.title for d in drafts.values()]
        result = await self._connection.exec_driver_sql(
            _INSERT, (list(drafts), keys, titles, self._source.label)
        )
        inserted = set(result.scalars())
        return [entity for entity, draft in drafts.items() if draft.key not in inserted]

    async def _withdraw(self, withdrawn: list[int]) -> int:
        if not withdrawn:
            return 0
        query = rows.withdrawal_sql(self._source)
        return int((await self._connection.exec_driver_sql(query, (withdrawn,))).scalar_one())


def _attributes(row: Row[Any]) -> Any:
    try:
        return json.loads(row.attributes)
    except (RecursionError, ValueError):
        raise InputError("An attribute nests too deeply or is too large a number; simplify it.") from None
