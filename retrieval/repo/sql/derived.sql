WITH wanted AS (
    SELECT * FROM unnest(CAST(:hashes AS uuid[]), CAST(:subjects AS text[])) AS w (content_hash, subject)
), used AS (
    -- Once a day is enough to tell what is unused, and keeps most hits from writing.
    UPDATE kb_derived SET used_at = now() WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM kb_derived
        WHERE kind = :kind AND configuration = :configuration AND content_hash = ANY (CAST(:hashes AS uuid[]))
          AND used_at < now() - interval '1 day'
        FOR UPDATE SKIP LOCKED))
)
SELECT w.content_hash, CAST(d.value AS text), CASE
    WHEN d.value IS NOT NULL THEN NULL
    WHEN (SELECT true FROM kb_derived o WHERE o.kind = :kind AND o.content_hash = w.content_hash LIMIT 1)
        THEN 'configuration changed'
    WHEN (SELECT true FROM kb_derived o WHERE o.kind = :kind AND o.subject = w.subject LIMIT 1)
        THEN 'content changed'
    ELSE 'no entry' END
FROM wanted w
LEFT JOIN kb_derived d ON (d.kind, d.content_hash, d.configuration) = (:kind, w.content_hash, :configuration)
