"""The change log as a listener reads it: in one statement, together with that statement's snapshot."""

from db_triggers.state.changes import Change

# What a writer's NOTIFY says to have the log read now.
BELL = Change("pgfresh_log.changes")

SNAPSHOT = "pg_catalog.pg_current_snapshot()::text"
# $1 is the previous snapshot. If it is the same, no transaction has ended since.
CHANGES = f"CASE WHEN {SNAPSHOT} <> $1::text THEN pgfresh_log.read_v1($1::text::pg_catalog.pg_snapshot) END"
NO_CHANGES = "nullif($1::text, $1::text)"
