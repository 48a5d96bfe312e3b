-- Those of the scopes that the transaction has yet to log. Past 256 values, a column stands for any value.
-- The writer can set its notes to anything, so one counts only if the log has the row that it points to.
-- That row is fetched by ctid: a scan would take predicate locks, and fail SERIALIZABLE writers.
CREATE OR REPLACE FUNCTION pgfresh_log.unseen_v1(written oid, wanted text[], notes text) RETURNS text[]
LANGUAGE plpgsql SET enable_seqscan = off SET enable_tidscan = on AS $body$
DECLARE
    unseen text[] := '{}';
    scope text;
    head text;
    candidate text;
    note text;
    start integer;
    place tid;
    entry pgfresh_log.changes;
BEGIN
    <<scopes>>
    FOREACH scope IN ARRAY wanted LOOP
        head := rtrim(scope, '*-0123456789abcdef');  -- "column=", or nothing for the whole table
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
        IF scope <> ALL (unseen) THEN
            unseen := unseen || scope;
        END IF;
    END LOOP;
    RETURN unseen;
EXCEPTION WHEN OTHERS THEN
    RETURN '{*}';
END
$body$
