-- How often passage `p` has each of the query's terms. The concatenation decompresses its terms once, not
-- once for each lookup.
(SELECT ARRAY(SELECT coalesce(CAST(terms -> term AS integer), 0) FROM unnest(CAST(:terms AS text[])) AS term)
 FROM (SELECT p.terms || jsonb_build_object() AS terms OFFSET 0) AS unpacked)
