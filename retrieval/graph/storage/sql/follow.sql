-- One hop. The order is the index's, so a hub is read only as far as the limit, and always alike.
SELECT entity, edge.{far}
FROM unnest(CAST(:entities AS text[])) AS entity, LATERAL (
    SELECT DISTINCT ON (kb_spelling_key({far})) {far} FROM kb_triple
    WHERE kb_name_key({near}) = kb_name_key(entity) AND kb_spelling_key({near}) = kb_spelling_key(entity)
        AND kb_spelling_key(relation) = kb_spelling_key(:relation)
        AND {near} = entity AND relation = :relation
    ORDER BY kb_spelling_key({far}) LIMIT :limit
) AS edge
LIMIT :limit
