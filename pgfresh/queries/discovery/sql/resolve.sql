-- Unlike to_regclass, this raises no error for a schema that the role may not use.
SELECT c.oid
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid == c.relnamespace
WHERE c.relname == :name
  AND COALESCE(n.nspname == :schema, pg_catalog.pg_table_is_visible(c.oid))
