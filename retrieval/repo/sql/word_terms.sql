-- The terms that stand for each word as a whole. The parts of a name such as work_mem weigh less.
SELECT word, term FROM unnest(CAST(:words AS text[])) AS word, unnest(kb_languages()) AS language, LATERAL (
    SELECT term FROM kb_query_terms(word, language) ORDER BY weight DESC FETCH FIRST ROW WITH TIES) AS whole
