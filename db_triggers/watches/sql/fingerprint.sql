-- Follows members.sql. Changes whenever DDL may have changed a table's rows, or silenced its triggers.
SELECT position, pg_catalog.sha256(pg_catalog.convert_to(string_agg(concat_ws('|', oid, link,
    (SELECT concat_ws(' ', c.relfilenode, c.xmin,
                      (SELECT n.xmin FROM pg_catalog.pg_namespace n WHERE n.oid = c.relnamespace))
     FROM pg_catalog.pg_class c WHERE c.oid = member.oid),
    ARRAY(SELECT concat_ws(' ', t.oid, t.xmin, (SELECT p.xmin FROM pg_catalog.pg_proc p WHERE p.oid = t.tgfoid))
          FROM pg_catalog.pg_trigger t WHERE t.tgrelid = member.oid ORDER BY t.tgname),
    -- Renaming an enum's label changes what its rows say. Built-in types have oids below 16384.
    ARRAY(SELECT concat(a.xmin, CASE WHEN a.atttypid >= 16384 THEN ARRAY(
                     SELECT e.xmin FROM pg_catalog.pg_enum e WHERE e.enumtypid = a.atttypid ORDER BY e.oid) END)
          FROM pg_catalog.pg_attribute a
          WHERE a.attrelid = member.oid AND a.attnum > 0 ORDER BY a.attnum),
    ARRAY(SELECT p.xmin FROM pg_catalog.pg_policy p WHERE p.polrelid = member.oid ORDER BY p.polname)
), ';' ORDER BY oid, link), 'UTF8'))
FROM member
GROUP BY position
