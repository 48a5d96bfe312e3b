-- With no trigger and no queue, a mirror would go on showing what its table has withdrawn.
DO $$
DECLARE
    s kb_source;
BEGIN
    FOR s IN SELECT * FROM kb_source LOOP
        EXECUTE 'DROP FUNCTION IF EXISTS ' || quote_ident(s.trigger_name) || ' CASCADE';
        DELETE FROM kb_entity WHERE source = 'table:' || s.name;
    END LOOP;
END
$$;
DROP FUNCTION kb_source_witness, kb_is_queued, kb_source_states, kb_source_facts, kb_enqueue, kb_source_entity,
    kb_source_key, kb_spell;
DROP TABLE kb_source_queue, kb_source;
