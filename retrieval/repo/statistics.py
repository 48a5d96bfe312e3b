"""The snapshot of corpus statistics that BM25 reads."""

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncEngine

from retrieval.repo import sql
from retrieval.repo.engine import transaction
from retrieval.repo.errors import translated

REFRESH_AFTER = 0.1
TAKE_TURN = f"SELECT pg_advisory_xact_lock({int.from_bytes(b'pgfreshS')})"
# Until autovacuum comes round, postings could not be read from the index alone.
VACUUM = (
    "VACUUM (ANALYZE, SKIP_LOCKED, INDEX_CLEANUP OFF, TRUNCATE OFF) "
    "kb_entity, kb_chunk, kb_passage, kb_posting, kb_ordinal, kb_term, kb_vector, kb_blocked, kb_summary"
)


async def refresh_if_due(engine: AsyncEngine) -> bool:
    """Refreshes once a tenth of the passages were added, changed or removed. That outdates every search."""
    async with transaction(engine) as connection:
        await connection.execute(text(TAKE_TURN))
        known, changed = (await connection.execute(text(sql.read("statistics_drift")))).one()
        if not changed or changed < known * REFRESH_AFTER:
            return False
        await connection.execute(text(sql.read("statistics_refresh")))
    with translated():
        async with engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
            await connection.execute(text(VACUUM))
    return True
