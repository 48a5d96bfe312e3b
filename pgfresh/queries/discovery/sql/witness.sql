-- Changes with anything that decides how a statement is resolved, or what it may read.
-- Objects made by users have oids from 16384. Temporary ones are session state, and are left out.
SELECT pg_catalog.concat(pg_catalog.count(*), ' ',
                         pg_catalog.sum(pg_catalog.hashtextextended(version, id::pg_catalog.int8)))
FROM (
    -- Not a table's xmin, which TRUNCATE and REFRESH change: those concern only that table's readers.
    SELECT oid, pg_catalog.concat_ws(' ', relname, relnamespace, relowner, relrowsecurity, relforcerowsecurity,
        CASE WHEN relkind == 'v' THEN xmin END,
        CASE WHEN relkind == 'c' THEN ARRAY(
            SELECT a.xmin FROM pg_catalog.pg_attribute a WHERE a.attrelid == c.oid ORDER BY a.attnum) END)
    FROM pg_catalog.pg_class c
    WHERE oid OPERATOR(pg_catalog.>=) '16384' AND relkind == ANY ('{r,p,v,m,f,S,c}') AND NOT relpersistence == 't'
    UNION ALL SELECT oid, xmin::pg_catalog.text FROM pg_catalog.pg_namespace
        WHERE NOT (pg_catalog.starts_with(nspname::pg_catalog.text, 'pg_t'))
    -- The row types and arrays that come with each table are left out.
    UNION ALL SELECT oid, xmin::pg_catalog.text FROM pg_catalog.pg_type
        WHERE oid OPERATOR(pg_catalog.>=) '16384' AND typrelid == '0' AND typelem == '0'
    UNION ALL SELECT oid, xmin::pg_catalog.text FROM pg_catalog.pg_proc
        WHERE oid OPERATOR(pg_catalog.>=) '16384' OR proacl IS NOT NULL
    UNION ALL SELECT oid, xmin::pg_catalog.text FROM pg_catalog.pg_operator WHERE oid OPERATOR(pg_catalog.>=) '16384'
    UNION ALL SELECT oid, xmin::pg_catalog.text FROM pg_catalog.pg_cast WHERE oid OPERATOR(pg_catalog.>=) '16384'
    UNION ALL SELECT oid, xmin::pg_catalog.text FROM pg_catalog.pg_amproc WHERE oid OPERATOR(pg_catalog.>=) '16384'
    UNION ALL SELECT oid, xmin::pg_catalog.text FROM pg_catalog.pg_collation WHERE oid OPERATOR(pg_catalog.>=) '16384'
    UNION ALL SELECT oid, xmin::pg_catalog.text FROM pg_catalog.pg_rewrite WHERE oid OPERATOR(pg_catalog.>=) '16384'
    UNION ALL SELECT oid, xmin::pg_catalog.text FROM pg_catalog.pg_constraint WHERE contypid OPERATOR(pg_catalog.>=) '16384'
    UNION ALL SELECT oid, xmin::pg_catalog.text FROM pg_catalog.pg_enum
    UNION ALL SELECT oid, xmin::pg_catalog.text FROM pg_catalog.pg_policy
    UNION ALL SELECT oid, xmin::pg_catalog.text FROM pg_catalog.pg_ts_config
    UNION ALL SELECT oid, xmin::pg_catalog.text FROM pg_catalog.pg_ts_dict
    UNION ALL SELECT mapcfg, xmin::pg_catalog.text FROM pg_catalog.pg_ts_config_map
    UNION ALL SELECT roleid, pg_catalog.concat(member, ' ', xmin) FROM pg_catalog.pg_auth_members
    UNION ALL SELECT oid, pg_catalog.concat(rolname, rolsuper, rolinherit, rolbypassrls) FROM pg_catalog.pg_roles
    UNION ALL SELECT datdba, 'owner' FROM pg_catalog.pg_database WHERE datname == pg_catalog.current_database()
) AS object (id, version)
