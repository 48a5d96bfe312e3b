-- The log's size and owner, whether this role can count its rows, whether a watch uses it, and the statements
-- that would close it to other roles.
-- A restore with --no-acl, for one, opens every function to everybody.
SELECT pg_catalog.pg_total_relation_size(l.oid), l.relowner::regrole::text,
       pg_catalog.has_table_privilege(l.oid, 'SELECT') AND NOT pg_catalog.pg_is_in_recovery(),
       EXISTS (SELECT FROM {recorders} AND p.oid IN (SELECT tgfoid FROM pg_catalog.pg_trigger)),
       ARRAY(SELECT concat('REVOKE ALL ON FUNCTION ', p.oid::regprocedure, ' FROM PUBLIC')
             FROM {recorders} AND pg_catalog.has_function_privilege('public', p.oid, 'EXECUTE')
             UNION
             SELECT concat('REVOKE ALL ON ', c.oid::regclass, ' FROM ',
                           coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC'))
             FROM pg_catalog.pg_class c, pg_catalog.aclexplode(c.relacl) a
             WHERE c.relnamespace = n.oid AND a.grantee <> c.relowner AND a.privilege_type <> 'SELECT'
             UNION
             SELECT concat('REVOKE CREATE ON SCHEMA pgfresh_log FROM ',
                           coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC'))
             FROM pg_catalog.aclexplode(n.nspacl) a
             WHERE a.grantee <> l.relowner AND a.privilege_type = 'CREATE')
FROM pg_catalog.pg_namespace n
JOIN pg_catalog.pg_class l ON l.relnamespace = n.oid AND l.relname = 'changes'
WHERE n.nspname = 'pgfresh_log'
