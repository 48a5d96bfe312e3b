-- Quicker forms of the functions that index attributes. Their results are the same, so a downgrade keeps them.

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

-- Otherwise they are planned anew for each entity.
ALTER FUNCTION kb_ordinals SET plan_cache_mode = force_generic_plan;
ALTER FUNCTION kb_index_attributes SET plan_cache_mode = force_generic_plan;
