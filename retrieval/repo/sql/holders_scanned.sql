-- The same passages as in holders_indexed.sql. The cost follows how many pass the filters.
SELECT * FROM (
    SELECT t.key AS term, posting, p.chunk_id, p.entity_id, e.title,
           row_number() OVER (PARTITION BY t.key ORDER BY posting) AS place
    FROM kb_entity e JOIN kb_passage p ON p.entity_id = e.id,
         LATERAL (SELECT * FROM jsonb_each(p.terms) WHERE key = ANY (CAST(:terms AS text[])) OFFSET 0) AS t,
         LATERAL (SELECT kb_pack_posting(p.serial, p.length, CAST(t.value AS integer))) AS packed (posting)
    WHERE {visible} AND p.terms ?| CAST(:terms AS text[])) AS ranked
WHERE place <= {most}
