-- Passages worth scoring, with all that their score needs.
WITH {lexical}, {dense}, chosen AS (
    SELECT chunk_id, bool_or(side = 'lexical') AS by_words, bool_or(side = 'dense') AS by_meaning
    FROM (
        SELECT chunk_id, 'lexical' AS side FROM lexical
        UNION ALL
        SELECT chunk_id, 'dense' FROM dense
        UNION ALL
        SELECT p.chunk_id, 'boosted' FROM kb_passage p JOIN kb_entity e ON e.id = p.entity_id
        WHERE e.id = ANY (CAST(:boosted AS bigint[])) AND {visible}
    ) AS proposed
    GROUP BY chunk_id
)
SELECT lexical_reach.pruned, dense_reach.farthest, passage.*
FROM lexical_reach CROSS JOIN dense_reach LEFT JOIN (
    SELECT by_words, by_meaning, found.*
    FROM chosen, LATERAL (
        SELECT p.chunk_id, p.entity_id, e.title, p.content_hash, p.length, {counts} AS counts, {vector} AS vector
        FROM kb_passage p JOIN kb_entity e ON e.id = p.entity_id
        WHERE p.chunk_id = chosen.chunk_id
        LIMIT 1
    ) AS found
) AS passage ON true
