-- The first few visible passages that have each term, with the start of their text.
SELECT q.term, holder.entity_id, (
    SELECT left(concat_ws(' ', holder.title, heading, content), 5000) FROM kb_chunk WHERE id = holder.chunk_id)
-- The subquery hides how many terms there are. For hundreds, PostgreSQL would stop to compile the plan.
FROM unnest((SELECT CAST(:terms AS text[]))) AS q (term), LATERAL (
    SELECT p.*, e.title
    FROM (SELECT unnest(kb_best_postings(q.term, NULL)) AS posting) AS stored,
         LATERAL (SELECT chunk_id, entity_id FROM kb_passage WHERE serial = kb_posting_serial(posting) LIMIT 1) AS p,
         LATERAL (SELECT title FROM kb_entity e WHERE e.id = p.entity_id AND {visible} LIMIT 1) AS e
    LIMIT {most}) AS holder
