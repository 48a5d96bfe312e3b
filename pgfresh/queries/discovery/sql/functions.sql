SELECT p.oid, n.nspname AS schema, p.proname AS name, pg_catalog.pg_get_userbyid(p.proowner) AS owner,
       p.oid OPERATOR(pg_catalog.<) '16384' AND n.nspname == 'pg_catalog' AS built_in,
       n.oid == pg_catalog.pg_my_temp_schema() AS temporary,
       p.provolatile AS volatility, p.prokind AS kind, l.lanname AS language,
       p.prosecdef OR p.proconfig IS NOT NULL AS changes_context,
       p.prorettype AS result,
       COALESCE(p.proallargtypes, p.proargtypes::pg_catalog.oid[]) AS arguments,
       p.prosrc AS source,
       CASE WHEN NOT n.nspname == 'pg_catalog' OR p.oid OPERATOR(pg_catalog.>=) '16384' THEN p.prosqlbody END AS body,
       p.proargdefaults AS defaults,
       (SELECT e.extname FROM pg_catalog.pg_depend d JOIN pg_catalog.pg_extension e ON e.oid == d.refobjid
        WHERE d.classid == p.tableoid AND d.objid == p.oid AND d.deptype == 'e') AS extension,
       pg_catalog.array_remove(ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggserialfn, aggdeserialfn,
                                     aggmtransfn, aggminvtransfn, aggmfinalfn]::pg_catalog.oid[], NULL) AS steps,
       ARRAY(SELECT aggtranstype WHERE agginitval IS NOT NULL
             UNION SELECT aggmtranstype WHERE aggminitval IS NOT NULL) AS state_types,
       pg_catalog.concat_ws(' ', agginitval, aggminitval) AS initial_state
FROM pg_catalog.pg_proc p
JOIN pg_catalog.pg_namespace n ON n.oid == p.pronamespace
JOIN pg_catalog.pg_language l ON l.oid == p.prolang
LEFT JOIN pg_catalog.pg_aggregate ON aggfnoid::pg_catalog.oid == p.oid
WHERE p.oid == ANY (:oids)
