-- One entity with a run of its chunks, and one chunk more, which tells whether the document goes on.
SELECT e.id, e.title, e.entity_type, e.source, CAST(e.attributes AS text) AS attributes, start.skipped,
       c.position, c.page, c.heading, c.content
FROM kb_entity e CROSS JOIN LATERAL (
    SELECT CAST(:offset AS bigint) + greatest(count(*) - (CAST(:limit AS bigint) - 1) / 2, 0) AS skipped
    FROM kb_chunk WHERE entity_id = e.id AND position < CAST(:around AS bigint)
) AS start LEFT JOIN LATERAL (
    SELECT * FROM kb_chunk WHERE entity_id = e.id
    ORDER BY position, id OFFSET start.skipped LIMIT CAST(:limit AS bigint) + 1
) AS c ON true
WHERE e.key = :key AND {visible}
ORDER BY c.position, c.id
