"""Stored vectors, and the index that each model gets."""

from collections.abc import Collection, Mapping
from uuid import UUID

import numpy as np
from sqlalchemy import text

from db_triggers.names import literal
from retrieval.repo import sql
from retrieval.repo.engine import Executor
from retrieval.schema import content_hash
from retrieval.scoring import Vector

# A model's name and its number of dimensions. Vectors compare only within one.
Space = tuple[str, int]

# pgvector's limit for HNSW. Longer vectors are scanned.
MAX_INDEXED_DIMENSIONS = 2000
NO_PGVECTOR = (
    "Search is by words only, as this database has no pgvector. For dense search, have a superuser run "
    "`CREATE EXTENSION vector;`, then run `pgfresh embed`."
)
NO_HNSW = "Dense search will scan, as this pgvector has no HNSW index. Upgrade it to 0.5 or later."
NOT_OWNER = (
    "Dense search will scan, as this role may not index the vectors. Have the owner run `pgfresh migrate`."
)
HAS_HNSW = "SELECT EXISTS (SELECT FROM pg_am WHERE amname = 'hnsw')"
STORED_MODELS = "SELECT DISTINCT model, cardinality(embedding) FROM kb_vector WHERE embedding <> '{}'"
# Parallel builds need more shared memory than containers usually have.
_BEFORE_BUILDING = (
    f"SELECT pg_advisory_xact_lock({int.from_bytes(b'pgfreshV')}), "
    "set_config('max_parallel_maintenance_workers', '0', true), "
    "set_config('maintenance_work_mem', CAST(greatest(CAST(setting AS int), 262144) AS text), true) "
    "FROM pg_settings WHERE name = 'maintenance_work_mem'"
)


def typed(dimensions: int) -> str:
    return f"CAST(embedding AS vector({dimensions:d}))"


def of_model(model: str, dimensions: int) -> str:
    """With the model written in: a parameter would hide the partial index from a generic plan."""
    return f"model = {literal(model)} AND cardinality(embedding) = {dimensions:d}"


def encoded(space: Space | None) -> str:
    """The vector of passage `p`, for `decode`."""
    if space is None:
        return "CAST(NULL AS bytea)"
    return (
        f"(SELECT vector_send({typed(space[1])}) FROM kb_vector v "
        f"WHERE v.content_hash = p.content_hash AND {of_model(*space)})"
    )


def decode(data: bytes) -> Vector:
    return np.frombuffer(data, ">f4", offset=4).astype(np.float32)


def index_name(model: str, dimensions: int) -> str:
    return f"kb_vector_{content_hash(model).hex[:12]}_{dimensions:d}"


def index_sql(model: str, dimensions: int) -> list[str]:
    if not 0 < dimensions <= MAX_INDEXED_DIMENSIONS:
        return []
    return [
        f"CREATE INDEX IF NOT EXISTS {index_name(model, dimensions)} ON kb_vector "
        f"USING hnsw (({typed(dimensions)}) vector_ip_ops) WHERE {of_model(model, dimensions)}"
    ]


async def has_pgvector(executor: Executor) -> bool:
    return bool(await executor.scalar(text("SELECT to_regtype('vector') IS NOT NULL")))


async def ensure_index(executor: Executor, model: str) -> str | None:
    """Builds the model's index if it lacks one, or says why it cannot."""
    dimensions = await executor.scalar(
        text(
            "SELECT cardinality(embedding) FROM kb_vector WHERE model = :model AND embedding <> '{}' LIMIT 1"
        ),
        {"model": model},
    )
    for statement in index_sql(model, dimensions or 0):
        if await executor.scalar(text(f"SELECT to_regclass('{index_name(model, dimensions)}') IS NULL")):
            owner = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = 'kb_vector'::regclass"
            if not await executor.scalar(text(HAS_HNSW)):
                return NO_HNSW
            if not await executor.scalar(text(owner)):
                return NOT_OWNER
            await executor.execute(text(_BEFORE_BUILDING))
            await executor.execute(text(statement))
    return None


async def claim(executor: Executor, model: str, hashes: Collection[UUID], *, wait: bool) -> set[UUID]:
    """Reserves passages until the transaction ends, so that no other process embeds them too."""
    locks = {int.from_bytes(content_hash(f"{model} {h}").bytes[:8], signed=True): h for h in hashes}
    lock = "pg_advisory_xact_lock(id) IS NOT NULL" if wait else "pg_try_advisory_xact_lock(id)"
    # In one order everywhere, so that two processes cannot deadlock.
    claimed = await executor.scalars(
        text(f"SELECT id FROM unnest(CAST(:ids AS bigint[])) AS id WHERE {lock}"), {"ids": sorted(locks)}
    )
    return {locks[number] for number in claimed}


async def pending(executor: Executor, model: str, after: UUID | None, limit: int) -> dict[UUID, str]:
    """The next passages that have no vector, by content hash."""
    rows = await executor.execute(
        text(sql.read("pending")), {"model": model, "after": after or UUID(int=0), "limit": limit}
    )
    return dict(rows.all())


async def count_pending(executor: Executor, model: str, besides: Collection[UUID] = ()) -> int:
    statement = text(
        "SELECT count(DISTINCT content_hash) FROM kb_passage p "
        "WHERE content_hash <> ALL (:besides) AND NOT EXISTS "
        "(SELECT FROM kb_vector v WHERE v.content_hash = p.content_hash AND v.model = :model)"
    )
    return int(await executor.scalar(statement, {"model": model, "besides": list(besides)}))


async def missing(executor: Executor, model: str, hashes: Collection[UUID]) -> set[UUID]:
    found = await executor.scalars(
        text("SELECT content_hash FROM kb_vector WHERE model = :model AND content_hash = ANY (:hashes)"),
        {"model": model, "hashes": list(hashes)},
    )
    return set(hashes).difference(found)


async def store(executor: Executor, model: str, vectors: Mapping[UUID, Vector]) -> None:
    rows = [
        {"hash": key, "model": model, "embedding": vectors[key].tolist() if vectors[key].any() else []}
        for key in vectors
    ]
    if rows:
        await executor.execute(
            text(
                "INSERT INTO kb_vector (content_hash, model, embedding) "
                "VALUES (:hash, :model, CAST(:embedding AS real[])) ON CONFLICT DO NOTHING"
            ),
            rows,
        )
