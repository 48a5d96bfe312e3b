-- Logs the scopes that this transaction has not logged yet, and returns whether there were any.
-- A scope is "column=value", "column=" for NULL, "column=*" for any value, or "*" for the whole table.
CREATE OR REPLACE FUNCTION pgfresh_log.append_v1(relation oid, scopes text[]) RETURNS boolean
LANGUAGE plpgsql AS $body$
DECLARE
    -- Notes of what this transaction has logged, as " relation/scope(ctid)", newest first. Tables share
    -- a few settings, as a session never forgets the name of one.
    setting text := 'pgfresh.logged_' || mod(relation::int8, 61)::text;
    notes text := coalesce(current_setting(setting, true), '');
    place text;
    ignored text;
BEGIN
    -- If the log was dropped, listeners stop caching and the write goes on.
    IF to_regclass('pgfresh_log.changes') IS NULL THEN
        RETURN false;
    END IF;
    IF notes = '' THEN
        ignored := pgfresh_log.ring_v1();
    ELSE
        scopes := pgfresh_log.unseen_v1(relation, scopes, notes);
        IF scopes = '{}' THEN
            RETURN false;
        END IF;
    END IF;
    INSERT INTO pgfresh_log.changes VALUES (pg_current_xact_id(), relation, scopes) RETURNING ctid INTO place;
    ignored := set_config(setting, concat(
        ' ', relation, '/', array_to_string(scopes, concat(place, ' ', relation, '/')), place, notes), true);
    -- One row in 512, by chance. A sequence would change what lastval() tells the application.
    IF hashtext(concat(pg_current_xact_id(), place)) & 511 = 0 THEN
        ignored := pgfresh_log.prune_v1(32);
    END IF;
    RETURN true;
END
$body$
