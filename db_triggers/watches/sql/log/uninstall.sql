-- Removes the log's trigger functions that no watch uses, and with the last of them the log itself.
DECLARE
    log oid := pg_catalog.to_regnamespace('pgfresh_log');
    unused regprocedure;
BEGIN
    IF log IS NULL OR NOT pg_catalog.pg_try_advisory_xact_lock(1885824627, 0) THEN
        RETURN;
    END IF;
    FOR unused IN
        SELECT p.oid FROM pg_catalog.pg_proc p
        WHERE p.pronamespace = log AND starts_with(p.proname, 'record_') AND NOT EXISTS (
            SELECT FROM pg_catalog.pg_depend WHERE refclassid = p.tableoid AND refobjid = p.oid)
    LOOP
        EXECUTE concat('DROP FUNCTION ', unused);
    END LOOP;
    IF EXISTS (SELECT FROM pg_catalog.pg_proc WHERE pronamespace = log AND starts_with(proname, 'record_')) THEN
        RETURN;
    END IF;
    DROP FUNCTION IF EXISTS pgfresh_log.append_v1, pgfresh_log.append_unseen_v1, pgfresh_log.ring_v1,
        pgfresh_log.prune_v1, pgfresh_log.read_v1, pgfresh_log.tripwire_v1, pgfresh_log.residue_v1;
    DROP TABLE IF EXISTS pgfresh_log.changes, pgfresh_log.marks;
    DROP SEQUENCE IF EXISTS pgfresh_log.bell, pgfresh_log.secret;
    -- A schema that an administrator made for this role could not be made again.
    IF pg_catalog.has_database_privilege(pg_catalog.current_database(), 'CREATE') THEN
        DROP SCHEMA pgfresh_log;
    END IF;
EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN
    NULL;
END
