SELECT oid, collisdeterministic AS deterministic FROM pg_catalog.pg_collation WHERE oid == ANY (:oids)
