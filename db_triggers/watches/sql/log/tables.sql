-- The log's storage. It is unlogged, so it adds no WAL and no publication takes it along.
-- Nothing is unique, so that rows which a restore brings cannot collide with those already here.
CREATE UNLOGGED TABLE IF NOT EXISTS pgfresh_log.changes (
    xid xid8 NOT NULL,
    relation oid NOT NULL,
    scopes text[] NOT NULL
) WITH (vacuum_truncate = false);
CREATE INDEX IF NOT EXISTS changes_xid ON pgfresh_log.changes (xid);
ALTER TABLE pgfresh_log.changes REPLICA IDENTITY FULL;

-- Points in the log's past, up to which it can be pruned.
CREATE UNLOGGED TABLE IF NOT EXISTS pgfresh_log.marks (
    xid xid8 NOT NULL,
    snapshot pg_snapshot NOT NULL,
    cluster bigint NOT NULL
) WITH (vacuum_truncate = false);
CREATE INDEX IF NOT EXISTS marks_xid ON pgfresh_log.marks (xid);
ALTER TABLE pgfresh_log.marks REPLICA IDENTITY FULL;

-- Holds the time, in milliseconds, up to which the bell's allowance is spent.
CREATE SEQUENCE IF NOT EXISTS pgfresh_log.bell;

-- Holds a random number, which hides a transaction's notes from its writer.
CREATE SEQUENCE IF NOT EXISTS pgfresh_log.secret;
