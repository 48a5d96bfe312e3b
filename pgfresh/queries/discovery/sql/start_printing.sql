-- Locking pg_database also makes the backend catch up with any DDL that the witness has just seen.
SELECT pg_catalog.current_setting('server_version_num'),
       pg_catalog.pg_encoding_to_char(d.encoding),
       -- The last argument of jsonb_set defaults to true, whose bytes show the server's byte order.
       (SELECT pg_catalog.textlike(p.proargdefaults::pg_catalog.text, '%[ 1 0 %')::pg_catalog.text
        FROM pg_catalog.pg_proc p WHERE p.oid == '3305'),
       pg_catalog.set_config('debug_print_rewritten', 'on', true)
FROM pg_catalog.pg_database d
WHERE d.datname == pg_catalog.current_database()
