-- Tells listeners to read the log now. Commits that notify queue for one lock, so the bell is rung by one
-- writer at a time, and after a burst of 300 only once in 10 ms. The payload names a table that nobody
-- caches, so that a listener which knows only NOTIFY outdates nothing.
CREATE OR REPLACE FUNCTION pgfresh_log.ring_v1() RETURNS boolean
LANGUAGE plpgsql AS $body$
DECLARE
    moment bigint := date_part('epoch', clock_timestamp()) * 1000;
    spent bigint := pg_sequence_last_value(to_regclass('pgfresh_log.bell'));
    ignored text;
BEGIN
    -- An allowance that is spent further ahead than it can be means that the clock was set back.
    IF spent - moment BETWEEN 3000 AND 4000 THEN
        RETURN false;
    END IF;
    IF lower(current_setting('pgfresh.bell', true)) IN ('off', 'false', 'no', '0') THEN
        RETURN false;
    END IF;
    -- The lock's key changes ten times a second, so that a long transaction silences others no longer.
    IF NOT pg_try_advisory_xact_lock(1885824626, mod(moment / 100, 1000000)::int4) THEN
        RETURN false;
    END IF;
    -- A commit that notifies fails once the queue is full.
    IF pg_notification_queue_usage() > 0.25 THEN
        RETURN false;
    END IF;
    ignored := setval(to_regclass('pgfresh_log.bell'),
                      CASE WHEN spent - moment BETWEEN 0 AND 3000 THEN spent ELSE moment END + 10);
    ignored := pg_notify('kb_published', '{"v": 1, "table": "pgfresh_log.changes"}');
    RETURN true;
END
$body$
