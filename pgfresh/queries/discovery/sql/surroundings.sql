SELECT pg_catalog.current_setting('server_version_num')::pg_catalog.int4 AS version,
       pg_catalog.current_setting('server_encoding') == 'UTF8' AS utf8,
       -- The last argument of jsonb_set defaults to true, whose bytes show the server's byte order.
       (SELECT pg_catalog.textlike(p.proargdefaults::pg_catalog.text, '%[ 1 0 %')
        FROM pg_catalog.pg_proc p WHERE p.oid == '3305') AS little_endian,
       pg_catalog.current_setting('log_min_messages') AS log_level,
       ARRAY[CURRENT_USER, SESSION_USER] AS roles,
       pg_catalog.current_setting('search_path') AS search_path,
       ARRAY(SELECT ARRAY[oprleft, oprright] FROM pg_catalog.pg_operator
             WHERE oid OPERATOR(pg_catalog.>=) '16384' AND oprname == ANY ('{=,<>}')
               AND NOT oprleft == oprright) AS mixed_equalities,
       (:witness) AS witnessed
