-- The tables named by $1 (schemas, or NULL) and $2 (names), with their partitions and children.
-- Catalog joins need no privilege and wait for no lock, unlike to_regclass and pg_partition_tree.
WITH RECURSIVE member (position, oid, depth, link) AS (
    SELECT wanted.position, c.oid, 0, ''
    FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS wanted (schema, name, position)
    JOIN pg_catalog.pg_class c ON c.relname = wanted.name::name
    WHERE CASE WHEN wanted.schema IS NULL THEN pg_catalog.pg_table_is_visible(c.oid)
               ELSE c.relnamespace = (SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = wanted.schema)
          END
    UNION ALL
    SELECT member.position, i.inhrelid, member.depth + 1, i.xmin::text
    FROM member JOIN pg_catalog.pg_inherits i ON i.inhparent = member.oid
)
