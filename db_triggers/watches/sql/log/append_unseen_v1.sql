-- Logs those of the scopes that this transaction has no note of, a row each, and returns how many.
-- Past 256 values, a column stands for any value.
--
-- Notes are kept in settings, as " relation/scope(ctid)", newest first. The writer may have no right to read
-- those values, so the settings' names hold a secret, and PostgreSQL lists no such setting. Even so, a note
-- counts only if the log has the row that it points to. That row is fetched by ctid: a scan would take
-- predicate locks, and fail SERIALIZABLE writers.
CREATE OR REPLACE FUNCTION pgfresh_log.append_unseen_v1(written oid, wanted text[]) RETURNS integer
LANGUAGE plpgsql SET enable_seqscan = off SET enable_tidscan = on AS $body$
DECLARE
    secret bigint := coalesce(
        pg_sequence_last_value(to_regclass('pgfresh_log.secret')),
        setval(to_regclass('pgfresh_log.secret'), abs(uuid_hash_extended(gen_random_uuid(), 0) / 2) + 1));
    added integer := 0;
    scope text;
    head text;
    setting text;
    notes text;
    candidate text;
    note text;
    start integer;
    place tid;
    entry pgfresh_log.changes;
BEGIN
    IF secret IS NULL THEN
        wanted := '{*}';
    END IF;
    <<scopes>>
    FOREACH scope IN ARRAY wanted LOOP
        head := rtrim(scope, '*-0123456789abcdef');  -- "column=", or nothing for the whole table
        -- Columns share a few settings, as a session never forgets the name of one.
        setting := concat('pgfresh.notes_', secret, '_', hashtext(concat(written, head)) & 63);
        notes := coalesce(current_setting(setting, true), '');
        FOREACH candidate IN ARRAY ARRAY[head || '*', scope] LOOP
            note := concat(' ', written, '/', candidate, '(');
            start := strpos(notes, note);
            IF start > 0 THEN
                place := '(' || split_part(substr(notes, start + length(note), 20), ')', 1) || ')';
                SELECT * INTO entry FROM pgfresh_log.changes WHERE ctid = place;
                CONTINUE scopes WHEN entry.xid = pg_current_xact_id() AND entry.relation = written
                                 AND candidate = ANY (entry.scopes);
            END IF;
        END LOOP;
        note := concat(' ', written, '/', head);
        IF octet_length(notes) - octet_length(replace(notes, note, '')) >= 256 * octet_length(note) THEN
            scope := head || '*';
        END IF;
        INSERT INTO pgfresh_log.changes VALUES (pg_current_xact_id(), written, ARRAY[scope])
        RETURNING ctid INTO place;
        notes := set_config(setting, concat(' ', written, '/', scope, place, notes), true);
        added := added + 1;
    END LOOP;
    RETURN added;
END
$body$
