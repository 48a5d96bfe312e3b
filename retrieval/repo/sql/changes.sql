-- The entities that changed or use a changed vector and, for those that search can see, their passages.
WITH changed AS (
    SELECT unnest(CAST(:entities AS bigint[])) AS id
    UNION
    SELECT entity_id FROM kb_passage WHERE content_hash = ANY (CAST(CAST(:hashes AS text[]) AS uuid[]))
)
SELECT changed.id, (SELECT cardinality(kb_languages()) > 1), e.id IS NOT NULL, e.title, e.entity_type,
       e.attributes, e.ordinals, CAST(p.terms AS text), p.length, v.models, v.vectors
FROM changed
LEFT JOIN LATERAL (
    SELECT e.id, e.title, e.entity_type, CAST(e.attributes AS text),
           (SELECT CAST(coalesce(json_agg(json_build_array(name, is_date, value)), '[]') AS text)
            FROM kb_ordinals(e.attributes)) AS ordinals
    FROM kb_entity e WHERE e.id = changed.id AND {visible} LIMIT 1) AS e ON true
LEFT JOIN LATERAL (SELECT * FROM kb_passage WHERE entity_id = e.id LIMIT :limit) AS p ON true
LEFT JOIN LATERAL (
    SELECT array_agg(model) AS models, array_agg(array_send(embedding)) AS vectors
    FROM kb_vector WHERE content_hash = p.content_hash AND cardinality(embedding) > 0) AS v ON true
LIMIT :limit
