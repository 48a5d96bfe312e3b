-- Creates what is missing of the log's storage, and locks nothing that is there.
-- It is unlogged, so it adds no WAL and no publication takes it along.
DECLARE
    names name[] := '{changes, marks, bell_v2, secret_v2}';
    present oid[] := ARRAY(SELECT oid FROM pg_catalog.pg_class
                           WHERE relname = ANY (names) AND relnamespace = pg_catalog.to_regnamespace('pgfresh_log'));
    unlogged text := CASE WHEN pg_catalog.current_setting('server_version_num')::int >= 150000 THEN 'UNLOGGED' END;
    statement text;
BEGIN
    -- Keeps an uninstall from removing the log before this transaction's triggers can be seen.
    PERFORM pg_catalog.pg_advisory_xact_lock_shared(1885824627, 0);
    IF pg_catalog.cardinality(present) = 4 THEN
        RETURN;
    END IF;
    BEGIN
        IF pg_catalog.to_regnamespace('pgfresh_log') IS NULL THEN
            CREATE SCHEMA pgfresh_log;
        END IF;
        GRANT USAGE ON SCHEMA pgfresh_log TO PUBLIC;
        -- Nothing is unique, so that rows which a restore brings cannot collide with those already here.
        IF pg_catalog.to_regclass('pgfresh_log.changes') IS NULL THEN
            CREATE UNLOGGED TABLE pgfresh_log.changes (xid xid8 NOT NULL, relation oid NOT NULL, scopes text[] NOT NULL)
            WITH (vacuum_truncate = false);
            CREATE INDEX changes_xid ON pgfresh_log.changes (xid);
            ALTER TABLE pgfresh_log.changes REPLICA IDENTITY FULL;
        END IF;
        -- Points in the log's past, up to which it can be pruned.
        IF pg_catalog.to_regclass('pgfresh_log.marks') IS NULL THEN
            CREATE UNLOGGED TABLE pgfresh_log.marks (xid xid8 NOT NULL, snapshot pg_snapshot NOT NULL, cluster bigint NOT NULL)
            WITH (vacuum_truncate = false);
            CREATE INDEX marks_xid ON pgfresh_log.marks (xid);
            ALTER TABLE pgfresh_log.marks REPLICA IDENTITY FULL;
        END IF;
        -- Each sequence only holds a number; see tend_v2.
        EXECUTE concat('CREATE ', unlogged, ' SEQUENCE IF NOT EXISTS pgfresh_log.bell_v2');
        EXECUTE concat('CREATE ', unlogged, ' SEQUENCE IF NOT EXISTS pgfresh_log.secret_v2');

        -- Whoever can create or drop things in the schema can have the triggers run their code. So all
        -- of the log belongs to the schema's owner, and what default privileges gave away is taken back.
        FOR statement IN
            WITH made AS (
                SELECT c.oid::regclass AS name, c.relowner, c.relacl, n.nspowner
                FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
                WHERE n.nspname = 'pgfresh_log' AND c.relname = ANY (names) AND c.oid <> ALL (present))
            SELECT concat('REVOKE ALL ON ', name, ' FROM ', coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC'))
            FROM made, pg_catalog.aclexplode(relacl) a WHERE a.grantee <> relowner
            UNION ALL
            SELECT concat('ALTER TABLE ', name, ' OWNER TO ', nspowner::regrole) FROM made WHERE relowner <> nspowner
            UNION ALL
            SELECT concat('REVOKE CREATE ON SCHEMA pgfresh_log FROM ',
                          coalesce(nullif(a.grantee, 0)::regrole::text, 'PUBLIC'), ' CASCADE')
            FROM pg_catalog.pg_namespace n, pg_catalog.aclexplode(n.nspacl) a
            WHERE n.nspname = 'pgfresh_log' AND a.grantee <> n.nspowner AND a.privilege_type = 'CREATE'
        LOOP
            EXECUTE statement;
        END LOOP;
        -- The trigger takes the bell as proof that the table is there.
        ALTER SEQUENCE pgfresh_log.bell_v2 OWNED BY pgfresh_log.changes.xid;
    -- If two transactions create the same thing, the second waits for the first and then fails.
    EXCEPTION WHEN unique_violation OR duplicate_schema THEN
        NULL;
    END;
END
