-- The nearest vectors among all that pass the filters.
measured AS (
    SELECT p.chunk_id, p.entity_id,
           -({embedding} <#> (SELECT CAST(CAST(:vector AS real[]) AS vector))) AS score
    FROM kb_entity e
    JOIN kb_passage p ON p.entity_id = e.id
    JOIN kb_vector v ON v.content_hash = p.content_hash AND {of_model}
    WHERE {visible}
), dense AS (
    SELECT chunk_id FROM {matches} AS m ORDER BY score DESC, chunk_id LIMIT {limit}
), dense_reach AS (
    SELECT CAST(NULL AS float8) AS farthest
)
