"""The snapshot of corpus statistics that BM25 reads, and the packing of postings that goes with it."""

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncEngine

from retrieval.repo import sql
from retrieval.repo.engine import transaction
from retrieval.repo.errors import translated

REFRESH_AFTER = 0.1
TAKE_TURN = f"SELECT pg_advisory_xact_lock({int.from_bytes(b'pgfreshS')})"
# Compiling the refresh would take longer than running it.
REFRESH = ("SET LOCAL jit = off", "SET LOCAL work_mem = '64MB'", sql.read("statistics_refresh"))
# To run after a refresh, outside a transaction. Autovacuum would leave plans and sizes wrong for a while.
TIDY = (
    "VACUUM (ANALYZE, SKIP_LOCKED, INDEX_CLEANUP OFF, TRUNCATE OFF) "
    "kb_entity, kb_chunk, kb_passage, kb_ordinal, kb_term, kb_vector, kb_blocked, kb_summary",
    "VACUUM kb_recent_posting, kb_posting_block",
    sql.read("shrink"),
)


async def refresh_if_due(engine: AsyncEngine) -> bool:
    """Refreshes once a tenth of the passages were added, changed or removed. That outdates every search."""
    async with transaction(engine) as connection:
        await connection.execute(text(TAKE_TURN))
        known, changed, untidy = (await connection.execute(text(sql.read("statistics_drift")))).one()
        due = bool(changed and changed >= known * REFRESH_AFTER)
        for statement in REFRESH if due else ():
            await connection.execute(text(statement))
    if due or untidy:
        with translated():
            async with engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
                for statement in TIDY:
                    await connection.execute(text(statement))
    return due
