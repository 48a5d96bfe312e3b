-- residue.sql for listeners behind a pooler, who could not otherwise keep its plan.
CREATE OR REPLACE FUNCTION pgfresh_log.residue_v1(functions oid[], types oid[], names name[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $body$
BEGIN
    RETURN
{residue};
END
$body$
