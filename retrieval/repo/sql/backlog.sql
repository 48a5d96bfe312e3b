-- What a sync may bring to one caller. `id` is set if that caller could be shown the document before.
-- Where a row's attributes are unknown, only its document's earlier ones can say that it is a pinned caller's.
WITH withheld AS (
    SELECT key AS source FROM jsonb_each_text(kb_source_states()) WHERE value = 'withheld'
), waiting AS (
    SELECT earlier.id, q.change
    FROM kb_backlog q
    LEFT JOIN LATERAL (SELECT e.id FROM kb_entity e WHERE e.id = q.entity_id AND {was_shown} LIMIT 1) AS earlier ON true
    WHERE {may_be_shown} AND NOT EXISTS (SELECT FROM kb_blocked b WHERE b.entity_id = q.entity_id)
      AND (earlier.id IS NOT NULL OR q.attributes IS NOT NULL OR (q.change = 'text' AND NOT CAST(:pinned AS boolean)))
    UNION ALL
    SELECT earlier.id, 'text'
    FROM withheld, LATERAL (
        SELECT e.id FROM kb_entity e WHERE e.source = withheld.source AND {was_shown} LIMIT :limit) AS earlier
    UNION ALL
    SELECT NULL, 'text' FROM withheld WHERE NOT CAST(:pinned AS boolean)
    LIMIT :limit
)
SELECT id, change, (SELECT count(*) FROM kb_chunk WHERE entity_id = waiting.id) AS passages FROM waiting
