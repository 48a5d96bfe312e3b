-- Quicker forms of the functions that index attributes. Their results are the same, so a downgrade keeps them.

-- In SQL it could not be inlined, and so was planned anew for each statement that used it.
CREATE OR REPLACE FUNCTION kb_hash(body text) RETURNS uuid LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
BEGIN
    RETURN pg_catalog.encode(pg_catalog.substr(pg_catalog.sha256(pg_catalog.convert_to(body, 'UTF8')), 1, 16), 'hex');
END
$$;

-- NULL unless the text is an ISO date, with or without a time. A cast would raise instead, and read the
-- session's time zone. The pattern captures nothing, since that makes it many times slower.
CREATE OR REPLACE FUNCTION kb_epoch(written text) RETURNS numeric
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    day date;
    rest text;
    zone text;
    seconds text;
BEGIN
    IF written !~ '^(?!0000)[0-9]{4}-(?:0[1-9]|1[0-2])-[0-3][0-9]'
        '(?:[Tt ](?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]{1,9})?)?'
        ' ?(?:[Zz]|[+-][01][0-9]:?(?:[0-5][0-9])?)?)?$'
    THEN
        RETURN NULL;
    END IF;
    day := make_date(left(written, 4)::integer, substr(written, 6, 2)::integer, 1) + (substr(written, 9, 2)::integer - 1);
    IF extract(month FROM day) <> substr(written, 6, 2)::integer THEN
        RETURN NULL;
    ELSIF length(written) = 10 THEN
        RETURN (day - date '1970-01-01') * 86400.0;
    END IF;
    rest := substr(written, 17);  -- after the minutes, such as ":05.25 +01:30"
    zone := ltrim(rest, ':.0123456789');
    seconds := substr(left(rest, length(rest) - length(zone)), 2);
    zone := rpad(coalesce(nullif(translate(zone, ' :Zz', ''), ''), '+'), 5, '0');  -- such as "+0130"
    RETURN (day - date '1970-01-01') * 86400.0
        + (substr(written, 12, 2)::integer * 3600 + substr(written, 15, 2)::integer * 60
           - left(zone, 3)::integer * 3600 - (left(zone, 1) || right(zone, 2))::integer * 60)
        + ('0' || seconds)::numeric;
END
$$;

-- The numbers and dates in lists and nested objects too, under dotted names. Text that spells a number
-- counts as one, since a CSV file has nothing but text. A value that is there twice is returned twice.
-- It loops, because to start a recursive query for each entity takes longer than all the rest.
CREATE OR REPLACE FUNCTION kb_ordinals(attributes jsonb) RETURNS TABLE (name text, is_date boolean, value numeric)
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE ROWS 5 SET search_path FROM CURRENT
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    -- The objects that have been met, each with its name and depth.
    objects jsonb[] := CASE WHEN jsonb_typeof(attributes) = 'object' THEN ARRAY[attributes] END;
    names text[] := '{NULL}';
    depths integer[] := '{1}';
    place integer := 1;
    item jsonb;
    items jsonb;
    written text;
BEGIN
    WHILE place <= cardinality(objects) LOOP
        FOR name, items IN SELECT * FROM jsonb_each(objects[place]) LOOP
            name := concat_ws('.', names[place], name);
            items := CASE WHEN jsonb_typeof(items) = 'array' THEN items ELSE jsonb_build_array(items) END;
            FOR n IN 0 .. jsonb_array_length(items) - 1 LOOP
                item := items -> n;
                IF jsonb_typeof(item) = 'object' AND depths[place] < 8 THEN
                    objects := array_append(objects, item);
                    names := array_append(names, name);
                    depths := array_append(depths, depths[place] + 1);
                END IF;
                CONTINUE WHEN jsonb_typeof(item) NOT IN ('number', 'string');
                written := btrim(item #>> '{}');
                is_date := written LIKE '____-__-__%';
                value := CASE WHEN is_date THEN kb_epoch(written)
                              WHEN jsonb_typeof(item) = 'number' THEN item::numeric
                              WHEN written ~ '^[+-]?(?:[0-9]{1,40}(?:\.[0-9]{1,40})?|\.[0-9]{1,40})$' THEN written::numeric END;
                CONTINUE WHEN value IS NULL;
                -- An index entry has room for this many digits, which is more than any bound can have.
                value := trim_scale(round(least(greatest(value, -1e400), 1e400), 400));
                RETURN NEXT;
            END LOOP;
        END LOOP;
        place := place + 1;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION kb_index_attributes(entity bigint, attributes jsonb) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    DELETE FROM kb_ordinal WHERE entity_id = entity;
    INSERT INTO kb_ordinal SELECT entity, kb_hash(name), is_date, value FROM kb_ordinals(attributes)
    ON CONFLICT DO NOTHING;
END
$$;
