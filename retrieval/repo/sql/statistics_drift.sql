-- How many passages the snapshot covers, and how many are new or gone since. An edit is one of each.
WITH snapshot AS (
    SELECT coalesce(max(passages), 0) AS passages, coalesce(max(last_serial), 0) AS last_serial FROM kb_statistics
)
SELECT passages, (
    SELECT greatest(count(*) FILTER (WHERE serial > last_serial),
                    abs(passages - count(*) FILTER (WHERE serial <= last_serial)))
    FROM kb_passage),
    -- Whether an old snapshot or a lock kept the last refresh from giving back the room of what it packed.
    pg_total_relation_size('kb_recent_posting') > pg_total_relation_size('kb_passage')
FROM snapshot
