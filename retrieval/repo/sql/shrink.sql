-- VACUUM gives back the pages of a table that was emptied, but never those of its index.
DO $$
BEGIN
    IF pg_indexes_size('kb_recent_posting') > 4 * pg_relation_size('kb_recent_posting') + 100000 THEN
        -- Searches would queue behind a longer wait.
        SET LOCAL lock_timeout = '200ms';
        REINDEX TABLE kb_recent_posting;
    END IF;
EXCEPTION WHEN lock_not_available OR insufficient_privilege THEN
    NULL;
END
$$
