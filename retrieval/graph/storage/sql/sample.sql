-- Some triples of every relation, so that rare ones are not missed.
SELECT drawn.* FROM unnest(CAST(:relations AS text[])) AS wanted, LATERAL (
    SELECT subject, relation, object FROM kb_triple
    WHERE hashtextextended(relation, 1) = hashtextextended(wanted, 1) AND relation = wanted
    LIMIT :each
) AS drawn
