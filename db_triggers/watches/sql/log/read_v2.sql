-- What was committed after the snapshot `since`, as JSON: the scopes under each relation's oid. An entry
-- under 0 means that rows were pruned unread, or are too many. Being STABLE, it reads in its caller's snapshot.
-- It looks at nothing older than `since`, and newest first, as an open transaction makes dead rows pile up.
-- Scopes go only to a role that can read every row of the table. Others are told "the whole table".
CREATE OR REPLACE FUNCTION pgfresh_log.read_v2(since pg_snapshot) RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
SET enable_bitmapscan = off SET enable_indexscan = on SET jit = off
SET plan_cache_mode = force_generic_plan AS $body$
DECLARE
    ended xid8[];
    reader name;
BEGIN
    IF pg_snapshot_xmin(since) < pg_snapshot_xmax(since) THEN
        ended := ARRAY(SELECT running FROM pg_snapshot_xip(since) AS running
                       WHERE pg_visible_in_snapshot(running, pg_current_snapshot()));
    END IF;
    -- The usual case, and much cheaper to find out than the query below is to start.
    PERFORM FROM pgfresh_log.changes WHERE xid >= pg_snapshot_xmax(since) ORDER BY xid DESC LIMIT 1;
    IF NOT FOUND AND coalesce(ended, '{}') = '{}' THEN
        RETURN NULL;
    END IF;
    reader := coalesce(nullif(current_setting('role'), 'none'), session_user);
    RETURN (
        WITH committed AS (
            (SELECT relation, scopes FROM pgfresh_log.changes
             WHERE xid >= pg_snapshot_xmax(since) AND xid < pg_snapshot_xmax(pg_current_snapshot())
             ORDER BY xid DESC)
            UNION ALL
            SELECT relation, scopes FROM pgfresh_log.changes WHERE xid = ANY (ended)
            LIMIT 16385)
        -- The first notice of pruning that `since` did not see ends the scan, well before the dead rows.
        SELECT CASE WHEN EXISTS (
            SELECT FROM committed
            WHERE CASE WHEN relation = 0 THEN NOT pg_visible_in_snapshot(scopes[1]::xid8, since) END
        ) OR EXISTS (SELECT FROM committed OFFSET 16384) THEN '{"0": ["*"]}' ELSE (
            SELECT json_object_agg(relation, CASE WHEN scopes <> '{*}' AND (
                SELECT bool_or(has_table_privilege(reader, c.oid, 'SELECT')
                               AND has_schema_privilege(reader, c.relnamespace, 'USAGE'))
                       AND NOT bool_or(c.relrowsecurity)
                FROM pg_class c
                WHERE c.oid = ANY (relation || ARRAY(SELECT pg_partition_ancestors(relation)::oid))
            ) THEN scopes ELSE '{*}' END)
            FROM (
                SELECT relation, array_agg(DISTINCT scope COLLATE "C") AS scopes
                FROM (SELECT relation, unnest(scopes) AS scope FROM committed WHERE relation <> 0) AS entry
                GROUP BY relation
            ) AS changed) END);
END
$body$
