-- Summaries of these passages and of their documents, where they are of today's content.
SELECT w.entity_id,
       (SELECT summary FROM kb_summary s WHERE (s.entity_id, s.content_hash) = (w.entity_id, w.content_hash)),
       (SELECT summary FROM kb_summary s WHERE s.entity_id = w.entity_id AND s.content_hash = (
            SELECT kb_hash(string_agg(CAST(p.content_hash AS text), ' ' ORDER BY c.position, c.id))
            FROM kb_chunk c JOIN kb_passage p ON p.chunk_id = c.id WHERE c.entity_id = w.entity_id))
FROM unnest(CAST(:entities AS bigint[]), CAST(:hashes AS uuid[])) AS w (entity_id, content_hash)
