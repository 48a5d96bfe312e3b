-- Creates one of the log's functions, unless it is there and sound: another role may own it.
-- It follows the declarations of `signature`, `head`, `source`, and `shared`, which lets everyone call it.
    owner regrole := (SELECT nspowner FROM pg_catalog.pg_namespace WHERE nspname = 'pgfresh_log');
    statement text;
BEGIN
    IF EXISTS (SELECT FROM pg_catalog.pg_proc
               WHERE oid = pg_catalog.to_regprocedure(signature) AND prosrc = source AND proowner = owner
                 AND prosecdef = (head ~ 'SECURITY DEFINER')) THEN
        RETURN;
    END IF;
    EXECUTE head || pg_catalog.quote_literal(source);
    -- It belongs to the log's owner, whoever adds it.
    FOR statement IN
        WITH made AS (SELECT * FROM pg_catalog.pg_proc WHERE oid = pg_catalog.to_regprocedure(signature))
        SELECT concat('REVOKE ALL ON FUNCTION ', signature, ' FROM ',
                      coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC'))
        FROM made, pg_catalog.aclexplode(coalesce(proacl, pg_catalog.acldefault('f', proowner))) a
        WHERE a.grantee <> proowner
        UNION ALL
        SELECT concat('GRANT EXECUTE ON FUNCTION ', signature, ' TO PUBLIC') WHERE shared
        UNION ALL
        SELECT concat('ALTER FUNCTION ', signature, ' OWNER TO ', owner) FROM made WHERE proowner <> owner
    LOOP
        EXECUTE statement;
    END LOOP;
EXCEPTION WHEN unique_violation THEN
    NULL;  -- another transaction has just created it
END
