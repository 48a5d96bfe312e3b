-- What a search needs to know before it can score: the query's terms, and the corpus around them.
WITH RECURSIVE query AS (
    SELECT q.term, coalesce((SELECT t.passages FROM kb_term t WHERE t.term = q.term), 0) AS passages
    FROM kb_terms(:text, false) q
), type AS (
    -- Each visible type once, with one entity that has it, by skipping along the index.
    (SELECT entity_type, id FROM kb_entity e WHERE {visible} ORDER BY entity_type, id LIMIT 1)
    UNION ALL
    SELECT next.* FROM type, LATERAL (
        SELECT entity_type, id FROM kb_entity e WHERE {visible} AND entity_type > type.entity_type
        ORDER BY entity_type, id LIMIT 1) next
)
SELECT json_build_object(
    'terms', (SELECT coalesce(json_object_agg(term, passages ORDER BY term COLLATE "C"), '{{}}') FROM query),
    'passages', coalesce((SELECT passages FROM kb_statistics), 0),
    'mean_length', (SELECT mean_length FROM kb_statistics),
    'types', ARRAY(
        SELECT json_build_array(entity_type, ARRAY(SELECT term FROM kb_terms(entity_type, false)), id)
        FROM type LIMIT {max_types}),
    'pgvector', to_regtype('vector') IS NOT NULL,
    'summaries', EXISTS (SELECT FROM kb_summary),
    'ef_search', current_setting('hnsw.ef_search', true)
)::text
