-- What must stay true for a source's trigger to have seen every change. One of these stops being true when a
-- partition is truncated, detached or dropped, the table is rewritten or swapped, a trigger is disabled even
-- for a moment, or a column or an enum's label is altered. A new partition or label only adds to them.
CREATE FUNCTION kb_source_facts(source kb_source) RETURNS text[]
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path FROM CURRENT
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE root AS (
            SELECT c.oid, c.reltype FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
            WHERE c.relname = source.table_name AND n.nspname = source.schema_name
        ), family (oid, link) AS (
            -- The row type's entry changes with the table's name.
            SELECT oid, (SELECT xmin::text FROM pg_type WHERE oid = root.reltype) FROM root
            UNION ALL
            SELECT i.* FROM family f,
                LATERAL (SELECT inhrelid, xmin::text FROM pg_inherits WHERE inhparent = f.oid OFFSET 0) AS i
        ), used AS (
            SELECT a.attnum, a.atttypid, a.xmin FROM root JOIN pg_attribute a ON a.attrelid = root.oid
            WHERE a.attname = ANY (source.columns)
        ), types (oid) AS (
            SELECT atttypid FROM used
            UNION
            SELECT (SELECT greatest(typelem, typbasetype) FROM pg_type WHERE oid = types.oid) FROM types
        )
        SELECT concat_ws(' ', 'table', f.oid, f.link, (SELECT relfilenode FROM pg_class WHERE oid = f.oid), (
            SELECT concat_ws(' ', t.oid, t.xmin, (SELECT xmin FROM pg_proc WHERE oid = t.tgfoid))
            FROM pg_trigger t WHERE t.tgrelid = f.oid AND t.tgname = source.trigger_name))
        FROM family f
        UNION ALL
        SELECT concat_ws(' ', 'column', attnum, xmin) FROM used
        UNION ALL
        SELECT concat_ws(' ', 'label', e.oid, e.xmin)
        FROM types, LATERAL (SELECT oid, xmin FROM pg_enum WHERE enumtypid = types.oid OFFSET 0) AS e
        UNION ALL
        SELECT concat_ws(' ', 'queue', relfilenode) FROM pg_class WHERE oid = 'kb_source_queue'::regclass
        ORDER BY 1);
END
$$;

-- The rest run as their owner, so that a role that searches needs no rights on the sources.

-- Maps the `kb_entity.source` of each source that is behind to "withheld" or, if only some rows are, "queued".
CREATE FUNCTION kb_source_states() RETURNS jsonb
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

-- A function, as a plan that was made while the queue was empty would scan it for each entity once it is long.
CREATE FUNCTION kb_is_queued(entity bigint) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE COST 1 SECURITY DEFINER SET search_path FROM CURRENT
SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN EXISTS (SELECT FROM kb_source_queue WHERE entity_id = entity);
END
$$;

-- Changes with any source or its facts, and is empty if there is none. Listeners ask it with each heartbeat.
CREATE FUNCTION kb_source_witness() RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path FROM CURRENT SET jit = off AS $$
BEGIN
    RETURN (SELECT coalesce(string_agg(s.xmin::text || kb_hash(kb_source_facts(s)::text), ' ' ORDER BY name), '')
            FROM kb_source s);
END
$$;
GRANT EXECUTE ON FUNCTION kb_source_facts, kb_source_states, kb_is_queued, kb_source_witness TO PUBLIC;
