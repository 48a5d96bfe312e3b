-- Gives a new relation the owner and the privileges of an older one, so that every role can do what it could.
DO $$
DECLARE
    former CONSTANT pg_class := c FROM pg_class c WHERE oid = '{former}'::regclass;
    given record;
BEGIN
    EXECUTE 'ALTER TABLE {heir} OWNER TO ' || former.relowner::regrole;
    FOR given IN SELECT * FROM aclexplode(former.relacl) LOOP
        EXECUTE concat('GRANT ', given.privilege_type, ' ON {heir} TO ',
                       coalesce(nullif(given.grantee, 0)::regrole::text, 'PUBLIC'),
                       CASE WHEN given.is_grantable THEN ' WITH GRANT OPTION' END);
    END LOOP;
END
$$;
