-- Follows every change to the watches. It removes the trigger functions that no watch uses, and with the last
-- of them the log itself. Then it runs what is due. It leaves to others whatever this role may not do.
DECLARE
    statement text;
    versions text[];
BEGIN
    BEGIN
        IF pg_catalog.pg_try_advisory_xact_lock(1885824627, 0) THEN
            FOR statement IN
                SELECT concat('DROP FUNCTION ', p.oid::regprocedure) FROM {recorders}
                AND pg_catalog.pg_has_role(p.proowner, 'USAGE') AND NOT EXISTS (
                    SELECT FROM pg_catalog.pg_depend WHERE refclassid = p.tableoid AND refobjid = p.oid)
            LOOP
                EXECUTE statement;
            END LOOP;
            versions := ARRAY(SELECT right(p.proname, 2) FROM {recorders});
            -- Its reader stays, as a listener may be about to call it.
            IF 'v1' <> ALL (versions) AND pg_catalog.to_regproc('pgfresh_log.append_v1') IS NOT NULL THEN
                DROP FUNCTION IF EXISTS pgfresh_log.append_v1, pgfresh_log.append_unseen_v1, pgfresh_log.ring_v1,
                    pgfresh_log.prune_v1;
                DROP SEQUENCE IF EXISTS pgfresh_log.bell, pgfresh_log.secret;
            END IF;
            IF versions = '{}' AND pg_catalog.to_regnamespace('pgfresh_log') IS NOT NULL THEN
                DROP FUNCTION IF EXISTS pgfresh_log.tend_v2, pgfresh_log.prune_v2, pgfresh_log.read_v2,
                    pgfresh_log.read_v1, pgfresh_log.tripwire_v1, pgfresh_log.residue_v1;
                DROP TABLE IF EXISTS pgfresh_log.changes, pgfresh_log.marks;
                DROP SEQUENCE IF EXISTS pgfresh_log.secret_v2;
                -- A schema that an administrator made for this role could not be made again.
                IF pg_catalog.has_database_privilege(pg_catalog.current_database(), 'CREATE') THEN
                    DROP SCHEMA pgfresh_log;
                END IF;
            END IF;
        END IF;
    EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege OR lock_not_available THEN
        NULL;
    END;
    IF pg_catalog.pg_has_role(
            (SELECT nspowner FROM pg_catalog.pg_namespace WHERE nspname = 'pgfresh_log'), 'USAGE') THEN
        FOR statement IN
{due}
        LOOP
            EXECUTE statement;
        END LOOP;
    END IF;
END
