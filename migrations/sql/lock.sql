-- Takes a lock in short tries, since whoever needs the table next would queue behind a long wait.
DO $$
DECLARE
    usual CONSTANT text := current_setting('lock_timeout');
BEGIN
    FOR attempt IN 1..{attempts} LOOP
        -- A holder that waits for this migration cannot end first, and waiting for it could get it cancelled.
        EXIT WHEN EXISTS (
            SELECT FROM pg_locks l JOIN pg_database d ON d.oid = l.database
            WHERE d.datname = current_database() AND l.relation = '{table}'::regclass AND l.granted
              AND pg_backend_pid() = ANY (pg_blocking_pids(l.pid)));
        BEGIN
            SET LOCAL lock_timeout = '200ms';
            LOCK {table} IN {mode} MODE;
            PERFORM set_config('lock_timeout', usual, true);
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            PERFORM pg_sleep(0.8);
        END;
    END LOOP;
    RAISE 'an open transaction is using {table}, so the migration gave way' USING ERRCODE = '{state}';
END
$$;
