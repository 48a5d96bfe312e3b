-- VACUUM FULL, CLUSTER and a retyped column give a table a new file, which breaks its source's facts. So does a
-- TRUNCATE, but a trigger reports that one. If that trigger is as it was and no other fact has changed, the
-- source's columns hold what they held, and it need not be withheld.

-- Each source's seal as of its last comparison. A crash empties this table. It has to, since a source's table
-- could have been made unlogged, emptied by that crash, and made logged again, leaving only a new file.
CREATE UNLOGGED TABLE kb_source_seal (
    source text PRIMARY KEY,
    seal uuid NOT NULL
);

-- A digest of the facts, with the TRUNCATE triggers of the table and the queue in place of their files.
-- A partition has no such trigger, so its file stays in.
CREATE FUNCTION kb_source_seal(source kb_source) RETURNS uuid
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off AS $$
DECLARE
    root oid;
    guards text[];
BEGIN
    SELECT c.oid INTO root FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relname = source.table_name AND n.nspname = source.schema_name;
    guards := ARRAY(
        SELECT concat_ws(' ', t.oid, t.xmin)
        FROM (VALUES (root, source.trigger_name || '_truncate', source.trigger_name),
                     ('kb_source_queue'::regclass, 'kb_source_truncate', 'kb_queue_truncated')
        ) AS wanted (relation, trigger, function)
        JOIN pg_trigger t ON (t.tgrelid, t.tgname) = (wanted.relation, wanted.trigger::name)
        JOIN pg_proc p ON (p.oid, p.proname) = (t.tgfoid, wanted.function)
        WHERE t.tgenabled = 'A' AND t.tgtype = 32 AND t.tgqual IS NULL  -- always, after each TRUNCATE
        ORDER BY 1);
    IF cardinality(guards) < 2 THEN
        RETURN NULL;
    END IF;
    RETURN kb_hash((guards || ARRAY(
        SELECT regexp_replace(fact, '^(table ' || root || ' [0-9]+|queue) [0-9]+', E'\\1')
        FROM unnest(kb_source_facts(source)) AS fact))::text);
END
$$;

CREATE FUNCTION kb_queue_truncated() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
BEGIN
    INSERT INTO kb_source_queue (source) SELECT name FROM kb_source;
    RETURN NULL;
END
$$;
REVOKE ALL ON FUNCTION kb_queue_truncated FROM PUBLIC;
CREATE TRIGGER kb_source_truncate AFTER TRUNCATE ON kb_source_queue EXECUTE FUNCTION kb_queue_truncated();
ALTER TABLE kb_source_queue ENABLE ALWAYS TRIGGER kb_source_truncate;

-- Maps the `kb_entity.source` of each source to "withheld", "queued" if only some rows are, or "current".
CREATE OR REPLACE FUNCTION kb_source_states() RETURNS jsonb
LANGUAGE plpgsql STABLE PARALLEL SAFE SECURITY DEFINER SET search_path FROM CURRENT
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    s kb_source;
    withheld boolean;
    states jsonb := '{}';
BEGIN
    FOR s IN SELECT * FROM kb_source LOOP
        withheld := EXISTS (SELECT unnest(s.facts) EXCEPT SELECT unnest(kb_source_facts(s)));
        IF withheld AND NOT pg_is_in_recovery() THEN  -- a standby cannot read an unlogged table
            withheld := NOT EXISTS (SELECT FROM kb_source_seal WHERE source = s.name AND seal = kb_source_seal(s));
        END IF;
        states := states || jsonb_build_object('table:' || s.name, CASE
            WHEN withheld OR s.facts IS NULL
                OR s.name IN (SELECT source FROM kb_source_queue WHERE entity_id IS NULL OFFSET 0) THEN 'withheld'
            WHEN EXISTS (SELECT FROM kb_source_queue WHERE source = s.name) THEN 'queued'
            ELSE 'current' END);
    END LOOP;
    RETURN states;
END
$$;

INSERT INTO kb_source_seal
SELECT name, kb_source_seal(s) FROM kb_source s WHERE facts = kb_source_facts(s) AND kb_source_seal(s) IS NOT NULL;
