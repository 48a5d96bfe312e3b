WITH counted AS MATERIALIZED (
    SELECT term, count(*) AS passages FROM kb_posting GROUP BY term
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
