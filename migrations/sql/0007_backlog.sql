ALTER TABLE kb_source_queue
-- "attributes" if nothing else is new, "withdrawal" if the row is gone or unpublished, and otherwise "text".
ADD COLUMN change text NOT NULL DEFAULT 'text',
-- As the write left them, or NULL if they are not known.
ADD COLUMN attributes jsonb;

-- A row of attributes, spelt as a worker would store it. NULL if jsonb cannot hold it.
CREATE FUNCTION kb_spell_attributes(value anyelement) RETURNS jsonb LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO, YMD' SET TimeZone = 'UTC' SET IntervalStyle = 'postgres'
SET extra_float_digits = 1 SET bytea_output = 'hex' SET lc_monetary = 'C' AS $$
BEGIN
    RETURN to_jsonb(value);
EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
    RETURN NULL;
END
$$;

-- For the sources' triggers. Those that 0.2 made call kb_enqueue until a worker renews them.
CREATE FUNCTION kb_enqueue_change(source text, parts text[], change text, attributes jsonb) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET lock_timeout = 0 AS $$
BEGIN
    IF to_regclass('kb_source_queue') IS NOT NULL THEN
        INSERT INTO kb_source_queue (source, entity_id, key_parts, change, attributes)
        VALUES (source, kb_source_entity(kb_source_key(source, parts)), parts, change, attributes);
    END IF;
END
$$;

-- The queued rows that will be shown once they are synced. A role that searches needs no grant for this, and
-- learns from it only what it could then read in kb_entity. Under row-level security, that is next to nothing.
CREATE VIEW kb_backlog WITH (security_barrier) AS
SELECT q.entity_id, s.definition ->> 'entity_type' AS entity_type,
       CASE WHEN known THEN q.change ELSE 'unknown' END AS change,
       CASE WHEN known THEN q.attributes END AS attributes
FROM kb_source_queue q JOIN kb_source s ON s.name = q.source,
     LATERAL (SELECT q.error IS NULL AND NOT (SELECT row_security_active('kb_entity'::regclass))) AS k (known)
WHERE q.entity_id IS NOT NULL AND q.change <> 'withdrawal'
  -- Only another transaction's withdrawal is surely later: one statement may move two rows through one key.
  AND NOT EXISTS (SELECT FROM kb_source_queue later
                  WHERE later.entity_id = q.entity_id AND later.change = 'withdrawal'
                    AND later.queued_at > q.queued_at AND NOT later.xmin = q.xmin OFFSET 0)
  AND (SELECT has_table_privilege('kb_entity'::regclass, 'SELECT'));
GRANT SELECT ON kb_backlog TO PUBLIC;
