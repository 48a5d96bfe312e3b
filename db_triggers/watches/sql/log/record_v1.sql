-- The trigger function, with one copy for each set of scope columns. PL/pgSQL looks a record's field up
-- as it runs, so the columns can be dropped or retyped, and any error only widens what is reported.
-- It runs as the log's owner, and therefore calls no cast or operator of the row's types.
DECLARE
    scopes text[] := '{*}';
    old_scopes text[];
    ignored integer;  -- an assignment is much cheaper than PERFORM
BEGIN
    IF TG_LEVEL = 'ROW' THEN
        BEGIN
            IF TG_OP = 'DELETE' THEN
                scopes := {OLD};
            ELSE
                scopes := {NEW};
                IF TG_OP = 'UPDATE' THEN
                    old_scopes := {OLD};
                    IF old_scopes <> scopes THEN
                        scopes := scopes || old_scopes;
                    END IF;
                END IF;
            END IF;
        EXCEPTION WHEN OTHERS THEN
            scopes := '{*}';
        END;
    END IF;
    ignored := pgfresh_log.append_v1(TG_RELID, scopes);
    RETURN NULL;
END
