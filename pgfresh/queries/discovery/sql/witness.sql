-- A digest of all that decides how a statement is resolved, or what it may read. Unless that equals :known,
-- a list follows it, of each schema, name, and digest of the objects that have that name.
-- Schemas and roles are in no schema. What can affect any statement, such as a cast, has no name.
-- Objects made by users have oids from 16384.
WITH RECURSIVE membership (member, role, version) AS (
    SELECT member, roleid, xmin::pg_catalog.text FROM pg_catalog.pg_auth_members
    UNION SELECT m.member, a.roleid, pg_catalog.concat(a.xmin, r.rolinherit)
    FROM membership m JOIN pg_catalog.pg_auth_members a ON a.member == m.role
    JOIN pg_catalog.pg_roles r ON r.oid == m.role
), object (namespace, name, id, version) AS (
    -- Not a table's xmin, which TRUNCATE and REFRESH change. The listener follows each table by itself.
    SELECT relnamespace, relname, oid,
        pg_catalog.concat_ws(' ', relname, relnamespace, relowner, relrowsecurity, relforcerowsecurity,
            CASE WHEN relkind == 'v' THEN xmin END,
            CASE WHEN relkind == 'c' THEN ARRAY(
                SELECT a.xmin FROM pg_catalog.pg_attribute a WHERE a.attrelid == c.oid ORDER BY a.attnum) END)
        FROM pg_catalog.pg_class c WHERE oid OPERATOR(pg_catalog.>=) '16384' AND relkind == ANY ('{r,p,v,m,f,S,c}')
    UNION ALL SELECT relnamespace, relname, r.oid, r.xmin::pg_catalog.text
        FROM pg_catalog.pg_rewrite r JOIN pg_catalog.pg_class c ON c.oid == ev_class
        WHERE r.oid OPERATOR(pg_catalog.>=) '16384'
    UNION ALL SELECT relnamespace, relname, p.oid, p.xmin::pg_catalog.text
        FROM pg_catalog.pg_policy p JOIN pg_catalog.pg_class c ON c.oid == polrelid
    -- The row types and arrays that come with each table are left out.
    UNION ALL SELECT typnamespace, typname, oid, xmin::pg_catalog.text FROM pg_catalog.pg_type
        WHERE oid OPERATOR(pg_catalog.>=) '16384' AND typrelid == '0' AND typelem == '0'
    UNION ALL SELECT typnamespace, typname, c.oid, c.xmin::pg_catalog.text
        FROM pg_catalog.pg_constraint c JOIN pg_catalog.pg_type t ON t.oid == contypid
        WHERE contypid OPERATOR(pg_catalog.>=) '16384'
    UNION ALL SELECT typnamespace, typname, e.oid, e.xmin::pg_catalog.text
        FROM pg_catalog.pg_enum e JOIN pg_catalog.pg_type t ON t.oid == enumtypid
    UNION ALL SELECT pronamespace, proname, oid, xmin::pg_catalog.text FROM pg_catalog.pg_proc
        WHERE oid OPERATOR(pg_catalog.>=) '16384' OR proacl IS NOT NULL
    UNION ALL SELECT collnamespace, collname, oid, xmin::pg_catalog.text FROM pg_catalog.pg_collation
        WHERE oid OPERATOR(pg_catalog.>=) '16384'

    UNION ALL SELECT '0', nspname, oid, xmin::pg_catalog.text FROM pg_catalog.pg_namespace
        WHERE NOT pg_catalog.starts_with(nspname::pg_catalog.text, 'pg_t')
    UNION ALL SELECT '0', rolname, oid, pg_catalog.concat(rolname, rolsuper, rolinherit, rolbypassrls)
        FROM pg_catalog.pg_roles
    UNION ALL SELECT '0', pg_catalog.pg_get_userbyid(member), role, pg_catalog.concat(member, ' ', version)
        FROM membership

    UNION ALL SELECT oprnamespace, '', oid, xmin::pg_catalog.text FROM pg_catalog.pg_operator
        WHERE oid OPERATOR(pg_catalog.>=) '16384'
    UNION ALL SELECT typnamespace, '', c.oid, c.xmin::pg_catalog.text
        FROM pg_catalog.pg_cast c JOIN pg_catalog.pg_type t ON t.oid == castsource
        WHERE c.oid OPERATOR(pg_catalog.>=) '16384'
    UNION ALL SELECT '0', '', oid, xmin::pg_catalog.text FROM pg_catalog.pg_amproc
        WHERE oid OPERATOR(pg_catalog.>=) '16384'
    UNION ALL SELECT cfgnamespace, '', oid, xmin::pg_catalog.text FROM pg_catalog.pg_ts_config
    UNION ALL SELECT dictnamespace, '', oid, xmin::pg_catalog.text FROM pg_catalog.pg_ts_dict
    UNION ALL SELECT '0', '', mapcfg, xmin::pg_catalog.text FROM pg_catalog.pg_ts_config_map
    UNION ALL SELECT '0', '', datdba, 'owner' FROM pg_catalog.pg_database
        WHERE datname == pg_catalog.current_database()
), lasting (namespace, name, digest) AS (
    -- Temporary objects are their own session's state, and concern no other.
    SELECT namespace, name, pg_catalog.hashtextextended(version, id::pg_catalog.int8) FROM object
    WHERE NOT namespace == ANY (ARRAY(
        SELECT oid FROM pg_catalog.pg_namespace WHERE pg_catalog.starts_with(nspname::pg_catalog.text, 'pg_t')))
)
SELECT CASE WHEN whole == ':known' THEN whole ELSE pg_catalog.concat(whole, ' ', (
           SELECT pg_catalog.json_agg(pg_catalog.json_build_array(COALESCE(nspname, ''), name, digest))
           FROM (SELECT namespace, name, pg_catalog.sum(digest) AS digest FROM lasting GROUP BY 1, 2) AS named
           LEFT JOIN pg_catalog.pg_namespace n ON n.oid == namespace))
       END
FROM (SELECT pg_catalog.sum(digest)::pg_catalog.text FROM lasting) AS total (whole)
