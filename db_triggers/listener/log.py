"""The change log as a listener reads it: in one statement, together with that statement's snapshot."""

from db_triggers.dsn import Dsn
from db_triggers.freshness.changes import Change
from db_triggers.listener.connection import bare_connection
from db_triggers.watches.log_ddl import RECORDERS

# What a writer's NOTIFY says to have the log read now.
BELL = Change("pgfresh_log.changes")

SNAPSHOT = "pg_catalog.pg_current_snapshot()::text"


def changes(version: int) -> str:
    """What was committed since the snapshot $1, by that version of the log's reader. With 0, nothing."""
    if not version:
        return "nullif($1::text, $1::text)"
    # If the snapshot is the same, no transaction has ended since.
    read = f"pgfresh_log.read_v{version}($1::text::pg_catalog.pg_snapshot)"
    return f"CASE WHEN {SNAPSHOT} <> $1::text THEN {read} END"


PREPARED = """
    SELECT transaction::text::int8 FROM pg_catalog.pg_prepared_xacts
    WHERE database = pg_catalog.current_database()
"""

IN_USE = f"EXISTS (SELECT FROM {RECORDERS} AND p.oid IN (SELECT tgfoid FROM pg_catalog.pg_trigger))"
# The newest version of the log that the database has, or 0.
VERSION = """
    SELECT coalesce(max(right(p.proname, 1)::int), 0) FROM pg_catalog.pg_proc p
    WHERE p.proname IN ('read_v1', 'read_v2') AND p.pronamespace = pg_catalog.to_regnamespace('pgfresh_log')
"""

# Writers make a mark once in 512 rows or so. Far more rows without one mean that none of them can prune.
NEGLECTED_ROWS = 16_384
_PRUNERS = {1: "prune_v1(1)", 2: "prune_v2(1, 1000000)"}
_MAY_PRUNE = "SELECT pg_catalog.has_function_privilege('pgfresh_log.prune_v{}'::regproc, 'EXECUTE')"
_PRUNE = """
    SELECT pgfresh_log.{} WHERE EXISTS (
        SELECT FROM pgfresh_log.changes
        WHERE xid > coalesce((SELECT xid FROM pgfresh_log.marks ORDER BY xid DESC LIMIT 1), '0') OFFSET $1)
"""


async def prune_if_neglected(dsn: Dsn) -> None:
    """Stands in for writers that are all SERIALIZABLE, if this role may."""
    async with bare_connection(dsn, "pgfresh probe") as connection:
        begin = f"BEGIN ISOLATION LEVEL READ COMMITTED; {dsn.set_role(local=True)}"
        await connection.execute(begin, timeout=dsn.timeout)
        version = await connection.fetchval(VERSION, timeout=dsn.timeout)
        if version and await connection.fetchval(_MAY_PRUNE.format(version), timeout=dsn.timeout):
            await connection.execute(_PRUNE.format(_PRUNERS[version]), NEGLECTED_ROWS, timeout=dsn.timeout)
        await connection.execute("COMMIT", timeout=dsn.timeout)
