-- The entities whose numbers and dates were written with the triggers off.
WITH wrong AS MATERIALIZED (
    SELECT id, attributes FROM kb_entity WHERE id IN (
        SELECT coalesce(due.entity_id, held.entity_id)
        FROM (SELECT e.id AS entity_id, kb_hash(o.name) AS name, o.is_date, o.value
              FROM kb_entity e, kb_ordinals(e.attributes) AS o WHERE e.attributes <> '{}') AS due
        FULL JOIN kb_ordinal held USING (entity_id, name, is_date, value)
        WHERE due.entity_id IS NULL OR held.entity_id IS NULL)
    FOR NO KEY UPDATE SKIP LOCKED
)
SELECT count(kb_index_attributes(id, attributes)) FROM wrong
