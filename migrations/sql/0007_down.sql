-- A trigger that misses kb_enqueue_change withholds its source, and the next comparison replaces that trigger.
DROP VIEW kb_backlog;
DROP TRIGGER kb_source_truncate ON kb_source_queue;
DROP FUNCTION kb_enqueue_change, kb_spell_attributes, kb_source_seal, kb_queue_truncated;
DROP TABLE kb_source_seal;
ALTER TABLE kb_source_queue DROP COLUMN change, DROP COLUMN attributes;

CREATE OR REPLACE FUNCTION kb_source_states() RETURNS jsonb
LANGUAGE plpgsql STABLE PARALLEL SAFE SECURITY DEFINER SET search_path FROM CURRENT
SET enable_seqscan = off SET jit = off AS $$
DECLARE
    s kb_source;
    states jsonb := '{}';
BEGIN
    FOR s IN SELECT * FROM kb_source LOOP
        IF s.facts IS NULL
            OR EXISTS (SELECT unnest(s.facts) EXCEPT SELECT unnest(kb_source_facts(s)))
            OR s.name IN (SELECT source FROM kb_source_queue WHERE entity_id IS NULL OFFSET 0)
        THEN
            states := states || jsonb_build_object('table:' || s.name, 'withheld');
        ELSIF EXISTS (SELECT FROM kb_source_queue WHERE source = s.name) THEN
            states := states || jsonb_build_object('table:' || s.name, 'queued');
        END IF;
    END LOOP;
    RETURN states;
END
$$;
