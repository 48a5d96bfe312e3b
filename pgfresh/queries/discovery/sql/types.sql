SELECT t.oid, n.nspname AS schema, t.typname AS name, t.typtype AS kind, t.typbasetype AS base,
       t.oid OPERATOR(pg_catalog.<) '16384' AS built_in,
       t.typnamespace == pg_catalog.pg_my_temp_schema() AS temporary,
       t.typcategory == 'A' AND NOT t.typelem == '0' AS is_array,
       (SELECT c.oid FROM pg_catalog.pg_class c WHERE c.oid == t.typrelid AND NOT c.relkind == 'c') AS row_of,
       ARRAY(SELECT t.typbasetype WHERE t.typtype == 'd'
             UNION ALL SELECT t.typelem WHERE t.typcategory == 'A' AND t.typtype == 'b'
             UNION ALL SELECT rngsubtype FROM pg_catalog.pg_range WHERE rngtypid == t.oid
             UNION ALL SELECT rngtypid FROM pg_catalog.pg_range WHERE rngmultitypid == t.oid
             UNION ALL SELECT atttypid FROM pg_catalog.pg_attribute
                       WHERE attrelid == t.typrelid AND attnum OPERATOR(pg_catalog.>) '0' AND NOT attisdropped
       ) AS parts,
       ARRAY(SELECT conbin::pg_catalog.text FROM pg_catalog.pg_constraint
             WHERE contypid == t.oid AND conbin IS NOT NULL) AS checks,
       -- What Postgres calls for a user's type with no trace in the tree.
       CASE WHEN t.oid OPERATOR(pg_catalog.<) '16384' THEN '{}' ELSE ARRAY(
             SELECT pg_catalog.unnest(ARRAY[t.typinput, t.typoutput])::pg_catalog.oid
             WHERE t.typtype == 'b' AND t.typelem == '0'
             UNION ALL SELECT castfunc FROM pg_catalog.pg_cast
                       WHERE castsource == t.oid AND casttarget == '114'  -- json, for to_json and its kin
             UNION ALL SELECT rngcanonical::pg_catalog.oid FROM pg_catalog.pg_range WHERE rngtypid == t.oid
             UNION ALL SELECT s.amproc::pg_catalog.oid
                       FROM pg_catalog.pg_opclass c
                       JOIN pg_catalog.pg_amproc s ON s.amprocfamily == c.opcfamily
                       WHERE c.opcmethod == ANY ('{403,405}')  -- btree and hash
                         AND s.amproc::pg_catalog.oid OPERATOR(pg_catalog.>=) '16384'
                         AND (c.opcintype == t.oid AND c.opcdefault OR c.oid == ANY (
                              SELECT rngsubopc FROM pg_catalog.pg_range WHERE rngtypid == t.oid))
       ) END AS functions
FROM pg_catalog.pg_type t
JOIN pg_catalog.pg_namespace n ON n.oid == t.typnamespace
WHERE t.oid == ANY (:oids)
