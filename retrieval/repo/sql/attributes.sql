-- Each attribute that a filter can test, as a JSON object. Lists are opened, and nested names get dots.
WITH RECURSIVE shown AS MATERIALIZED (
    SELECT e.id, e.attributes FROM kb_entity e WHERE {visible}
), member (id, name, item, depth) AS (
    SELECT id, CAST(NULL AS text), attributes, 0 FROM shown
    UNION ALL
    SELECT id, concat_ws('.', name, field.key), element, depth + 1
    FROM member, jsonb_each(item) AS field, jsonb_array_elements(
        CASE WHEN jsonb_typeof(field.value) = 'array' THEN field.value ELSE jsonb_build_array(field.value) END) AS element
    WHERE jsonb_typeof(item) = 'object' AND depth < :depth
), counted AS (
    -- The row with no item counts the documents that have the name at all.
    SELECT name, item, count(DISTINCT id) AS documents FROM member
    WHERE jsonb_typeof(item) NOT IN ('object', 'array') GROUP BY GROUPING SETS ((name, item), (name))
), named AS (
    SELECT name, max(documents) AS documents, count(item) AS distinct_values,
           (array_agg(item ORDER BY documents DESC, item)
            FILTER (WHERE length(CAST(item AS text)) <= :length))[1 : CAST(:values AS integer)] AS commonest
    FROM counted GROUP BY name
), spans AS (
    -- Of an attribute that has both numbers and dates, the commoner kind.
    SELECT DISTINCT ON (name) name, is_date, min(value) AS lowest, max(value) AS highest
    FROM kb_ordinal JOIN shown ON shown.id = entity_id GROUP BY name, is_date ORDER BY name, count(*) DESC, is_date
)
SELECT CAST(json_build_object(
    'name', named.name, 'documents', documents, 'distinct_values', distinct_values,
    'values', coalesce(to_json(commonest), '[]'),
    'lowest', CASE WHEN is_date THEN to_json(to_timestamp(lowest) AT TIME ZONE 'UTC') ELSE to_json(lowest) END,
    'highest', CASE WHEN is_date THEN to_json(to_timestamp(highest) AT TIME ZONE 'UTC') ELSE to_json(highest) END
) AS text)
FROM named LEFT JOIN spans ON spans.name = kb_hash(named.name)
ORDER BY documents DESC, named.name COLLATE "C"
