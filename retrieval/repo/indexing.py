"""Repairs the passages, postings and ordinals that the indexing triggers could not keep."""

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncEngine

from db_triggers.listener.payload import CHANNEL
from retrieval.repo import sql
from retrieval.repo.engine import transaction

SLEEPING_TRIGGERS = """
    SELECT 'ALTER TABLE ' || tgrelid::regclass || ' ENABLE ALWAYS TRIGGER ' || tgname || ';' FROM pg_trigger
    WHERE tgrelid IN (to_regclass('kb_entity'), to_regclass('kb_chunk'))
      AND starts_with(tgname, 'kb_index') AND tgenabled <> 'A'
    ORDER BY 1
"""
_ADVISORY_LOCK = int.from_bytes(b"pgfreshR")


async def repair_index(engine: AsyncEngine) -> int:
    """Reads every chunk and entity. Returns how many were wrong, which outdates every cached search."""
    async with transaction(engine) as connection:
        await connection.execute(text(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})"))
        repaired = int(await connection.scalar(text(sql.read("repair"))))
        repaired += int(await connection.scalar(text(sql.read("repair_ordinals"))))
        if repaired:
            await connection.execute(text(f"NOTIFY {CHANNEL}"))
    return repaired
