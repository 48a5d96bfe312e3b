-- Follows members.sql. What the catalog says about each table, as JSON that any driver returns alike.
SELECT member.position, json_build_object(
    'oid', c.oid::int8,
    'schema', n.nspname,
    'name', c.relname,
    'kind', c.relkind,
    'partition', c.relispartition,
    'row_security', c.relrowsecurity,
    -- Each column's type, or NULL where equal values may differ in their bytes.
    'columns', (
        SELECT json_object_agg(a.attname, CASE WHEN l.collisdeterministic IS NOT FALSE
                                               THEN pg_catalog.format_type(a.atttypid, NULL) END)
        FROM pg_catalog.pg_attribute a
        LEFT JOIN pg_catalog.pg_collation l ON l.oid = a.attcollation
        WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped),
    'triggers', (
        SELECT json_object_agg(t.tgname, json_build_object(
            'type', t.tgtype,
            'enabled', t.tgenabled,
            'arguments', encode(t.tgargs, 'hex'),
            'source', p.prosrc,
            'cloned', t.tgparentid <> 0,
            'columns', ARRAY(
                SELECT a.attname FROM pg_catalog.pg_depend d
                JOIN pg_catalog.pg_attribute a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
                WHERE d.classid = 'pg_catalog.pg_trigger'::regclass AND d.objid = t.oid
                  AND d.refclassid = 'pg_catalog.pg_class'::regclass)))
        FROM pg_catalog.pg_trigger t JOIN pg_catalog.pg_proc p ON p.oid = t.tgfoid
        WHERE t.tgrelid = c.oid AND starts_with(p.proname, 'pgfresh_notify_')),
    -- For a view, the tables beneath it.
    'reads', CASE WHEN c.relkind = 'v' THEN ARRAY(
        WITH RECURSIVE source (oid) AS (
            SELECT c.oid
            UNION
            SELECT d.refobjid FROM source
            JOIN pg_catalog.pg_class v ON v.oid = source.oid AND v.relkind = 'v'
            JOIN pg_catalog.pg_rewrite r ON r.ev_class = v.oid
            JOIN pg_catalog.pg_depend d ON d.classid = 'pg_catalog.pg_rewrite'::regclass AND d.objid = r.oid
                                       AND d.refclassid = 'pg_catalog.pg_class'::regclass)
        SELECT b.oid::regclass::text FROM source JOIN pg_catalog.pg_class b USING (oid)
        WHERE b.relkind <> 'v' ORDER BY 1) END
)::text
FROM member
JOIN pg_catalog.pg_class c ON c.oid = member.oid
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
ORDER BY member.position, member.depth, c.relname
