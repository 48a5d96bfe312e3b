"""The change log as a listener reads it: in one statement, together with that statement's snapshot."""

from db_triggers.dsn import Dsn
from db_triggers.freshness.changes import Change
from db_triggers.listener.connection import bare_connection

# What a writer's NOTIFY says to have the log read now.
BELL = Change("pgfresh_log.changes")

SNAPSHOT = "pg_catalog.pg_current_snapshot()::text"
# $1 is the previous snapshot. If it is the same, no transaction has ended since.
CHANGES = f"CASE WHEN {SNAPSHOT} <> $1::text THEN pgfresh_log.read_v1($1::text::pg_catalog.pg_snapshot) END"
NO_CHANGES = "nullif($1::text, $1::text)"

PREPARED = """
    SELECT transaction::text::int8 FROM pg_catalog.pg_prepared_xacts
    WHERE database = pg_catalog.current_database()
"""

IN_USE = """
    EXISTS (SELECT FROM pg_catalog.pg_trigger t
            JOIN pg_catalog.pg_proc p ON p.oid = t.tgfoid
            JOIN pg_catalog.pg_namespace n ON n.oid = p.pronamespace
            WHERE n.nspname = 'pgfresh_log')
"""

# Writers make a mark once in 512 rows or so. Far more rows without one mean that none of them can prune.
NEGLECTED_ROWS = 8192
_MAY_PRUNE = "SELECT pg_catalog.has_function_privilege('pgfresh_log.prune_v1(integer)', 'EXECUTE')"
_PRUNE = """
    SELECT pgfresh_log.prune_v1(1) WHERE EXISTS (
        SELECT FROM pgfresh_log.changes
        WHERE xid > coalesce((SELECT xid FROM pgfresh_log.marks ORDER BY xid DESC LIMIT 1), '0') OFFSET $1)
"""


async def prune_if_neglected(dsn: Dsn) -> None:
    """Stands in for writers that are all SERIALIZABLE, if this role may."""
    async with bare_connection(dsn, "pgfresh probe") as connection:
        await connection.execute("BEGIN ISOLATION LEVEL READ COMMITTED", timeout=dsn.timeout)
        if await connection.fetchval(_MAY_PRUNE, timeout=dsn.timeout):
            await connection.execute(_PRUNE, NEGLECTED_ROWS, timeout=dsn.timeout)
        await connection.execute("COMMIT", timeout=dsn.timeout)
