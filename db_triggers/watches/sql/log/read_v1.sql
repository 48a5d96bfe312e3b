-- What was committed after the snapshot `since`, as JSON: the scopes under each relation's oid. An entry
-- under 0 means that rows were pruned unread. Being STABLE, it reads in its caller's snapshot.
-- Scopes go only to a role that can read every row of the table. Others are told "the whole table".
CREATE OR REPLACE FUNCTION pgfresh_log.read_v1(since pg_snapshot) RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $body$
DECLARE
    reader name;
BEGIN
    -- The usual case, and much cheaper to find out than the query below is to start.
    PERFORM FROM pgfresh_log.changes WHERE xid >= pg_snapshot_xmin(since) LIMIT 1;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    reader := coalesce(nullif(current_setting('role'), 'none'), session_user);
    RETURN (
        SELECT json_object_agg(relation, CASE WHEN scopes <> '{*}' AND (
            SELECT bool_or(has_table_privilege(reader, c.oid, 'SELECT')
                           AND has_schema_privilege(reader, c.relnamespace, 'USAGE'))
                   AND NOT bool_or(c.relrowsecurity)
            FROM pg_class c
            WHERE c.oid = ANY (relation || ARRAY(SELECT pg_partition_ancestors(relation)::oid))
        ) THEN scopes ELSE '{*}' END)
        FROM (
            SELECT relation, array_agg(DISTINCT scope COLLATE "C") AS scopes
            FROM (
                SELECT relation, unnest(scopes) AS scope FROM pgfresh_log.changes
                WHERE xid >= pg_snapshot_xmax(since) AND xid < pg_snapshot_xmax(pg_current_snapshot())
                UNION ALL
                SELECT relation, unnest(scopes) FROM pgfresh_log.changes
                WHERE xid = ANY (ARRAY(SELECT pg_snapshot_xip(since)))
            ) AS committed
            WHERE CASE WHEN relation = 0 THEN NOT pg_visible_in_snapshot(scope::xid8, since) ELSE true END
            GROUP BY relation
        ) AS changed);
END
$body$
