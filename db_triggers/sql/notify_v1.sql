-- The trigger function of every watch. Its first argument is the scope column, or ''.
-- It names no column and turns any error into a wider notification, so it cannot fail a write.
DECLARE
    relation text := TG_TABLE_SCHEMA || '.' || TG_TABLE_NAME;
    sent text;
    scopes integer;
    value text;
    kind regtype;
    side integer;
    ignored text;
BEGIN
    IF TG_ARGV[0] <> '' AND TG_LEVEL = 'ROW' THEN
        BEGIN
            -- How many scopes this transaction has sent, and the last of them.
            sent := coalesce(nullif(pg_catalog.current_setting('pgfresh.sent', true), ''), '0 ');
            scopes := pg_catalog.split_part(sent, ' ', 1);
            IF scopes < 256 THEN
                FOR side IN CASE TG_OP WHEN 'INSERT' THEN 2 ELSE 1 END
                         .. CASE TG_OP WHEN 'DELETE' THEN 1 ELSE 2 END LOOP
                    EXECUTE 'SELECT v::text, pg_catalog.pg_typeof(v) FROM (SELECT ($' || side || ').'
                        || pg_catalog.quote_ident(TG_ARGV[0]) || ') AS scope (v)'
                        INTO value, kind USING OLD, NEW;
                    EXIT WHEN value IS NULL;
                    -- Anyone who can connect can listen, so only ids go in the clear.
                    IF kind <> ALL ('{int2,int4,int8,uuid}'::regtype[]) THEN
                        value := pg_catalog.left(pg_catalog.encode(
                            pg_catalog.sha256(pg_catalog.convert_to(value, 'UTF8')), 'hex'), 32);
                    END IF;
                    ignored := pg_catalog.pg_notify('kb_published', pg_catalog.json_build_object(
                        'v', 1, 'table', relation, 'column', TG_ARGV[0], 'value', value)::text);
                    IF value <> pg_catalog.split_part(sent, ' ', 2) THEN
                        scopes := scopes + 1;
                        sent := pg_catalog.set_config('pgfresh.sent', scopes || ' ' || value, true);
                    END IF;
                END LOOP;
                IF value IS NOT NULL THEN
                    RETURN NULL;
                END IF;
            END IF;
        EXCEPTION WHEN OTHERS THEN
            NULL;
        END;
    END IF;
    ignored := pg_catalog.pg_notify(
        'kb_published', pg_catalog.json_build_object('v', 1, 'table', relation)::text);
    RETURN NULL;
END
