-- The trigger function of every watch. Its first argument is the scope column, or ''.
-- It names no column and turns any error into a wider notification, so it cannot fail a write.
DECLARE
    head text := '{"v": 1, "table": ' || pg_catalog.to_json(TG_TABLE_SCHEMA || '.' || TG_TABLE_NAME)::text;
    sent text;
    scopes integer;
    was text;
    value text;
    kind regtype;
    ignored text;
BEGIN
    IF TG_ARGV[0] <> '' AND TG_LEVEL = 'ROW' THEN
        BEGIN
            -- How many scopes this transaction has sent, and the last of them.
            sent := coalesce(nullif(pg_catalog.current_setting('pgfresh.sent', true), ''), '0 ');
            scopes := pg_catalog.split_part(sent, ' ', 1);
            IF scopes < 256 THEN
                -- Both values in one statement, as planning it is most of the cost.
                EXECUTE pg_catalog.replace('SELECT ($1).#::text, ($2).#::text, pg_catalog.pg_typeof(($1).#)',
                                           '#', pg_catalog.quote_ident(TG_ARGV[0]))
                    INTO was, value, kind USING coalesce(OLD, NEW), coalesce(NEW, OLD);
                IF was IS NOT NULL AND value IS NOT NULL THEN
                    FOREACH value IN ARRAY CASE was WHEN value THEN ARRAY[was] ELSE ARRAY[was, value] END LOOP
                        -- Anyone who can connect can listen, so only ids go in the clear.
                        IF kind <> ALL ('{int2,int4,int8,uuid}'::regtype[]) THEN
                            value := pg_catalog.left(pg_catalog.encode(
                                pg_catalog.sha256(pg_catalog.convert_to(value, 'UTF8')), 'hex'), 32);
                        END IF;
                        ignored := pg_catalog.pg_notify('kb_published', head || ', "column": '
                            || pg_catalog.to_json(TG_ARGV[0])::text || ', "value": "' || value || '"}');
                        IF value <> pg_catalog.split_part(sent, ' ', 2) THEN
                            scopes := scopes + 1;
                            sent := pg_catalog.set_config('pgfresh.sent', scopes || ' ' || value, true);
                        END IF;
                    END LOOP;
                    RETURN NULL;
                END IF;
            END IF;
        EXCEPTION WHEN OTHERS THEN
            NULL;
        END;
    END IF;
    ignored := pg_catalog.pg_notify('kb_published', head || '}');
    RETURN NULL;
END
