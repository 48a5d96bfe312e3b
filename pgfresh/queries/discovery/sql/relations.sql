SELECT c.oid, n.nspname AS schema, c.relname AS name, c.relkind AS kind,
       pg_catalog.pg_get_userbyid(c.relowner) AS owner,
       pg_catalog.hashtextextended(pg_catalog.concat(c.xmin, ARRAY(
           SELECT xmin::pg_catalog.text FROM pg_catalog.pg_attribute WHERE attrelid == c.oid
           UNION ALL SELECT xmin::pg_catalog.text FROM pg_catalog.pg_policy WHERE polrelid == c.oid
           UNION ALL SELECT xmin::pg_catalog.text FROM pg_catalog.pg_rewrite WHERE ev_class == c.oid
           ORDER BY 1)), 0) AS version,
       c.oid OPERATOR(pg_catalog.<) '16384' AS built_in,
       c.relpersistence == 't' AS temporary,
       c.relrowsecurity AS row_security,
       pg_catalog.has_schema_privilege(n.oid, 'USAGE') AS reachable,
       -- No trigger sees the value of a virtual column.
       (SELECT COALESCE(pg_catalog.json_object_agg(attnum, attname), '{}') FROM pg_catalog.pg_attribute
        WHERE attrelid == c.oid AND attnum OPERATOR(pg_catalog.>) '0' AND NOT attgenerated == 'v') AS columns,
       -- Nulls may repeat in a unique index, and it does not cover a table's INHERITS children.
       (SELECT COALESCE(pg_catalog.json_object_agg(i.indexrelid, k.numbers::pg_catalog.text[]), '{}')
        FROM pg_catalog.pg_index i, LATERAL (SELECT (i.indkey::pg_catalog.int2[])[:i.indnkeyatts OPERATOR(pg_catalog.-) 1]) k (numbers)
        WHERE i.indrelid == c.oid AND i.indisunique AND i.indisvalid AND i.indpred IS NULL
          AND (c.relkind == 'p' OR NOT c.relhassubclass)
          AND k.numbers OPERATOR(pg_catalog.<@) ARRAY(
              SELECT attnum FROM pg_catalog.pg_attribute WHERE attrelid == c.oid AND attnotnull)) AS keys,
       (WITH RECURSIVE child (oid) AS (
            SELECT inhrelid FROM pg_catalog.pg_inherits WHERE inhparent == c.oid
            UNION SELECT inhrelid FROM child JOIN pg_catalog.pg_inherits ON inhparent == child.oid)
        SELECT EXISTS (SELECT FROM child JOIN pg_catalog.pg_class m ON m.oid == child.oid
                       WHERE m.relkind == 'f' OR m.relpersistence == 't')) AS has_unwatchable_child
FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_namespace n ON n.oid == c.relnamespace
WHERE c.oid == ANY (:oids)
