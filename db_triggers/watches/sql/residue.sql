-- The part of the fingerprint whose changes invalidate no relation's plans, and so pass the tripwire:
-- functions, types, and names that a new table could take or shadow.
concat(
    ARRAY(SELECT p.xmin FROM pg_catalog.pg_proc p WHERE p.oid = ANY ({functions}::oid[]) ORDER BY p.oid),
    ARRAY(SELECT e.xmin FROM pg_catalog.pg_enum e WHERE e.enumtypid = ANY ({types}::oid[]) ORDER BY e.oid),
    ARRAY(SELECT a.xmin FROM pg_catalog.pg_type t JOIN pg_catalog.pg_attribute a ON a.attrelid = t.typrelid
          WHERE t.oid = ANY ({types}::oid[]) AND a.attnum > 0 ORDER BY a.attrelid, a.attnum),
    ARRAY(SELECT concat(c.oid, ' ', c.xmin) FROM pg_catalog.pg_class c
          WHERE c.relname = ANY ({names}::name[]) AND c.relpersistence <> 't' ORDER BY c.oid))
