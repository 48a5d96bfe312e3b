-- The log's size and owner, whether this role can count its rows, the statements that would close it to other
-- roles, whether a watch uses it, and the grants without which a table's owner cannot add a partition.
-- A restore with --no-acl, for one, opens every function to everybody.
SELECT pg_catalog.pg_total_relation_size(l.oid), l.relowner::regrole::text,
       pg_catalog.has_table_privilege(l.oid, 'SELECT') AND NOT pg_catalog.pg_is_in_recovery(),
       ARRAY(SELECT concat('REVOKE ALL ON FUNCTION ', p.oid::regprocedure, ' FROM PUBLIC')
             FROM pg_catalog.pg_proc p
             WHERE p.pronamespace = n.oid AND starts_with(p.proname, 'record_')
               AND pg_catalog.has_function_privilege('public', p.oid, 'EXECUTE')
             UNION
             SELECT concat('REVOKE ALL ON ', c.oid::regclass, ' FROM ',
                           coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC'))
             FROM pg_catalog.pg_class c, pg_catalog.aclexplode(c.relacl) a
             WHERE c.relnamespace = n.oid AND a.grantee <> c.relowner AND a.privilege_type <> 'SELECT'
             UNION
             SELECT concat('REVOKE CREATE ON SCHEMA pgfresh_log FROM ',
                           coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC'))
             FROM pg_catalog.aclexplode(n.nspacl) a
             WHERE a.grantee <> l.relowner AND a.privilege_type = 'CREATE'),
       EXISTS (SELECT FROM pg_catalog.pg_trigger t JOIN pg_catalog.pg_proc p ON p.oid = t.tgfoid
               WHERE p.pronamespace = n.oid),
       ARRAY(SELECT DISTINCT concat('GRANT EXECUTE ON FUNCTION ', p.oid::regprocedure, ' TO ', c.relowner::regrole)
             FROM pg_catalog.pg_trigger t JOIN pg_catalog.pg_proc p ON p.oid = t.tgfoid
             JOIN pg_catalog.pg_class c ON c.oid = t.tgrelid
             WHERE p.pronamespace = n.oid AND c.relkind = 'p'
               AND NOT pg_catalog.has_function_privilege(c.relowner, p.oid, 'EXECUTE'))
FROM pg_catalog.pg_namespace n
JOIN pg_catalog.pg_class l ON l.relnamespace = n.oid AND l.relname = 'changes'
WHERE n.nspname = 'pgfresh_log'
