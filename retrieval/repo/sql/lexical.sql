-- The passages with the highest BM25 over the postings that are read.
matched AS NOT MATERIALIZED ({postings}), lexical AS (
    SELECT m.chunk_id
    FROM (SELECT * FROM {matches} AS m ORDER BY score DESC, serial) AS m,
         LATERAL (SELECT FROM kb_entity e WHERE e.id = m.entity_id AND {visible} LIMIT 1) AS allowed
    ORDER BY m.score DESC, m.serial
    LIMIT {limit}
), lexical_reach AS (
    -- Whether postings may have been left unread. That matters, and is looked up, only if too few passed.
    SELECT CAST(:depth AS integer) IS NOT NULL AND (SELECT count(*) FROM lexical) < {limit} AND EXISTS (
        SELECT FROM unnest(CAST(:sought AS text[])) AS term
        WHERE cardinality(kb_best_postings(term, CAST(:depth AS integer) + 1)) > CAST(:depth AS integer)) AS pruned
)
