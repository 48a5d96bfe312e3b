-- The entities that each span may name: one probe for each spelling, however many triples have it.
WITH RECURSIVE found (place, name_key, spelling_key, entity) AS (
    SELECT span.place, span.name_key, first.*
    FROM (
        SELECT place, kb_name_key(typed) AS name_key
        FROM unnest(CAST(:spans AS text[])) WITH ORDINALITY AS given (typed, place)
        OFFSET 0
    ) AS span, LATERAL (
        SELECT kb_spelling_key({near}), {near} FROM kb_triple
        WHERE kb_name_key({near}) = span.name_key
        ORDER BY 1 LIMIT 1
    ) AS first
    UNION ALL
    SELECT found.place, found.name_key, next.*
    FROM found, LATERAL (
        SELECT kb_spelling_key({near}), {near} FROM kb_triple
        WHERE kb_name_key({near}) = found.name_key AND kb_spelling_key({near}) > found.spelling_key
        ORDER BY 1 LIMIT 1
    ) AS next
)
SELECT place, entity FROM found WHERE kb_name_key(entity) <> kb_name_key('') LIMIT :limit
