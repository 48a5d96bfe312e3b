-- The relations named by $1 (schemas, or NULL) and $2 (names), with their partitions and children, and all
-- that a view reads: relations, functions, and what the bodies of SQL-standard functions read in turn.
-- Catalog joins need no privilege and wait for no lock, unlike to_regclass and pg_partition_tree.
WITH RECURSIVE reached (position, class, oid, role, link) AS (
    SELECT wanted.position, c.tableoid, c.oid, 'named', ''
    FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS wanted (schema, name, position)
    JOIN pg_catalog.pg_class c ON c.relname = wanted.name::name
    WHERE CASE WHEN wanted.schema IS NULL THEN pg_catalog.pg_table_is_visible(c.oid)
               ELSE c.relnamespace = (SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = wanted.schema)
          END
    UNION
    SELECT reached.position, next.*
    FROM reached, LATERAL (
        SELECT reached.class, i.inhrelid, 'child', i.xmin::text
        FROM pg_catalog.pg_inherits i
        WHERE reached.class = 'pg_catalog.pg_class'::regclass AND i.inhparent = reached.oid
        UNION ALL
        SELECT d.refclassid, d.refobjid, 'read', ''
        FROM pg_catalog.pg_class v
        JOIN pg_catalog.pg_rewrite r ON r.ev_class = v.oid AND r.ev_type = '1'
        JOIN pg_catalog.pg_depend d ON d.classid = r.tableoid AND d.objid = r.oid
        WHERE reached.class = v.tableoid AND v.oid = reached.oid AND v.relkind = 'v' AND d.refobjid <> v.oid
        UNION ALL
        SELECT d.refclassid, d.refobjid, 'read', ''
        FROM pg_catalog.pg_depend d
        WHERE reached.class IN ('pg_catalog.pg_proc'::regclass, 'pg_catalog.pg_operator'::regclass)
          AND d.classid = reached.class AND d.objid = reached.oid
    ) AS next
), member AS (
    SELECT * FROM reached WHERE class = 'pg_catalog.pg_class'::regclass
)
