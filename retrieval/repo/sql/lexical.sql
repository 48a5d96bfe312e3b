-- The passages with the highest BM25 over the postings that are read.
matched AS NOT MATERIALIZED (
    SELECT p.chunk_id, p.entity_id, sum(
        p.share * p.occurrences / (p.occurrences + CAST(:base AS float8) + CAST(:slope AS float8) * p.length)
    ) AS score
    FROM ({postings}) AS p
    GROUP BY p.chunk_id, p.entity_id
), lexical AS (
    SELECT m.chunk_id
    FROM (SELECT * FROM {matches} AS m ORDER BY score DESC, chunk_id) AS m,
         LATERAL (SELECT FROM kb_entity e WHERE e.id = m.entity_id AND {visible} LIMIT 1) AS allowed
    ORDER BY m.score DESC, m.chunk_id
    LIMIT {limit}
), lexical_reach AS (
    -- Whether postings were left unread. That matters, and is looked up, only if too few passed.
    SELECT (SELECT count(*) FROM lexical) < {limit} AND EXISTS (
        SELECT FROM unnest(CAST(:sought AS text[])) AS q (term), LATERAL (
            SELECT FROM kb_posting WHERE term = q.term OFFSET CAST(:depth AS bigint) LIMIT 1) AS unread
        WHERE CAST(:depth AS bigint) IS NOT NULL) AS pruned
)
