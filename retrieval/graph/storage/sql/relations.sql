-- The graph's relations: one probe for each.
WITH RECURSIVE found (key, relation) AS (
    (SELECT hashtextextended(relation, 1), relation FROM kb_triple ORDER BY 1 LIMIT 1)
    UNION ALL
    SELECT next.* FROM found, LATERAL (
        SELECT hashtextextended(relation, 1), relation FROM kb_triple
        WHERE hashtextextended(relation, 1) > found.key
        ORDER BY 1 LIMIT 1
    ) AS next
)
SELECT relation FROM found LIMIT :limit
