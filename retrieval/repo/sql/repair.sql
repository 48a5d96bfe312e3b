-- Passages are wrong after writes with the triggers off, or beside a change of title.
WITH wrong AS MATERIALIZED (
    SELECT c.id, c.entity_id, kb_passage_text(e.title, c.heading, c.content) AS body
    FROM kb_chunk c
    JOIN kb_entity e ON e.id = c.entity_id
    LEFT JOIN kb_passage p ON p.chunk_id = c.id
    WHERE (p.entity_id, p.content_hash)
          IS DISTINCT FROM (c.entity_id, kb_hash(kb_passage_text(e.title, c.heading, c.content)))
    FOR NO KEY UPDATE OF c, e SKIP LOCKED
), orphaned AS (
    SELECT chunk_id, entity_id, CAST(NULL AS text) FROM kb_passage p
    WHERE NOT EXISTS (SELECT FROM kb_chunk c WHERE c.id = p.chunk_id)
)
SELECT count(kb_index_chunk(id, entity_id, body)) FROM (TABLE wrong UNION ALL TABLE orphaned) AS due
