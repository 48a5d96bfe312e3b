-- The trigger function of a log watch, with one copy for each set of scope columns.
-- A scope is "column=value", "column=" for NULL, or "*" for the whole table.
-- It runs as the log's owner, and therefore calls no cast or operator of the row's types.
-- PL/pgSQL sets up each expression again in every transaction, so the usual path has as few as it can.
DECLARE
    scopes text[];
BEGIN
    -- Once a transaction has logged the whole table, there is nothing to add. tend_v2 keeps these settings.
    IF current_setting('pgfresh.bulk_v2', true) = 'on' THEN
        IF current_setting('pgfresh.whole_' || (pg_sequence_last_value('pgfresh_log.secret_v2') # TG_RELID::bigint)::text,
                           true) = 'on' THEN
            RETURN NULL;
        END IF;
    END IF;
    -- A third argument has it skip an UPDATE that changed nothing.
    IF TG_NARGS = 3 AND record_image_eq(OLD, NEW) THEN
        RETURN NULL;
    END IF;
    <<spelling>>
    BEGIN
        -- While the bell's allowance is spent, writes are many, and only one row in 16 does the chores.
        IF (pg_sequence_last_value(to_regclass('pgfresh_log.bell_v2')) > date_part('epoch', clock_timestamp()) * 1000
            AND get_byte(timestamptz_send(clock_timestamp()), 7) & 15 <> 0) IS NOT TRUE THEN
            -- With no log, as after a restore of one schema, listeners cache nothing and the write goes on.
            IF has_table_privilege(to_regclass('pgfresh_log.changes'), 'INSERT') IS NOT TRUE THEN
                RETURN NULL;
            END IF;
            scopes := '{*}';
            EXIT spelling WHEN pgfresh_log.tend_v2(TG_RELID);
        END IF;
        IF TG_OP = 'UPDATE' THEN
            IF {MOVED} THEN
                scopes := {NEW} || {OLD};
            ELSE
                scopes := {NEW};
            END IF;
        ELSIF TG_OP = 'INSERT' THEN
            scopes := {NEW};
        ELSIF TG_OP = 'DELETE' THEN
            scopes := {OLD};
        ELSE
            scopes := '{*}';
        END IF;
    -- If a column was dropped or renamed, or a chore fails, the report only gets wider.
    EXCEPTION WHEN OTHERS THEN
        IF NOT EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                       WHERE n.nspname = 'pgfresh_log' AND c.relname = 'changes'
                         AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'INSERT')) THEN
            RETURN NULL;  -- the log is another role's, and closed to this one
        END IF;
        scopes := '{*}';
    END;
    -- Inside the block, each row would use up a transaction id.
    INSERT INTO pgfresh_log.changes VALUES (pg_current_xact_id(), TG_RELID, scopes);
    RETURN NULL;
END
