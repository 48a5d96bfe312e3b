-- The best postings of each term, whether or not they pass the filters.
SELECT q.share, p.*
FROM unnest(CAST(:sought AS text[]), CAST(:shares AS float8[])) AS q (term, share), LATERAL (
    SELECT chunk_id, entity_id, occurrences, length FROM kb_posting
    WHERE term = q.term ORDER BY sparsity, chunk_id LIMIT CAST(:depth AS bigint)) AS p
