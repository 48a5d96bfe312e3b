-- The chores that come with a logged row: it rings the bell, prunes now and then, and counts the
-- transaction's rows. It returns true when the caller must log the whole table, whose later rows are skipped.
CREATE OR REPLACE FUNCTION pgfresh_log.tend_v2(written oid) RETURNS boolean
LANGUAGE plpgsql AS $body$
DECLARE
    moment bigint := date_part('epoch', clock_timestamp()) * 1000;
    -- The time before which the bell may not ring again. If that is far off, the clock was set back.
    rested bigint := pg_sequence_last_value('pgfresh_log.bell_v2');
    weight integer := CASE WHEN rested - moment BETWEEN 1 AND 1000 THEN 16 ELSE 1 END;
    -- A letter for each row, by its table. Whatever a writer sets this to, the write is logged.
    letter text := chr(48 + (written::bigint & 63)::integer);
    tally text := coalesce(current_setting('pgfresh.tally_v2', true), '');
    secret bigint;
    ignored text;
BEGIN
    -- Commits that notify queue for one lock, so after a burst of 300 the bell rings once in 10 ms.
    IF weight = 1 AND (tally = '' OR rested > moment) THEN
        ignored := setval('pgfresh_log.bell_v2', CASE WHEN rested - moment BETWEEN -3000 AND 0
                                                      THEN rested ELSE moment - 3000 END + 10);
        -- A transaction that has notified cannot be prepared, nor commit once the queue is full.
        IF coalesce(nullif(lower(current_setting('pgfresh.bell', true)), '') IN ('on', 'true', 'yes', '1'),
                    current_setting('max_prepared_transactions') = '0')
           AND pg_notification_queue_usage() < 0.25
           -- One writer rings at a time. The key changes ten times a second, so that a long transaction
           -- silences nobody, unless a commit may have to wait for a standby with NOTIFY's lock in hand.
           AND pg_try_advisory_xact_lock(1885824626, CASE current_setting('synchronous_standby_names')
                                                     WHEN '' THEN mod(moment / 100, 1000000)::int4 ELSE -1 END)
        THEN
            -- It names a table that nobody caches, so a listener that knows only NOTIFY outdates nothing.
            ignored := pg_notify('kb_published', '{"v": 1, "table": "pgfresh_log.changes"}');
        END IF;
    END IF;

    -- One row in 512, by chance. A sequence would change what lastval() tells the application.
    IF hashfloat8(date_part('epoch', clock_timestamp())) & 511 < weight THEN
        ignored := pgfresh_log.prune_v2(32, 4096);
    END IF;

    IF length(tally) - length(replace(tally, letter, '')) < 256 AND length(tally) < 1024 THEN
        ignored := set_config('pgfresh.tally_v2', tally || repeat(letter, weight), true);
        RETURN false;
    END IF;
    -- A local setting is rolled back with a savepoint, as the row is. Its name holds a secret, and PostgreSQL
    -- lists no such setting, so a writer cannot use it to hide a write.
    secret := coalesce(pg_sequence_last_value('pgfresh_log.secret_v2'),
                       setval('pgfresh_log.secret_v2', abs(uuid_hash_extended(gen_random_uuid(), 0) / 2) + 1));
    ignored := set_config('pgfresh.whole_' || (secret # written::bigint)::text, 'on', true)
            || set_config('pgfresh.bulk_v2', 'on', true);
    RETURN true;
END
$body$
