-- The heartbeat's tripwire, for listeners behind a pooler. They all share one prepared statement in each
-- backend, which is made to cover the `wanted` relations as well, if any are given. The result changes
-- whenever the catalog entry of a covered relation may have, and is NULL if nothing is covered here.
CREATE OR REPLACE FUNCTION pgfresh_log.tripwire_v1(wanted oid[]) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $body$
DECLARE
    covered oid[];
    analysed timestamptz;
BEGIN
    IF wanted IS NOT NULL THEN
        SELECT string_to_array(split_part(statement, '*', 2), ',') INTO covered
        FROM pg_prepared_statements WHERE name = 'pgfresh_tripwire';
        IF covered IS NULL OR EXISTS (SELECT unnest(wanted) EXCEPT SELECT unnest(covered)) THEN
            IF covered IS NOT NULL THEN
                DEALLOCATE pgfresh_tripwire;
            END IF;
            covered := ARRAY(SELECT unnest(wanted) UNION SELECT oid FROM pg_class WHERE oid = ANY (covered));
            EXECUTE concat(
                'PREPARE pgfresh_tripwire AS SELECT ''now''::timestamptz WHERE true OR ARRAY[',
                (SELECT string_agg(quote_literal(relation) || '::regclass', ',') FROM unnest(covered) relation),
                ']::regclass[] IS NULL /*', array_to_string(covered, ','), '*/');
        END IF;
    END IF;
    BEGIN
        EXECUTE 'EXECUTE pgfresh_tripwire' INTO analysed;
    EXCEPTION WHEN invalid_sql_statement_name THEN
        RETURN NULL;
    END;
    RETURN concat(pg_backend_pid(), ' ', extract(epoch FROM analysed));
END
$body$
