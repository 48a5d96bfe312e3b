-- The chosen entities with their passages, and all that their scores need. One statement sees one
-- snapshot, so a document that is being replaced is all old or all new.
SELECT e.id,
       CASE WHEN c.is_first THEN CAST(json_build_array(
           e.key, e.title, e.entity_type, e.source, CAST(e.attributes AS text),
           ARRAY(SELECT term FROM kb_terms(e.entity_type, false) WHERE e.entity_type <> :default_type),
           -- A summary is shown only if it is of today's content.
           (SELECT summary FROM kb_summary s WHERE s.entity_id = e.id AND s.content_hash = (
                SELECT kb_hash(string_agg(CAST(p.content_hash AS text), ' ' ORDER BY c.position, c.id))
                FROM kb_chunk c JOIN kb_passage p ON p.chunk_id = c.id WHERE c.entity_id = e.id)
            AND e.summarized),
           e.positions IS NOT NULL
       ) AS text) END,
       c.id, c.position, c.page, c.heading, c.content, p.content_hash,
       CASE WHEN e.summarized THEN (
           SELECT summary FROM kb_summary s WHERE (s.entity_id, s.content_hash) = (e.id, p.content_hash)) END,
       p.length, CASE WHEN p.is_new THEN {counts} END, CASE WHEN p.is_new THEN {vector} END
FROM unnest(CAST(:entities AS bigint[]), CAST(:whole AS boolean[])) AS chosen (id, whole), LATERAL (
    SELECT e.*, EXISTS (SELECT FROM kb_summary s WHERE s.entity_id = e.id) AS summarized,
           -- The positions to read, or NULL for all. Those are also read if the matches have just been replaced.
           CASE WHEN NOT chosen.whole OR EXISTS (SELECT FROM kb_chunk WHERE entity_id = e.id OFFSET {long}) THEN (
               SELECT array_agg(DISTINCT CAST(position AS bigint) + step)
               FROM kb_chunk, generate_series(-1, 1) AS step
               WHERE id = ANY (CAST(:matches AS bigint[])) AND entity_id = e.id
           ) END AS positions
    FROM kb_entity e WHERE e.id = chosen.id AND {visible} LIMIT 1
) AS e, LATERAL (
    SELECT row_number() OVER () = 1 AS is_first, *
    FROM (
        SELECT * FROM kb_chunk WHERE entity_id = e.id AND e.positions IS NULL
        UNION ALL
        SELECT * FROM kb_chunk WHERE entity_id = e.id AND position = ANY (e.positions) AND e.positions IS NOT NULL
    ) AS due
) AS c LEFT JOIN LATERAL (
    SELECT *, content_hash <> ALL (CAST(:known AS uuid[])) AS is_new FROM kb_passage WHERE chunk_id = c.id LIMIT 1
) AS p ON true
