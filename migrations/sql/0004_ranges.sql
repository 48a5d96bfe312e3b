-- Every number and date among the entities' attributes, for filters on ranges. Kept by triggers.
CREATE TABLE kb_ordinal (
    entity_id bigint NOT NULL,
    name uuid NOT NULL,  -- the hash of the attribute's name, which may be too long for an index
    is_date boolean NOT NULL,
    value numeric NOT NULL,  -- for a date, seconds since 1970 began in UTC
    PRIMARY KEY (entity_id, name, is_date, value)
);
CREATE INDEX kb_ordinal_value ON kb_ordinal (name, is_date, value) INCLUDE (entity_id);

-- NULL unless the text is an ISO date, with or without a time. A cast would raise instead, and read the
-- session's time zone.
CREATE FUNCTION kb_epoch(written text) RETURNS numeric
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    part CONSTANT text[] := regexp_match(written, '^([0-9]{4})-(0[1-9]|1[0-2])-([0-3][0-9])'
        '(?:[Tt ]([01][0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]{1,9})?))?'
        ' ?(?:[Zz]|([+-])([01][0-9]):?([0-5][0-9])?)?)?$');
    day date;
BEGIN
    IF part IS NULL OR part[1] = '0000' THEN
        RETURN NULL;
    END IF;
    day := make_date(part[1]::integer, part[2]::integer, 1) + (part[3]::integer - 1);
    IF extract(month FROM day) <> part[2]::integer THEN
        RETURN NULL;
    END IF;
    RETURN (day - date '1970-01-01') * 86400.0
        + coalesce(part[4]::integer * 3600 + part[5]::integer * 60, 0) + coalesce(part[6]::numeric, 0)
        - coalesce((part[7] || part[8])::integer * 3600, 0) - coalesce((part[7] || part[9])::integer * 60, 0);
END
$$;

-- The numbers and dates in lists and nested objects too, under dotted names. Text that spells a number
-- counts as one, since a CSV file has nothing but text.
CREATE FUNCTION kb_ordinals(attributes jsonb) RETURNS TABLE (name text, is_date boolean, value numeric)
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE ROWS 5 SET search_path FROM CURRENT AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE member (path, item, depth) AS (
        SELECT NULL::text, attributes, 0
        UNION ALL
        SELECT concat_ws('.', path, field.key), element, depth + 1
        FROM member, jsonb_each(CASE WHEN jsonb_typeof(item) = 'object' THEN item END) AS field,
             jsonb_array_elements(CASE WHEN jsonb_typeof(field.value) = 'array' THEN field.value
                                       ELSE jsonb_build_array(field.value) END) AS element
        WHERE depth < 8
    ), parsed AS MATERIALIZED (
        SELECT path,
               CASE WHEN jsonb_typeof(item) = 'number' THEN item::numeric
                    WHEN written ~ '^[+-]?([0-9]{1,40}(\.[0-9]{1,40})?|\.[0-9]{1,40})$' THEN written::numeric END AS number,
               CASE WHEN written LIKE '____-__-__%' THEN kb_epoch(written) END AS epoch
        FROM member, btrim(item #>> '{}') AS written WHERE jsonb_typeof(item) IN ('number', 'string')
    )
    -- An index entry has room for this many digits, which is more than any bound can have.
    SELECT DISTINCT path, number IS NULL, trim_scale(round(least(greatest(coalesce(number, epoch), -1e400), 1e400), 400))
    FROM parsed WHERE coalesce(number, epoch) IS NOT NULL;
END
$$;
GRANT EXECUTE ON FUNCTION kb_epoch, kb_ordinals TO PUBLIC;

CREATE FUNCTION kb_index_attributes(entity bigint, attributes jsonb) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off AS $$
BEGIN
    DELETE FROM kb_ordinal WHERE entity_id = entity;
    INSERT INTO kb_ordinal SELECT entity, kb_hash(name), is_date, value FROM kb_ordinals(attributes);
END
$$;

-- SECURITY DEFINER, so that a role that may write entities needs no rights on the index.
CREATE FUNCTION kb_attributes_written() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        DELETE FROM kb_ordinal;
    ELSIF TG_OP = 'DELETE' OR OLD.id <> NEW.id THEN
        DELETE FROM kb_ordinal WHERE entity_id = OLD.id;
    END IF;
    IF TG_OP IN ('INSERT', 'UPDATE') THEN
        PERFORM kb_index_attributes(NEW.id, NEW.attributes);
    END IF;
    RETURN NULL;
END
$$;
REVOKE ALL ON FUNCTION kb_attributes_written FROM PUBLIC;

CREATE TRIGGER kb_index_attributes_insert AFTER INSERT ON kb_entity
FOR EACH ROW WHEN (NEW.attributes <> '{}') EXECUTE FUNCTION kb_attributes_written();
CREATE TRIGGER kb_index_attributes_update AFTER UPDATE ON kb_entity
FOR EACH ROW WHEN (OLD.attributes <> NEW.attributes OR OLD.id <> NEW.id) EXECUTE FUNCTION kb_attributes_written();
CREATE TRIGGER kb_index_attributes_delete AFTER DELETE ON kb_entity
FOR EACH ROW WHEN (OLD.attributes <> '{}') EXECUTE FUNCTION kb_attributes_written();
CREATE TRIGGER kb_index_attributes_truncate AFTER TRUNCATE ON kb_entity
FOR EACH STATEMENT EXECUTE FUNCTION kb_attributes_written();
ALTER TABLE kb_entity
ENABLE ALWAYS TRIGGER kb_index_attributes_insert,
ENABLE ALWAYS TRIGGER kb_index_attributes_update,
ENABLE ALWAYS TRIGGER kb_index_attributes_delete,
ENABLE ALWAYS TRIGGER kb_index_attributes_truncate;

INSERT INTO kb_ordinal
SELECT e.id, kb_hash(o.name), o.is_date, o.value FROM kb_entity e, kb_ordinals(e.attributes) AS o
WHERE e.attributes <> '{}';
ANALYZE kb_ordinal;

-- Whoever may search today may use the new filters.
DO $$
DECLARE
    reader text;
BEGIN
    FOR reader IN
        SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM pg_class, aclexplode(relacl) WHERE oid = 'kb_posting'::regclass AND privilege_type = 'SELECT'
    LOOP
        EXECUTE 'GRANT SELECT ON kb_ordinal TO ' || reader;
    END LOOP;
END
$$;
