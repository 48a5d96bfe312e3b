-- Marks the present, and deletes about `most` rows at most of those that were committed `keep` marks ago.
-- It logs the transaction that made that mark, under relation 0. A reader whose last snapshot saw this
-- transaction has also seen every deleted row; any other has to assume that it missed some.
-- It waits for no lock. No scan starts at the oldest row, where an open transaction makes dead ones pile up.
CREATE OR REPLACE FUNCTION pgfresh_log.prune_v2(keep integer, most integer) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_indexscan = on SET enable_tidscan = on SET jit = off AS $body$
DECLARE
    own xid8 := pg_current_xact_id();
    here bigint := (pg_control_system()).system_identifier;
    pages bigint := most / 256;
    chance bigint := abs(hashfloat8(date_part('epoch', clock_timestamp()))::bigint) / 512;
    page bigint;
    cutoff record;  -- naming the table's type would wait for its lock
    earlier record;
BEGIN
    -- Reading the log would make SERIALIZABLE writers conflict with each other.
    IF current_setting('transaction_isolation') = 'serializable' THEN
        RETURN false;
    END IF;
    LOCK pgfresh_log.marks IN ROW EXCLUSIVE MODE NOWAIT;
    INSERT INTO pgfresh_log.marks VALUES (own, pg_current_snapshot(), here);
    SELECT * INTO cutoff FROM pgfresh_log.marks
    WHERE cluster = here AND xid <> own AND xid < pg_snapshot_xmax(pg_current_snapshot())
    ORDER BY xid DESC OFFSET keep - 1 LIMIT 1;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    -- Three marks back, since writers that prune at the same time choose the same cutoff.
    SELECT * INTO earlier FROM pgfresh_log.marks WHERE xid < cutoff.xid ORDER BY xid DESC OFFSET 2 LIMIT 1;

    -- What was committed between the two marks. Also a few pages at random, for rows that a pruner held and
    -- then rolled back, and for those that a restore brought with another cluster's transaction ids.
    page := pages * mod(chance, pg_relation_size('pgfresh_log.changes') / 8192 / pages + 1);
    DELETE FROM pgfresh_log.changes WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM pgfresh_log.changes
        WHERE ctid = ANY (ARRAY(
            (SELECT ctid FROM pgfresh_log.changes
             WHERE xid >= pg_snapshot_xmax(earlier.snapshot) AND xid < pg_snapshot_xmax(cutoff.snapshot)
             UNION ALL
             SELECT ctid FROM pgfresh_log.changes WHERE xid = ANY (ARRAY(SELECT pg_snapshot_xip(earlier.snapshot)))
             LIMIT most)
            UNION ALL
            SELECT ctid FROM pgfresh_log.changes
            WHERE ctid >= concat('(', page, ',0)')::tid AND ctid < concat('(', page + pages, ',0)')::tid))
          AND (pg_visible_in_snapshot(xid, cutoff.snapshot)
               OR xid >= pg_snapshot_xmax(pg_current_snapshot()) AND xid <> own)
        FOR UPDATE SKIP LOCKED));
    page := pages * mod(chance, pg_relation_size('pgfresh_log.marks') / 8192 / pages + 1);
    DELETE FROM pgfresh_log.marks WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM pgfresh_log.marks
        WHERE ctid >= concat('(', page, ',0)')::tid AND ctid < concat('(', page + pages, ',0)')::tid
          AND (xid < earlier.xid OR xid >= pg_snapshot_xmax(pg_current_snapshot()) AND xid <> own)
        FOR UPDATE SKIP LOCKED));
    INSERT INTO pgfresh_log.changes VALUES (own, 0, ARRAY[cutoff.xid::text]);
    RETURN true;
EXCEPTION WHEN OTHERS THEN
    RETURN false;
END
$body$
