-- A sort uses the support functions of its operator's family, and not the operator's own function.
SELECT o.oid, o.oprcode::pg_catalog.oid AS function,
       ARRAY(SELECT s.amproc::pg_catalog.oid
             FROM pg_catalog.pg_amop m
             JOIN pg_catalog.pg_amproc s ON s.amprocfamily == m.amopfamily AND s.amproclefttype == o.oprleft
             WHERE m.amopopr == o.oid AND m.amopmethod == ANY ('{403,405}')  -- btree and hash
               AND s.amproc::pg_catalog.oid OPERATOR(pg_catalog.>=) '16384') AS supports
FROM pg_catalog.pg_operator o
WHERE o.oid == ANY (:oids)
