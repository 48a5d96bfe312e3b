-- Logs a write, and returns how many rows that took.
-- A scope is "column=value", "column=" for NULL, "column=*" for any value, or "*" for the whole table.
-- PL/pgSQL sets up each expression again in every transaction, so the usual path has as few as it can.
CREATE OR REPLACE FUNCTION pgfresh_log.append_v1(relation oid, scopes text[]) RETURNS integer
LANGUAGE plpgsql AS $body$
DECLARE
    -- A dot for each of the transaction's first writes. Whatever a writer sets it to, the write is logged.
    tally text := current_setting('pgfresh.tally', true);
    added integer := 1;
    ignored boolean;
BEGIN
    -- If the log was dropped, listeners stop caching and the write goes on.
    IF to_regclass('pgfresh_log.changes') IS NULL THEN
        RETURN 0;
    -- For a few writes, logging each is cheaper than keeping notes.
    ELSIF octet_length(tally) >= 8 THEN
        added := pgfresh_log.append_unseen_v1(relation, scopes);
    ELSE
        INSERT INTO pgfresh_log.changes VALUES (pg_current_xact_id(), relation, scopes);
        -- The first write rings. Under load the bell's allowance is mostly spent, and this spares the call.
        IF set_config('pgfresh.tally', concat(tally, '.'), true) = '.' AND (
            abs(pg_sequence_last_value(to_regclass('pgfresh_log.bell'))
                - date_part('epoch', clock_timestamp()) * 1000 - 3500) < 500) IS NOT TRUE THEN
            ignored := pgfresh_log.ring_v1();
        END IF;
    END IF;
    -- One row in 512, by chance. A sequence would change what lastval() tells the application.
    IF hashfloat8(date_part('epoch', clock_timestamp())) & 511 < added THEN
        ignored := pgfresh_log.prune_v1(32);
    END IF;
    RETURN added;
END
$body$
