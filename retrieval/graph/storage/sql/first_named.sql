-- For each word, the lowest and the highest spelling with that first name. They differ if several have it.
SELECT word.place, found.entity
FROM (
    SELECT place, kb_name_key(typed) AS name_key
    FROM unnest(CAST(:words AS text[])) WITH ORDINALITY AS given (typed, place)
    OFFSET 0
) AS word, LATERAL (
    (SELECT {near} FROM kb_triple WHERE kb_has_first_name({near}) AND kb_first_name_key({near}) = word.name_key
     ORDER BY kb_spelling_key({near}) LIMIT 1)
    UNION ALL
    (SELECT {near} FROM kb_triple WHERE kb_has_first_name({near}) AND kb_first_name_key({near}) = word.name_key
     ORDER BY kb_spelling_key({near}) DESC LIMIT 1)
) AS found (entity)
