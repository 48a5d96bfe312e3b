-- The relations that leave these entities: one probe for each, however many edges it has.
WITH RECURSIVE found (name_key, spelling_key, relation_key, relation) AS (
    SELECT node.*, first.*
    FROM (
        SELECT kb_name_key(entity) AS name_key, kb_spelling_key(entity) AS spelling_key
        FROM unnest(CAST(:entities AS text[])) AS entity
        OFFSET 0
    ) AS node, LATERAL (
        SELECT kb_spelling_key(relation), relation FROM kb_triple
        WHERE kb_name_key({near}) = node.name_key AND kb_spelling_key({near}) = node.spelling_key
        ORDER BY 1 LIMIT 1
    ) AS first
    UNION ALL
    SELECT found.name_key, found.spelling_key, next.*
    FROM found, LATERAL (
        SELECT kb_spelling_key(relation), relation FROM kb_triple
        WHERE kb_name_key({near}) = found.name_key AND kb_spelling_key({near}) = found.spelling_key
            AND kb_spelling_key(relation) > found.relation_key
        ORDER BY 1 LIMIT 1
    ) AS next
)
SELECT relation, count(*) FROM (SELECT relation FROM found LIMIT :limit) AS probed GROUP BY relation
