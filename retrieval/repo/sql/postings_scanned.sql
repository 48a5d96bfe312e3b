-- Every posting that passes the filters, read from the passages. The cost follows how many pass.
SELECT q.share, p.chunk_id, p.entity_id, CAST(p.terms -> q.term AS integer) AS occurrences, p.length
FROM (
    -- The concatenation decompresses the terms once, not once for each lookup.
    SELECT p.chunk_id, p.entity_id, p.length, p.terms || jsonb_build_object() AS terms
    FROM kb_entity e JOIN kb_passage p ON p.entity_id = e.id
    WHERE {visible}
    OFFSET 0
) AS p, LATERAL (
    SELECT * FROM unnest(CAST(:sought AS text[]), CAST(:shares AS float8[])) AS q (term, share)
    WHERE p.terms ? q.term OFFSET 0) AS q
