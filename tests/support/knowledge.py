"""Writes to a knowledge base in plain SQL, and reads outcomes."""

from psycopg.types.json import Jsonb

from retrieval.ingest.embedding import Embedding
from retrieval.runtime import runtime_of

INSERT = """
    WITH entity AS (
        INSERT INTO kb_entity (key, title, status, entity_type, attributes)
        VALUES (%s, %s, %s, %s, %s) RETURNING id
    ), chunks AS (
        INSERT INTO kb_chunk (entity_id, content, position)
        SELECT id, content, position FROM entity, unnest(%s::text[]) WITH ORDINALITY AS c (content, position)
    )
    SELECT id FROM entity
"""


def add(sql, key, *chunks, title="", status="published", entity_type="document", **attributes):
    """Returns the entity's id."""
    return sql.execute(INSERT, [key, title, status, entity_type, Jsonb(attributes), list(chunks)]).fetchone()[
        0
    ]


async def embed(kb):
    """What `pgfresh embed` does for vectors."""
    embedding = Embedding(runtime_of(kb).engine, runtime_of(kb).query_embedder)
    await embedding.catch_up()
    await embedding.index()
    return embedding.embedded


def keys(outcome):
    return [block.key for block in outcome.evidence]


def trace(outcome):
    return "\n".join(f"{step.stage}: {step.detail}" for step in outcome.trace)
