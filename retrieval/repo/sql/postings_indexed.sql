-- Passages by their BM25 over the best postings of each term, whether or not they pass the filters.
SELECT p.chunk_id, p.entity_id, scored.serial, scored.score
FROM (
    -- A posting's sparsity is (length + 30) / occurrences.
    SELECT kb_posting_serial(posting) AS serial, sum(share / (
        1 + (CAST(:base AS float8) - 30 * CAST(:slope AS float8)) / kb_posting_occurrences(posting)
          + CAST(:slope AS float8) * kb_posting_sparsity(posting))) AS score
    FROM (
        SELECT q.share, unnest(kb_best_postings(q.term, CAST(:depth AS integer))) AS posting
        FROM unnest(CAST(:sought AS text[]), CAST(:shares AS float8[])) AS q (term, share)
    ) AS best
    GROUP BY 1
    -- Sorted here, so that only as many passages are looked up as are needed.
    ORDER BY score DESC, serial
) AS scored, LATERAL (SELECT chunk_id, entity_id FROM kb_passage WHERE serial = scored.serial LIMIT 1) AS p
