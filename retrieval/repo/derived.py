"""Stored results of costly steps, and the removal of those that nothing needs."""

from collections.abc import Mapping
from typing import Literal
from uuid import UUID

from sqlalchemy import text

from db_triggers.errors import InputError
from retrieval.repo import documents, sql, vectors
from retrieval.repo.engine import Executor, count_changed

Miss = Literal["no entry", "configuration changed", "content changed"]

# The kinds that ingest stores, each with the query for the content that is still in use.
BUILT_IN = {"summary": "SELECT content_hash FROM kb_summary", "links": "SELECT text_hash FROM kb_document"}


async def read(
    executor: Executor, kind: str, configuration: UUID, subjects: Mapping[UUID, str | None]
) -> dict[UUID, tuple[str | None, Miss | None]]:
    """For each content hash, its value as JSON or why there is none."""
    rows = await executor.execute(
        text(sql.read("derived")),
        {
            "kind": kind,
            "configuration": configuration,
            "hashes": list(subjects),
            "subjects": [*subjects.values()],
        },
    )
    return {key: (value, miss) for key, value, miss in rows}


async def write(
    executor: Executor, kind: str, configuration: UUID, values: Mapping[UUID, tuple[str | None, str]]
) -> None:
    """`values` holds the subject and the JSON for each content hash."""
    await executor.execute(
        text(
            "INSERT INTO kb_derived (kind, content_hash, configuration, subject, value) "
            "VALUES (:kind, :hash, :configuration, :subject, CAST(CAST(:value AS text) AS json)) "
            "ON CONFLICT DO NOTHING"
        ),
        [
            {"kind": kind, "hash": key, "configuration": configuration, "subject": subject, "value": value}
            # In one order everywhere, so that two writers cannot deadlock.
            for key, (subject, value) in sorted(values.items())
        ],
    )


async def prune_unneeded(executor: Executor, unused_days: float) -> dict[str, int]:
    orphaned = " OR ".join(
        f"(kind = '{kind}' AND NOT EXISTS (SELECT FROM ({in_use}) AS u (hash) WHERE u.hash = content_hash))"
        for kind, in_use in BUILT_IN.items()
    )
    return {
        "vectors": await prune_vectors(executor),
        "orphaned": await count_changed(executor, f"DELETE FROM kb_derived WHERE {orphaned}"),
        "unused": await count_changed(
            executor,
            "DELETE FROM kb_derived WHERE used_at < now() - CAST(:days AS float8) * interval '1 day'",
            days=unused_days,
        ),
    }


async def prune_vectors(executor: Executor) -> int:
    # An ingest may be about to use one again. If it writes after this, it finds the vector missing.
    await documents.take_turn(executor)
    return await count_changed(
        executor,
        "DELETE FROM kb_vector v "
        "WHERE NOT EXISTS (SELECT FROM kb_passage p WHERE p.content_hash = v.content_hash)",
    )


async def prune_kind(executor: Executor, kind: str) -> int:
    if kind == "summary":
        await executor.execute(text("DELETE FROM kb_summary"))
        await executor.execute(
            text("UPDATE kb_document SET summarizing = NULL WHERE summarizing IS NOT NULL")
        )
    return await count_changed(executor, "DELETE FROM kb_derived WHERE kind = :kind", kind=kind)


async def prune_model(executor: Executor, model: str) -> int:
    stored = (await executor.execute(text(vectors.STORED_MODELS))).all()
    removed = await count_changed(executor, "DELETE FROM kb_vector WHERE model = :model", model=model)
    if not removed:
        names = ", ".join(sorted({name for name, _ in stored})) or "none"
        raise InputError(f"No vectors are stored for the model {model!r}. Those that have some: {names}.")
    for name, dimensions in stored:
        if name == model:
            await executor.execute(text(f"DROP INDEX IF EXISTS {vectors.index_name(name, dimensions)}"))
    return removed
