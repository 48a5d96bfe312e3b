-- Rendered by db_triggers.ddl from retrieval.schema.WATCHES, and frozen.

-- Another role may own the function already, for a watch of its own.
DO $install$
BEGIN
IF to_regprocedure(quote_ident(current_schema()) || '.pgfresh_notify_v1()') IS NULL THEN
CREATE FUNCTION pgfresh_notify_v1() RETURNS trigger LANGUAGE plpgsql AS $pgfresh$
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
$pgfresh$;
END IF;
END
$install$;

CREATE OR REPLACE TRIGGER pgfresh_insert AFTER INSERT ON "kb_entity"
FOR EACH ROW WHEN (NEW."status" = 'published')
EXECUTE FUNCTION pgfresh_notify_v1('id', '{"where": {"status": ["published"]}, "scope": "id"}');
CREATE OR REPLACE TRIGGER pgfresh_update AFTER UPDATE ON "kb_entity"
FOR EACH ROW WHEN ((OLD."status" = 'published' OR NEW."status" = 'published') AND pg_catalog.record_image_ne(OLD.*, NEW.*))
EXECUTE FUNCTION pgfresh_notify_v1('id', '{"where": {"status": ["published"]}, "scope": "id"}');
CREATE OR REPLACE TRIGGER pgfresh_delete AFTER DELETE ON "kb_entity"
FOR EACH ROW WHEN (OLD."status" = 'published')
EXECUTE FUNCTION pgfresh_notify_v1('id', '{"where": {"status": ["published"]}, "scope": "id"}');
CREATE OR REPLACE TRIGGER pgfresh_truncate AFTER TRUNCATE ON "kb_entity"
FOR EACH STATEMENT
EXECUTE FUNCTION pgfresh_notify_v1('id', '{"where": {"status": ["published"]}, "scope": "id"}');
ALTER TABLE "kb_entity"
ENABLE ALWAYS TRIGGER pgfresh_insert,
ENABLE ALWAYS TRIGGER pgfresh_update,
ENABLE ALWAYS TRIGGER pgfresh_delete,
ENABLE ALWAYS TRIGGER pgfresh_truncate;

CREATE OR REPLACE TRIGGER pgfresh_insert AFTER INSERT ON "kb_chunk"
FOR EACH ROW
EXECUTE FUNCTION pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');
CREATE OR REPLACE TRIGGER pgfresh_update AFTER UPDATE ON "kb_chunk"
FOR EACH ROW WHEN (pg_catalog.record_image_ne(OLD.*, NEW.*))
EXECUTE FUNCTION pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');
CREATE OR REPLACE TRIGGER pgfresh_delete AFTER DELETE ON "kb_chunk"
FOR EACH ROW
EXECUTE FUNCTION pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');
CREATE OR REPLACE TRIGGER pgfresh_truncate AFTER TRUNCATE ON "kb_chunk"
FOR EACH STATEMENT
EXECUTE FUNCTION pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');
ALTER TABLE "kb_chunk"
ENABLE ALWAYS TRIGGER pgfresh_insert,
ENABLE ALWAYS TRIGGER pgfresh_update,
ENABLE ALWAYS TRIGGER pgfresh_delete,
ENABLE ALWAYS TRIGGER pgfresh_truncate;

CREATE OR REPLACE TRIGGER pgfresh_insert AFTER INSERT ON "kb_blocked"
FOR EACH ROW
EXECUTE FUNCTION pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');
CREATE OR REPLACE TRIGGER pgfresh_update AFTER UPDATE ON "kb_blocked"
FOR EACH ROW WHEN (pg_catalog.record_image_ne(OLD.*, NEW.*))
EXECUTE FUNCTION pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');
CREATE OR REPLACE TRIGGER pgfresh_delete AFTER DELETE ON "kb_blocked"
FOR EACH ROW
EXECUTE FUNCTION pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');
CREATE OR REPLACE TRIGGER pgfresh_truncate AFTER TRUNCATE ON "kb_blocked"
FOR EACH STATEMENT
EXECUTE FUNCTION pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');
ALTER TABLE "kb_blocked"
ENABLE ALWAYS TRIGGER pgfresh_insert,
ENABLE ALWAYS TRIGGER pgfresh_update,
ENABLE ALWAYS TRIGGER pgfresh_delete,
ENABLE ALWAYS TRIGGER pgfresh_truncate;

CREATE OR REPLACE TRIGGER pgfresh_insert AFTER INSERT ON "kb_summary"
FOR EACH ROW
EXECUTE FUNCTION pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');
CREATE OR REPLACE TRIGGER pgfresh_update AFTER UPDATE ON "kb_summary"
FOR EACH ROW WHEN (pg_catalog.record_image_ne(OLD.*, NEW.*))
EXECUTE FUNCTION pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');
CREATE OR REPLACE TRIGGER pgfresh_delete AFTER DELETE ON "kb_summary"
FOR EACH ROW
EXECUTE FUNCTION pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');
CREATE OR REPLACE TRIGGER pgfresh_truncate AFTER TRUNCATE ON "kb_summary"
FOR EACH STATEMENT
EXECUTE FUNCTION pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');
ALTER TABLE "kb_summary"
ENABLE ALWAYS TRIGGER pgfresh_insert,
ENABLE ALWAYS TRIGGER pgfresh_update,
ENABLE ALWAYS TRIGGER pgfresh_delete,
ENABLE ALWAYS TRIGGER pgfresh_truncate;

CREATE OR REPLACE TRIGGER pgfresh_insert AFTER INSERT ON "kb_vector"
FOR EACH ROW
EXECUTE FUNCTION pgfresh_notify_v1('content_hash', '{"scope": "content_hash"}');
CREATE OR REPLACE TRIGGER pgfresh_update AFTER UPDATE ON "kb_vector"
FOR EACH ROW WHEN (pg_catalog.record_image_ne(OLD.*, NEW.*))
EXECUTE FUNCTION pgfresh_notify_v1('content_hash', '{"scope": "content_hash"}');
CREATE OR REPLACE TRIGGER pgfresh_delete AFTER DELETE ON "kb_vector"
FOR EACH ROW
EXECUTE FUNCTION pgfresh_notify_v1('content_hash', '{"scope": "content_hash"}');
CREATE OR REPLACE TRIGGER pgfresh_truncate AFTER TRUNCATE ON "kb_vector"
FOR EACH STATEMENT
EXECUTE FUNCTION pgfresh_notify_v1('content_hash', '{"scope": "content_hash"}');
ALTER TABLE "kb_vector"
ENABLE ALWAYS TRIGGER pgfresh_insert,
ENABLE ALWAYS TRIGGER pgfresh_update,
ENABLE ALWAYS TRIGGER pgfresh_delete,
ENABLE ALWAYS TRIGGER pgfresh_truncate;

CREATE OR REPLACE TRIGGER pgfresh_insert AFTER INSERT ON "kb_statistics"
FOR EACH ROW
EXECUTE FUNCTION pgfresh_notify_v1('', '{}');
CREATE OR REPLACE TRIGGER pgfresh_update AFTER UPDATE ON "kb_statistics"
FOR EACH ROW WHEN (pg_catalog.record_image_ne(OLD.*, NEW.*))
EXECUTE FUNCTION pgfresh_notify_v1('', '{}');
CREATE OR REPLACE TRIGGER pgfresh_delete AFTER DELETE ON "kb_statistics"
FOR EACH ROW
EXECUTE FUNCTION pgfresh_notify_v1('', '{}');
CREATE OR REPLACE TRIGGER pgfresh_truncate AFTER TRUNCATE ON "kb_statistics"
FOR EACH STATEMENT
EXECUTE FUNCTION pgfresh_notify_v1('', '{}');
ALTER TABLE "kb_statistics"
ENABLE ALWAYS TRIGGER pgfresh_insert,
ENABLE ALWAYS TRIGGER pgfresh_update,
ENABLE ALWAYS TRIGGER pgfresh_delete,
ENABLE ALWAYS TRIGGER pgfresh_truncate;
