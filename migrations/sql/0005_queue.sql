CREATE TABLE kb_source (
    name text PRIMARY KEY,
    definition jsonb NOT NULL,
    schema_name name NOT NULL,
    table_name name NOT NULL,
    columns name[] NOT NULL,
    -- The name of the row trigger and of its function.
    trigger_name name NOT NULL,
    -- As of the last comparison of the table with its mirror, and NULL until the first.
    facts text[],
    -- Why the latest comparison failed, if it did.
    problem text
);

-- A row here hides its entity from search. With no entity, it hides the whole source.
-- There is no foreign key, since that would have writers lock the source's row.
CREATE TABLE kb_source_queue (
    -- Not from a sequence, which would change what lastval() tells the writer.
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    source text NOT NULL,
    entity_id bigint,
    -- Empty if a comparison found no row for the entity.
    key_parts text[],
    -- Rows that a comparison queued give way to those that were just written.
    bulk boolean NOT NULL DEFAULT false,
    queued_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    error text,
    retry_at timestamptz
);
CREATE INDEX kb_source_queue_entity ON kb_source_queue (entity_id);
CREATE INDEX kb_source_queue_order ON kb_source_queue (source, bulk, queued_at);

-- One spelling of a key's value, whatever the session's settings. Unlike a cast, format() runs no user's code.
CREATE FUNCTION kb_spell(value anyelement) RETURNS text LANGUAGE plpgsql STABLE STRICT
SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO, YMD' SET TimeZone = 'UTC' SET IntervalStyle = 'postgres'
SET extra_float_digits = 1 SET bytea_output = 'hex' SET lc_monetary = 'C' AS $$
BEGIN
    RETURN format('%s', value);
END
$$;

-- The key of a row's entity, such as "articles/42". One that is too long or not printable is digested.
CREATE FUNCTION kb_source_key(source text, parts text[]) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path FROM CURRENT AS $$
DECLARE
    path text := '';
    part text;
BEGIN
    FOREACH part IN ARRAY parts LOOP
        path := path || '/' || replace(replace(part COLLATE "C", '%', '%25'), '/', '%2F');
    END LOOP;
    IF octet_length(path) > 400 OR path ~ E'[\\x01-\\x1f\\x7f-\\x9f]' THEN
        path := '/%%' || kb_hash(path);
    END IF;
    RETURN source || path;
END
$$;

-- An entity's id follows from its key, because under REPEATABLE READ a trigger could not look up one that
-- was made after its snapshot. It is negative, to keep clear of the sequence, and fits a JavaScript number.
CREATE FUNCTION kb_source_entity(key text) RETURNS bigint LANGUAGE sql IMMUTABLE STRICT
RETURN -1 - (('x' || encode(substr(sha256(convert_to(key, 'UTF8')), 1, 7), 'hex'))::bit(56)::bigint % (2 ^ 53 - 1)::bigint);

-- For the sources' triggers. A writer's own lock_timeout must not fail its write here.
CREATE FUNCTION kb_enqueue(source text, parts text[]) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET lock_timeout = 0 AS $$
BEGIN
    IF to_regclass('kb_source_queue') IS NOT NULL THEN
        INSERT INTO kb_source_queue (source, entity_id, key_parts)
        VALUES (source, kb_source_entity(kb_source_key(source, parts)), parts);
    END IF;
END
$$;

-- The first source moves this watch to the change log, which needs rights that migrating does not.
CREATE TRIGGER pgfresh_insert AFTER INSERT ON kb_source_queue
FOR EACH ROW EXECUTE FUNCTION pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');
CREATE TRIGGER pgfresh_update AFTER UPDATE ON kb_source_queue
FOR EACH ROW WHEN (pg_catalog.record_image_ne(OLD.*, NEW.*))
EXECUTE FUNCTION pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');
CREATE TRIGGER pgfresh_delete AFTER DELETE ON kb_source_queue
FOR EACH ROW EXECUTE FUNCTION pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');
CREATE TRIGGER pgfresh_truncate AFTER TRUNCATE ON kb_source_queue
FOR EACH STATEMENT EXECUTE FUNCTION pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');
ALTER TABLE kb_source_queue
ENABLE ALWAYS TRIGGER pgfresh_insert,
ENABLE ALWAYS TRIGGER pgfresh_update,
ENABLE ALWAYS TRIGGER pgfresh_delete,
ENABLE ALWAYS TRIGGER pgfresh_truncate;
