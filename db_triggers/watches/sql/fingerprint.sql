-- Follows members.sql. For each name, a digest that changes whenever DDL may have changed its rows or
-- silenced its triggers, and the relations, functions and types whose catalog entries went into that.
, ours (position, oid, logs) AS (
    SELECT DISTINCT member.position, t.tgfoid, t.logs
    FROM member, LATERAL (
        SELECT t.tgfoid, (SELECT p.proname ~ '^(pgfresh_)?record_' FROM pg_catalog.pg_proc p
                          WHERE p.oid = t.tgfoid) AS logs
        FROM pg_catalog.pg_trigger t
        WHERE t.tgrelid = member.oid AND starts_with(t.tgname, 'pgfresh_') OFFSET 0) AS t
), log (class, oid, state) AS MATERIALIZED (
    SELECT c.tableoid, c.oid, concat_ws(' ', c.relfilenode, c.xmin, n.xmin)
    FROM pg_catalog.pg_namespace n JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid
    WHERE n.nspname = 'pgfresh_log' AND c.relname = 'changes'
    UNION ALL
    SELECT p.tableoid, p.oid, p.xmin::text
    FROM pg_catalog.pg_namespace n JOIN pg_catalog.pg_proc p ON p.pronamespace = n.oid
    WHERE n.nspname = 'pgfresh_log' AND p.proname = ANY ({log_functions})
), used_type (position, oid) AS (
    -- Renaming an enum's label or a composite's attribute changes what rows say, however deep it lies.
    -- Built-in types have oids below 16384.
    SELECT member.position, a.atttypid
    FROM member, LATERAL (SELECT atttypid FROM pg_catalog.pg_attribute
                          WHERE attrelid = member.oid AND attnum > 0 AND atttypid >= 16384 OFFSET 0) AS a
    UNION
    SELECT position, oid FROM reached WHERE class = 'pg_catalog.pg_type'::regclass
    UNION
    SELECT used_type.position, part.oid
    FROM used_type, LATERAL (
        SELECT unnest(ARRAY[t.typbasetype, t.typelem]
                      || ARRAY(SELECT rngsubtype FROM pg_catalog.pg_range WHERE rngtypid = t.oid)
                      || ARRAY(SELECT atttypid FROM pg_catalog.pg_attribute
                               WHERE attrelid = t.typrelid AND attnum > 0))
        FROM pg_catalog.pg_type t WHERE t.oid = used_type.oid) AS part (oid)
    WHERE part.oid >= 16384
), part (position, class, oid, state) AS (
    SELECT position, class, oid, concat_ws('|', link,
        (SELECT concat_ws(' ', c.relfilenode, c.xmin,
                          (SELECT n.xmin FROM pg_catalog.pg_namespace n WHERE n.oid = c.relnamespace))
         FROM pg_catalog.pg_class c WHERE c.oid = member.oid),
        ARRAY(SELECT concat_ws(' ', t.oid, t.xmin)
              FROM pg_catalog.pg_trigger t WHERE t.tgrelid = member.oid ORDER BY t.tgname),
        ARRAY(SELECT a.xmin FROM pg_catalog.pg_attribute a
              WHERE a.attrelid = member.oid AND a.attnum > 0 ORDER BY a.attnum),
        ARRAY(SELECT p.xmin FROM pg_catalog.pg_policy p WHERE p.polrelid = member.oid ORDER BY p.polname),
        ARRAY(SELECT r.xmin FROM pg_catalog.pg_rewrite r WHERE r.ev_class = member.oid ORDER BY r.rulename))
    FROM member
    UNION ALL
    SELECT position, 'pg_catalog.pg_proc'::regclass, oid,
           (SELECT p.xmin::text FROM pg_catalog.pg_proc p WHERE p.oid = called.oid)
    FROM (SELECT position, oid FROM ours
          UNION SELECT position, oid FROM reached WHERE class = 'pg_catalog.pg_proc'::regclass) AS called
    UNION ALL
    SELECT position, 'pg_catalog.pg_type'::regclass, oid, concat(
        ARRAY(SELECT e.xmin FROM pg_catalog.pg_enum e WHERE e.enumtypid = used_type.oid ORDER BY e.oid),
        ARRAY(SELECT a.xmin FROM pg_catalog.pg_type t JOIN pg_catalog.pg_attribute a ON a.attrelid = t.typrelid
              WHERE t.oid = used_type.oid AND a.attnum > 0 ORDER BY a.attnum))
    FROM used_type
    UNION ALL
    SELECT ours.position, log.* FROM ours, log WHERE ours.logs
)
SELECT position,
       pg_catalog.sha256(pg_catalog.convert_to(
           string_agg(concat_ws('|', oid, state), ';' ORDER BY class, oid, state), 'UTF8')),
       array_agg(oid) FILTER (WHERE class = 'pg_catalog.pg_class'::regclass),
       array_agg(oid) FILTER (WHERE class = 'pg_catalog.pg_proc'::regclass),
       array_agg(oid) FILTER (WHERE class = 'pg_catalog.pg_type'::regclass),
       (pg_catalog.current_schemas(false))[1]::text
FROM part
GROUP BY position
