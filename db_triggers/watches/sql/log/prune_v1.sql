-- Marks the present, and deletes what had been committed `keep` marks ago. It waits for no row's lock.
-- It logs the transaction that made that mark, under relation 0. A reader whose last snapshot saw this
-- transaction has also seen every deleted row; any other has to assume that it missed some.
CREATE OR REPLACE FUNCTION pgfresh_log.prune_v1(keep integer) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off SET lock_timeout = '1ms' AS $body$
DECLARE
    own xid8;
    here bigint;
    cutoff record;
    oldest xid8;
BEGIN
    -- Reading the log would make SERIALIZABLE writers conflict with each other.
    IF current_setting('transaction_isolation') = 'serializable' THEN
        RETURN false;
    END IF;
    own := pg_current_xact_id();
    here := (pg_control_system()).system_identifier;
    INSERT INTO pgfresh_log.marks VALUES (own, pg_current_snapshot(), here);
    SELECT xid, snapshot INTO cutoff FROM pgfresh_log.marks
    WHERE cluster = here AND xid < own ORDER BY xid DESC OFFSET keep - 1 LIMIT 1;
    IF NOT FOUND THEN
        RETURN false;
    END IF;

    -- Starting at the previous cutoff skips the dead rows that await VACUUM.
    WITH passed AS (
        DELETE FROM pgfresh_log.marks WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM pgfresh_log.marks WHERE xid < cutoff.xid FOR UPDATE SKIP LOCKED))
        RETURNING pg_snapshot_xmin(snapshot) AS xid)
    SELECT xid INTO oldest FROM passed ORDER BY xid LIMIT 1;
    -- Now and then, look for rows that a pruner held and then rolled back, or that a restore brought.
    IF oldest IS NULL OR hashtext(own::text) & 63 = 0 THEN
        oldest := '0';
        DELETE FROM pgfresh_log.changes WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM pgfresh_log.changes
            WHERE xid >= pg_snapshot_xmax(pg_current_snapshot()) AND xid <> own FOR UPDATE SKIP LOCKED));
        DELETE FROM pgfresh_log.marks WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM pgfresh_log.marks
            WHERE xid >= pg_snapshot_xmax(pg_current_snapshot()) AND xid <> own FOR UPDATE SKIP LOCKED));
    END IF;
    DELETE FROM pgfresh_log.changes WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM pgfresh_log.changes
        WHERE xid >= oldest AND xid < pg_snapshot_xmax(cutoff.snapshot)
          AND pg_visible_in_snapshot(xid, cutoff.snapshot)
        FOR UPDATE SKIP LOCKED));
    INSERT INTO pgfresh_log.changes VALUES (own, 0, ARRAY[cutoff.xid::text]);
    RETURN true;
EXCEPTION WHEN OTHERS THEN
    RETURN false;
END
$body$
