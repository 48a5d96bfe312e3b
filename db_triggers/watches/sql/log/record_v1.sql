-- The trigger function, with one copy for each set of scope columns. PL/pgSQL looks a record's field up
-- as it runs, so the columns can be dropped or retyped, and any error only widens what is reported.
-- It runs as the log's owner, and therefore calls no cast or operator of the row's types.
-- A third argument has it skip an UPDATE that changed nothing.
DECLARE
    scopes text[];
    ignored integer;  -- an assignment is much cheaper than PERFORM
BEGIN
    BEGIN
        IF TG_OP = 'UPDATE' THEN
            IF TG_NARGS = 3 AND record_image_eq(OLD, NEW) THEN
                RETURN NULL;
            END IF;
            scopes := {NEW};
            IF {MOVED} THEN
                scopes := scopes || {OLD};
            END IF;
        ELSIF TG_OP = 'INSERT' THEN
            scopes := {NEW};
        ELSIF TG_OP = 'DELETE' THEN
            scopes := {OLD};
        ELSE
            scopes := '{*}';
        END IF;
    EXCEPTION WHEN OTHERS THEN
        scopes := '{*}';
    END;
    ignored := pgfresh_log.append_v1(TG_RELID, scopes);
    RETURN NULL;
END
