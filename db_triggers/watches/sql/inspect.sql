-- Follows members.sql. What the catalog says about each table, as JSON that any driver returns alike.
, managed (oid, extension) AS MATERIALIZED (
    -- Citus's tables and TimescaleDB's hypertables. Their catalogs may not exist, so the queries are text,
    -- and ts_stat is the one function that runs such a query in every build of PostgreSQL.
    SELECT (pg_catalog.ts_stat(known.query)).word::oid, known.extension
    FROM (VALUES
        ('Citus', 'pg_catalog', 'pg_dist_partition',
         'SELECT logicalrelid::oid::text::tsvector FROM pg_catalog.pg_dist_partition'),
        ('TimescaleDB', '_timescaledb_catalog', 'hypertable',
         'SELECT c.oid::text::tsvector FROM _timescaledb_catalog.hypertable h
          JOIN pg_catalog.pg_namespace n ON n.nspname = h.schema_name
          JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = h.table_name')
    ) AS known (extension, schema, name, query)
    JOIN pg_catalog.pg_namespace n ON n.nspname = known.schema::name
    JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = known.name::name
    WHERE pg_catalog.has_schema_privilege(n.oid, 'USAGE') AND pg_catalog.has_table_privilege(c.oid, 'SELECT')
), log AS MATERIALIZED (
    SELECT s.oid AS schema, s.nspowner AS owner,
           pg_catalog.has_table_privilege(s.nspowner, l.oid, 'INSERT')
               AND pg_catalog.has_schema_privilege(s.nspowner, s.oid, 'USAGE') AS writable,
           -- The code of its functions and the rest of its storage, if this role can read it.
           (SELECT json_object_agg(name, state) FROM (
                SELECT p.proname, encode(pg_catalog.sha256(pg_catalog.convert_to(
                    regexp_replace(p.prosrc, E'--.*|\\s', '', 'gn'), 'UTF8')), 'hex')
                FROM pg_catalog.pg_proc p
                WHERE p.pronamespace = s.oid AND p.proname = ANY ({log_functions})
                  AND (p.proname !~ '^read_' OR pg_catalog.has_function_privilege(p.oid, 'EXECUTE'))
                UNION ALL
                SELECT relname, 'stored' FROM pg_catalog.pg_class
                WHERE relnamespace = s.oid AND relname IN ('marks', 'bell_v2', 'secret_v2')) AS part (name, state)
            WHERE l.oid IS NOT NULL AND pg_catalog.has_schema_privilege(s.oid, 'USAGE')) AS parts
    FROM pg_catalog.pg_namespace s
    LEFT JOIN pg_catalog.pg_class l ON l.relnamespace = s.oid AND l.relname = 'changes'
    WHERE s.nspname = 'pgfresh_log'
)
SELECT member.position, json_build_object(
    'oid', c.oid::int8,
    'schema', n.nspname,
    'name', c.relname,
    'kind', c.relkind,
    'partition', c.relispartition,
    'extension', (SELECT min(extension) FROM managed WHERE managed.oid = c.oid),
    'row_security', c.relrowsecurity,
    -- Each column's type, or NULL where equal values may differ in their bytes, or a trigger reads no value.
    'columns', (
        SELECT json_object_agg(a.attname, CASE WHEN l.collisdeterministic IS NOT FALSE AND a.attgenerated <> 'v'
                                               THEN pg_catalog.format_type(a.atttypid, NULL) END)
        FROM pg_catalog.pg_attribute a
        LEFT JOIN pg_catalog.pg_collation l ON l.oid = a.attcollation
        WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped),
    'virtual', ARRAY(SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v'),
    'triggers', (
        SELECT json_object_agg(t.tgname, json_build_object(
            'name', t.tgname,
            'type', t.tgtype,
            'enabled', t.tgenabled,
            'arguments', encode(t.tgargs, 'hex'),
            'source', p.prosrc,
            -- Of the log's functions; 0 for NOTIFY.
            'version', CASE WHEN p.pronamespace = log.schema THEN 1
                            WHEN starts_with(p.proname, 'pgfresh_record_') THEN 2 ELSE 0 END,
            -- A function that cannot write to the log lets the write go on without.
            'may_log', p.pronamespace = log.schema OR (p.prosecdef AND p.proowner = log.owner AND log.writable),
            'comment', pg_catalog.obj_description(t.oid, 'pg_trigger'),
            'cloned', t.tgparentid <> 0,
            'columns', ARRAY(
                SELECT a.attname FROM pg_catalog.pg_depend d
                JOIN pg_catalog.pg_attribute a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
                WHERE d.classid = 'pg_catalog.pg_trigger'::regclass AND d.objid = t.oid
                  AND d.refclassid = 'pg_catalog.pg_class'::regclass)))
        FROM pg_catalog.pg_trigger t JOIN pg_catalog.pg_proc p ON p.oid = t.tgfoid
        WHERE t.tgrelid = c.oid AND starts_with(t.tgname, 'pgfresh_')
          AND (p.proname ~ '^pgfresh_(notify|record)_' OR p.pronamespace = log.schema)),
    'role', member.role,
    'parents', ARRAY(SELECT inhparent::int8 FROM pg_catalog.pg_inherits WHERE inhrelid = c.oid),
    'log', log.parts
)::text
FROM member
JOIN pg_catalog.pg_class c ON c.oid = member.oid
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN log ON true
ORDER BY member.position, member.role <> 'named', c.relname
