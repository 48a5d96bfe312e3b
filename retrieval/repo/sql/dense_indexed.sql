-- The nearest vectors by the index, filtered afterwards. `farthest` tells how far that reached.
nearest AS MATERIALIZED (
    SELECT v.content_hash, -({embedding} <#> (SELECT CAST(CAST(:vector AS real[]) AS vector))) AS score
    FROM kb_vector v
    -- The index returns at most ef_search rows. Set here, it holds even in autocommit mode.
    WHERE {of_model} AND (SELECT set_config('hnsw.ef_search', '{neighbours}', true)) IS NOT NULL
    ORDER BY {embedding} <#> (SELECT CAST(CAST(:vector AS real[]) AS vector))
    LIMIT {neighbours}
), dense AS (
    SELECT allowed.chunk_id
    FROM (SELECT * FROM nearest ORDER BY score DESC, content_hash) AS n, LATERAL (
        SELECT p.chunk_id FROM kb_passage p JOIN kb_entity e ON e.id = p.entity_id
        WHERE p.content_hash = n.content_hash AND {visible}
        ORDER BY p.entity_id, p.chunk_id LIMIT {limit}) AS allowed
    ORDER BY n.score DESC, n.content_hash
    LIMIT {limit}
), dense_reach AS (
    SELECT min(score) AS farthest FROM nearest
)
