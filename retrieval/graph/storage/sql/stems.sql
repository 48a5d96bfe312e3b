-- The stems that search would give these words.
SELECT word, term FROM unnest(CAST(:words AS text[])) AS word, kb_terms(word, false)
