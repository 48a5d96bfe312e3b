SELECT due.content_hash, passage.text
FROM (
    SELECT DISTINCT content_hash FROM kb_passage p
    WHERE content_hash > :after
      AND NOT EXISTS (SELECT FROM kb_vector v WHERE v.content_hash = p.content_hash AND v.model = :model)
    ORDER BY content_hash LIMIT :limit
) AS due, LATERAL (
    SELECT kb_passage_text(e.title, c.heading, c.content) AS text
    FROM kb_passage p JOIN kb_chunk c ON c.id = p.chunk_id JOIN kb_entity e ON e.id = c.entity_id
    -- A passage that awaits repair would get the vector of another text.
    WHERE p.content_hash = due.content_hash
      AND p.content_hash = kb_hash(kb_passage_text(e.title, c.heading, c.content))
    LIMIT 1
) AS passage
