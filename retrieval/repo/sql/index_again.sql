-- Waiting for a chunk or an entity that is being written could deadlock, and so fail the write.
WITH due AS MATERIALIZED (
    SELECT c.id, c.entity_id, kb_passage_text(e.title, c.heading, c.content) AS body
    FROM kb_chunk c JOIN kb_entity e ON e.id = c.entity_id JOIN kb_passage p ON p.chunk_id = c.id
    WHERE c.id >= %s AND {outdated}
    ORDER BY c.id LIMIT %s
    FOR NO KEY UPDATE OF c, e SKIP LOCKED
)
SELECT id, kb_index_chunk(id, entity_id, body) FROM due
