-- Every passage that passes the filters, by its BM25. The cost follows how many pass.
SELECT p.chunk_id, p.entity_id, p.serial, sum(
    q.share * q.occurrences / (q.occurrences + CAST(:base AS float8) + CAST(:slope AS float8) * p.length)
) AS score
FROM (
    -- The concatenation decompresses the terms once, not once for each lookup.
    SELECT p.chunk_id, p.entity_id, p.serial, p.length, p.terms || jsonb_build_object() AS terms
    FROM kb_entity e JOIN kb_passage p ON p.entity_id = e.id
    WHERE {visible}
    OFFSET 0
) AS p, LATERAL (
    SELECT share, CAST(p.terms -> term AS integer) AS occurrences
    FROM unnest(CAST(:sought AS text[]), CAST(:shares AS float8[])) AS q (term, share)
    WHERE p.terms ? term OFFSET 0) AS q
GROUP BY p.chunk_id, p.entity_id, p.serial
