-- Packs the postings, without those of passages that are gone, and counts them. One statement does it all, so a
-- search sees each posting once. Recent postings that a writer is deleting are left to it.
WITH recent AS (
    DELETE FROM kb_recent_posting r USING (SELECT ctid FROM kb_recent_posting FOR UPDATE SKIP LOCKED) AS free
    WHERE r.ctid = free.ctid
    RETURNING term, posting
), unpacked AS (
    DELETE FROM kb_posting_block RETURNING term, postings
), counted AS MATERIALIZED (
    SELECT term, count(*) AS passages, array_agg(posting ORDER BY posting) AS postings
    FROM (TABLE recent UNION ALL SELECT term, unnest(postings) FROM unpacked) AS stored
    WHERE kb_posting_serial(posting) IN (SELECT serial FROM kb_passage)
    GROUP BY term
), packed AS (
    INSERT INTO kb_posting_block (term, start, postings)
    SELECT term, start, postings[start : start + 199]
    FROM counted, generate_series(1, cardinality(postings), 200) AS start
), dropped AS (
    DELETE FROM kb_term t WHERE NOT EXISTS (SELECT FROM counted c WHERE c.term = t.term)
), updated AS (
    INSERT INTO kb_term (term, passages)
    SELECT term, passages FROM counted EXCEPT SELECT term, passages FROM kb_term
    ON CONFLICT (term) DO UPDATE SET passages = excluded.passages
)
-- This is the write that notifies; `refreshed_at` makes sure that the row changes.
INSERT INTO kb_statistics (passages, mean_length, last_serial)
SELECT count(*), coalesce(avg(length), 0), coalesce(max(serial), 0) FROM kb_passage
ON CONFLICT (only_row) DO UPDATE
SET passages = excluded.passages, mean_length = excluded.mean_length, last_serial = excluded.last_serial,
    refreshed_at = clock_timestamp()
