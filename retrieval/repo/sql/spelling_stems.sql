-- The stems of words that are plain letters in lower case. kb_analyze would take too long over hundreds.
SELECT word, stem
FROM unnest(CAST(:words AS text[])) AS word, unnest(tsvector_to_array(to_tsvector((
    SELECT CAST(coalesce(max(oid), CAST('pg_catalog.simple' AS regconfig)) AS regconfig) FROM pg_ts_config
    WHERE cfgname = CAST(kb_current_language() AS name) AND cfgnamespace = CAST('pg_catalog' AS regnamespace)
), word))) AS stem
