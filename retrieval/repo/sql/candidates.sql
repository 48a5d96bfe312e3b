-- Passages worth scoring, with all that their score needs. One statement sees one snapshot, so a
-- document that is being replaced is all old or all new.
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
        SELECT c.id AS chunk_id, c.position, c.heading, c.content, p.content_hash, p.length,
               e.id AS entity_id, e.key, e.title, e.entity_type, e.source,
               -- The concatenation decompresses the terms once, not once for each lookup.
               (SELECT ARRAY(SELECT coalesce(CAST(terms -> term AS integer), 0)
                             FROM unnest(CAST(:terms AS text[])) AS term)
                FROM (SELECT p.terms || jsonb_build_object() AS terms OFFSET 0) AS unpacked) AS counts,
               {vector} AS vector
        FROM kb_passage p JOIN kb_chunk c ON c.id = p.chunk_id JOIN kb_entity e ON e.id = p.entity_id
        WHERE p.chunk_id = chosen.chunk_id
        LIMIT 1
    ) AS found
) AS passage ON true
