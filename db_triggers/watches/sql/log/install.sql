-- Creates what is missing of the log, and a watch's trigger function. What is sound is left alone, as another
-- role may own it. It follows the declarations of `storage`, `names`, `heads` and `sources`.
    statement text;
BEGIN
    -- Keeps an uninstall from removing the log before this transaction's triggers can be seen.
    PERFORM pg_catalog.pg_advisory_xact_lock_shared(1885824627, 0);
    IF (SELECT count(*) FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
        WHERE n.nspname = 'pgfresh_log' AND c.relname IN ('changes', 'marks', 'bell', 'secret')) < 4 THEN
        -- If two transactions create the same thing, the second waits for the first and then fails.
        BEGIN
            IF NOT EXISTS (SELECT FROM pg_catalog.pg_namespace WHERE nspname = 'pgfresh_log') THEN
                CREATE SCHEMA pgfresh_log;
            END IF;
            GRANT USAGE ON SCHEMA pgfresh_log TO PUBLIC;
            EXECUTE storage;
            -- Whoever can create or drop things in the schema can have the triggers run their code. So all
            -- of the log belongs to the schema's owner, and what default privileges gave away is taken back.
            FOR statement IN
                SELECT concat('ALTER TABLE ', c.oid::regclass, ' OWNER TO ', n.nspowner::regrole)
                FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
                WHERE n.nspname = 'pgfresh_log' AND c.relkind IN ('r', 'S') AND c.relowner <> n.nspowner
            LOOP
                EXECUTE statement;
            END LOOP;
            FOR statement IN
                SELECT concat('REVOKE CREATE ON SCHEMA pgfresh_log FROM ',
                              coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC'), ' CASCADE')
                FROM pg_catalog.pg_namespace n, pg_catalog.aclexplode(n.nspacl) a
                WHERE n.nspname = 'pgfresh_log' AND a.grantee <> n.nspowner AND a.privilege_type = 'CREATE'
                UNION
                SELECT concat('REVOKE ALL ON ', c.oid::regclass, ' FROM ',
                              coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC'))
                FROM pg_catalog.pg_class c, pg_catalog.aclexplode(c.relacl) a
                WHERE c.relnamespace = 'pgfresh_log'::regnamespace AND a.grantee <> c.relowner
            LOOP
                EXECUTE statement;
            END LOOP;
        EXCEPTION WHEN unique_violation OR duplicate_schema THEN
            NULL;
        END;
    END IF;

    FOR i IN 1 .. cardinality(names) LOOP
        CONTINUE WHEN EXISTS (
            SELECT FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = p.pronamespace
            WHERE n.nspname = 'pgfresh_log' AND p.proname = names[i]::name AND p.prosrc = sources[i]);
        BEGIN
            EXECUTE heads[i] || pg_catalog.quote_literal(sources[i]);
            -- Only readers' functions are open to all. Each belongs to the log's owner, whoever adds it.
            FOR statement IN
                WITH made AS (
                    SELECT p.oid::regprocedure AS name, p.proowner,
                           p.proname IN ('read_v1', 'tripwire_v1', 'residue_v1') AS open,
                           coalesce(p.proacl, pg_catalog.acldefault('f', p.proowner)) AS acl
                    FROM pg_catalog.pg_proc p
                    WHERE p.pronamespace = 'pgfresh_log'::regnamespace AND p.proname = names[i]::name)
                SELECT DISTINCT concat('REVOKE ALL ON FUNCTION ', name, ' FROM ',
                                       coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC'))
                FROM made, pg_catalog.aclexplode(acl) a WHERE NOT open AND a.grantee <> proowner
                UNION ALL
                SELECT concat('GRANT EXECUTE ON FUNCTION ', name, ' TO PUBLIC') FROM made WHERE open
                UNION ALL
                SELECT concat('ALTER FUNCTION ', name, ' OWNER TO ', n.nspowner::regrole)
                FROM made, pg_catalog.pg_namespace n WHERE n.nspname = 'pgfresh_log' AND n.nspowner <> proowner
            LOOP
                EXECUTE statement;
            END LOOP;
        EXCEPTION WHEN unique_violation THEN
            NULL;
        END;
    END LOOP;
END
