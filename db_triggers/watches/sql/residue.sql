-- The part of the fingerprint whose changes invalidate no relation's plans, and so pass the tripwire:
-- functions ($2), types ($3), and names ($4) that a new table could take or shadow.
concat(
    pg_catalog.current_schemas(false),
    ARRAY(SELECT p.xmin FROM pg_catalog.pg_proc p WHERE p.oid = ANY ($2::oid[]) ORDER BY p.oid),
    ARRAY(SELECT e.xmin FROM pg_catalog.pg_enum e WHERE e.enumtypid = ANY ($3::oid[]) ORDER BY e.oid),
    ARRAY(SELECT a.xmin FROM pg_catalog.pg_type t JOIN pg_catalog.pg_attribute a ON a.attrelid = t.typrelid
          WHERE t.oid = ANY ($3::oid[]) AND a.attnum > 0 ORDER BY a.attrelid, a.attnum),
    ARRAY(SELECT concat(c.oid, ' ', c.xmin) FROM pg_catalog.pg_class c
          WHERE c.relname = ANY ($4::name[]) AND c.relpersistence <> 't' ORDER BY c.oid))
