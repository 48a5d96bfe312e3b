SELECT count(kb_index_chunk(c.id, c.entity_id, kb_passage_text(e.title, c.heading, c.content)))
FROM kb_chunk c JOIN kb_entity e ON e.id = c.entity_id;

-- The statistics were of other terms. The next `ingest` or `embed` takes them again.
DELETE FROM kb_term;
DELETE FROM kb_statistics;
