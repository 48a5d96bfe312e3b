-- The visible passages with the best postings of each term. The cost follows how many others have the term.
SELECT q.term, holder.*
-- The subquery hides how many terms there are. For hundreds, PostgreSQL would stop to compile the plan.
FROM unnest((SELECT CAST(:terms AS text[]))) AS q (term), LATERAL (
    SELECT posting, p.chunk_id, p.entity_id, e.title
    FROM (SELECT unnest(kb_best_postings(q.term, NULL)) AS posting ORDER BY 1) AS stored,
         LATERAL (SELECT chunk_id, entity_id FROM kb_passage WHERE serial = kb_posting_serial(posting) LIMIT 1) AS p,
         LATERAL (SELECT title FROM kb_entity e WHERE e.id = p.entity_id AND {visible} LIMIT 1) AS e
    ORDER BY posting LIMIT {most}) AS holder
