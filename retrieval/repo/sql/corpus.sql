-- What a search needs to know before it can score: the query's terms, and the corpus around them.
SELECT json_build_object(
    'analyses', ARRAY(
        SELECT array_to_json(ARRAY(
            SELECT json_build_array(
                q.term, q.weight, coalesce((SELECT t.passages FROM kb_term t WHERE t.term = q.term), 0))
            FROM kb_query_terms(:text, language) q ORDER BY q.term COLLATE "C"))
        FROM unnest(kb_languages()) AS language),
    'passages', coalesce((SELECT passages FROM kb_statistics), 0),
    'mean_length', (SELECT mean_length FROM kb_statistics),
    'language', kb_current_language(),
    'sources', kb_source_states(),
    'pgvector', to_regtype('vector') IS NOT NULL,
    'ef_search', current_setting('hnsw.ef_search', true)
)::text, (
    -- Planning takes as long as searching. A plan is safe to keep once the tables are large and analysed.
    SELECT set_config('plan_cache_mode', 'force_generic_plan', true) FROM kb_statistics
    WHERE CAST(:reuse_plans AS boolean) AND passages >= 500)
