-- Every table that has triggers of ours in its own right, not as a partition.
SELECT DISTINCT n.nspname::text, c.relname::text
FROM pg_catalog.pg_trigger t
JOIN pg_catalog.pg_proc p ON p.oid = t.tgfoid
JOIN pg_catalog.pg_class c ON c.oid = t.tgrelid
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE t.tgparentid = 0 AND (p.proname ~ '^pgfresh_(notify|record)_'
   OR p.pronamespace = (SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = 'pgfresh_log'))
ORDER BY 1, 2
