-- The statements that bring the log's privileges and storage up to date. Every install runs them.
WITH storage AS (
    SELECT * FROM pg_catalog.pg_class
    WHERE relnamespace = pg_catalog.to_regnamespace('pgfresh_log') AND relkind IN ('r', 'S')
), dumped AS (
    SELECT c.oid, c.relacl, c.relrowsecurity FROM pg_catalog.pg_class c
    JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p') AND n.nspname !~ '^(pg_|information_schema$|pgfresh_log$)' AND NOT EXISTS (
        SELECT FROM pg_catalog.pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')
), logged AS (
    SELECT oid, relowner, relrowsecurity FROM pg_catalog.pg_class WHERE oid IN (
        SELECT tgrelid FROM pg_catalog.pg_trigger WHERE tgparentid = 0 AND tgfoid IN (SELECT p.oid FROM {recorders}))
), reader (role) AS (
    SELECT a.grantee FROM storage, pg_catalog.aclexplode(relacl) a
    WHERE relname = 'changes' AND a.privilege_type = 'SELECT' AND a.grantee NOT IN (0, relowner)
), onlooker (role) AS (
    -- The log would show it the scope values of rows that it may not read.
    SELECT r.oid FROM reader JOIN pg_catalog.pg_roles r ON r.oid = reader.role
    WHERE EXISTS (
        SELECT FROM logged c
        WHERE NOT pg_catalog.pg_has_role(r.oid, c.relowner, 'USAGE')
          AND (NOT pg_catalog.has_table_privilege(r.oid, c.oid, 'SELECT') OR (c.relrowsecurity AND NOT r.rolbypassrls)))
), backup (role) AS (
    -- A role that can read every row of the database and write none learns nothing from the log.
    SELECT r.oid FROM pg_catalog.pg_roles r
    WHERE r.oid IN (SELECT (pg_catalog.aclexplode(relacl)).grantee FROM dumped) AND NOT EXISTS (
        SELECT FROM dumped d
        WHERE NOT pg_catalog.has_table_privilege(r.oid, d.oid, 'SELECT') OR (d.relrowsecurity AND NOT r.rolbypassrls)
           OR pg_catalog.has_any_column_privilege(r.oid, d.oid, 'INSERT, UPDATE')
           OR pg_catalog.has_table_privilege(r.oid, d.oid, 'DELETE, TRUNCATE'))
    UNION
    -- Nor does one that owns every table that is logged.
    SELECT o.relowner FROM (SELECT DISTINCT relowner FROM logged) o
    WHERE NOT EXISTS (SELECT FROM logged c WHERE NOT pg_catalog.pg_has_role(o.relowner, c.relowner, 'USAGE'))
    UNION TABLE reader
    EXCEPT TABLE onlooker
), bound (role) AS (
    -- The roles that row security on the log would keep out.
    SELECT r.oid FROM pg_catalog.pg_roles r, storage s
    WHERE s.relname = 'changes' AND r.rolname !~ '^pg_' AND NOT r.rolbypassrls
      AND NOT pg_catalog.pg_has_role(r.oid, s.relowner, 'USAGE')
), shield (is_due) AS (
    -- No REVOKE stops a member of pg_read_all_data, but row security does. It also stops pg_dump, so if one of
    -- the backup roles would be kept out, it is left off for as long as there is no such member to keep out.
    SELECT EXISTS (SELECT FROM logged WHERE relrowsecurity) AND (
        NOT EXISTS (TABLE backup INTERSECT TABLE bound) OR EXISTS (
            SELECT FROM bound b, logged c
            WHERE c.relrowsecurity AND pg_catalog.pg_has_role(b.role, 'pg_read_all_data', 'USAGE')
              AND NOT pg_catalog.pg_has_role(b.role, c.relowner, 'USAGE')))
)
SELECT concat('ALTER TABLE pgfresh_log.changes ', CASE WHEN is_due THEN 'ENABLE' ELSE 'DISABLE' END, ' ROW LEVEL SECURITY')
FROM storage, shield WHERE relname = 'changes' AND relrowsecurity <> is_due
UNION
SELECT concat('REVOKE SELECT ON ALL ', kind, ' IN SCHEMA pgfresh_log FROM ', role::regrole, ' CASCADE')
FROM onlooker, unnest('{TABLES, SEQUENCES}'::text[]) AS kind
UNION
-- pg_dump fails at a table or a sequence that it cannot read.
SELECT concat('GRANT SELECT ON ', s.oid::regclass, ' TO ', b.role::regrole)
FROM storage s, backup b WHERE NOT pg_catalog.has_table_privilege(b.role, s.oid, 'SELECT')
UNION
-- Adding a partition copies its table's triggers, which takes the right to run their function.
SELECT concat('GRANT EXECUTE ON FUNCTION ', p.oid::regprocedure, ' TO ', c.relowner::regrole)
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_trigger t ON t.tgrelid = c.oid, {recorders}
  AND p.oid = t.tgfoid AND c.relkind = 'p' AND NOT pg_catalog.has_function_privilege(c.relowner, p.oid, 'EXECUTE')
UNION
-- PostgreSQL 14 has no unlogged sequences, and a publication of all sequences takes along any other.
SELECT concat('ALTER SEQUENCE ', oid::regclass, ' SET UNLOGGED') FROM storage
WHERE relname ~ '_v2$' AND relpersistence = 'p' AND pg_catalog.current_setting('server_version_num')::int >= 150000
