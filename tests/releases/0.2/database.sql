-- Written by fill.py. Never edit it.
SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;


CREATE SCHEMA pgfresh_log;



CREATE EXTENSION IF NOT EXISTS vector WITH SCHEMA public;



CREATE FUNCTION pgfresh_log.append_unseen_v1(written oid, wanted text[]) RETURNS integer
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_tidscan TO 'on'
    AS $$
DECLARE
    secret bigint := coalesce(
        pg_sequence_last_value(to_regclass('pgfresh_log.secret')),
        setval(to_regclass('pgfresh_log.secret'), abs(uuid_hash_extended(gen_random_uuid(), 0) / 2) + 1));
    added integer := 0;
    scope text;
    head text;
    setting text;
    notes text;
    candidate text;
    note text;
    start integer;
    place tid;
    entry pgfresh_log.changes;
BEGIN
    IF secret IS NULL THEN
        wanted := '{*}';
    END IF;
    <<scopes>>
    FOREACH scope IN ARRAY wanted LOOP
        head := rtrim(scope, '*-0123456789abcdef');  -- "column=", or nothing for the whole table
        -- Columns share a few settings, as a session never forgets the name of one.
        setting := concat('pgfresh.notes_', secret, '_', hashtext(concat(written, head)) & 63);
        notes := coalesce(current_setting(setting, true), '');
        FOREACH candidate IN ARRAY ARRAY[head || '*', scope] LOOP
            note := concat(' ', written, '/', candidate, '(');
            start := strpos(notes, note);
            IF start > 0 THEN
                place := '(' || split_part(substr(notes, start + length(note), 20), ')', 1) || ')';
                SELECT * INTO entry FROM pgfresh_log.changes WHERE ctid = place;
                CONTINUE scopes WHEN entry.xid = pg_current_xact_id() AND entry.relation = written
                                 AND candidate = ANY (entry.scopes);
            END IF;
        END LOOP;
        note := concat(' ', written, '/', head);
        IF octet_length(notes) - octet_length(replace(notes, note, '')) >= 256 * octet_length(note) THEN
            scope := head || '*';
        END IF;
        INSERT INTO pgfresh_log.changes VALUES (pg_current_xact_id(), written, ARRAY[scope])
        RETURNING ctid INTO place;
        notes := set_config(setting, concat(' ', written, '/', scope, place, notes), true);
        added := added + 1;
    END LOOP;
    RETURN added;
END
$$;



CREATE FUNCTION pgfresh_log.append_v1(relation oid, scopes text[]) RETURNS integer
    LANGUAGE plpgsql
    AS $$
DECLARE
    -- A dot for each of the transaction's first writes. Whatever a writer sets it to, the write is logged.
    tally text := current_setting('pgfresh.tally', true);
    added integer := 1;
    ignored boolean;
BEGIN
    -- If the log was dropped, listeners stop caching and the write goes on.
    IF to_regclass('pgfresh_log.changes') IS NULL THEN
        RETURN 0;
    -- For a few writes, logging each is cheaper than keeping notes.
    ELSIF octet_length(tally) >= 8 THEN
        added := pgfresh_log.append_unseen_v1(relation, scopes);
    ELSE
        INSERT INTO pgfresh_log.changes VALUES (pg_current_xact_id(), relation, scopes);
        -- The first write rings. Under load the bell's allowance is mostly spent, and this spares the call.
        IF set_config('pgfresh.tally', concat(tally, '.'), true) = '.' AND (
            abs(pg_sequence_last_value(to_regclass('pgfresh_log.bell'))
                - date_part('epoch', clock_timestamp()) * 1000 - 3500) < 500) IS NOT TRUE THEN
            ignored := pgfresh_log.ring_v1();
        END IF;
    END IF;
    -- One row in 512, by chance. A sequence would change what lastval() tells the application.
    IF hashfloat8(date_part('epoch', clock_timestamp())) & 511 < added THEN
        ignored := pgfresh_log.prune_v1(32);
    END IF;
    RETURN added;
END
$$;



CREATE FUNCTION pgfresh_log.prune_v1(keep integer) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET lock_timeout TO '1ms'
    AS $$
DECLARE
    own xid8;
    here bigint;
    cutoff record;
    oldest xid8;
BEGIN
    -- Reading the log would make SERIALIZABLE writers conflict with each other.
    IF current_setting('transaction_isolation') = 'serializable' THEN
        RETURN false;
    END IF;
    own := pg_current_xact_id();
    here := (pg_control_system()).system_identifier;
    INSERT INTO pgfresh_log.marks VALUES (own, pg_current_snapshot(), here);
    SELECT xid, snapshot INTO cutoff FROM pgfresh_log.marks
    WHERE cluster = here AND xid < own ORDER BY xid DESC OFFSET keep - 1 LIMIT 1;
    IF NOT FOUND THEN
        RETURN false;
    END IF;

    -- Starting at the previous cutoff skips the dead rows that await VACUUM.
    WITH passed AS (
        DELETE FROM pgfresh_log.marks WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM pgfresh_log.marks WHERE xid < cutoff.xid FOR UPDATE SKIP LOCKED))
        RETURNING pg_snapshot_xmin(snapshot) AS xid)
    SELECT xid INTO oldest FROM passed ORDER BY xid LIMIT 1;
    -- Now and then, look for rows that a pruner held and then rolled back, or that a restore brought.
    IF oldest IS NULL OR hashtext(own::text) & 63 = 0 THEN
        oldest := '0';
        DELETE FROM pgfresh_log.changes WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM pgfresh_log.changes
            WHERE xid >= pg_snapshot_xmax(pg_current_snapshot()) AND xid <> own FOR UPDATE SKIP LOCKED));
        DELETE FROM pgfresh_log.marks WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM pgfresh_log.marks
            WHERE xid >= pg_snapshot_xmax(pg_current_snapshot()) AND xid <> own FOR UPDATE SKIP LOCKED));
    END IF;
    DELETE FROM pgfresh_log.changes WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM pgfresh_log.changes
        WHERE xid >= oldest AND xid < pg_snapshot_xmax(cutoff.snapshot)
          AND pg_visible_in_snapshot(xid, cutoff.snapshot)
        FOR UPDATE SKIP LOCKED));
    INSERT INTO pgfresh_log.changes VALUES (own, 0, ARRAY[cutoff.xid::text]);
    RETURN true;
EXCEPTION WHEN OTHERS THEN
    RETURN false;
END
$$;



CREATE FUNCTION pgfresh_log.read_v1(since pg_snapshot) RETURNS text
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
DECLARE
    reader name;
BEGIN
    -- The usual case, and much cheaper to find out than the query below is to start.
    PERFORM FROM pgfresh_log.changes WHERE xid >= pg_snapshot_xmin(since) LIMIT 1;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    reader := coalesce(nullif(current_setting('role'), 'none'), session_user);
    RETURN (
        SELECT json_object_agg(relation, CASE WHEN scopes <> '{*}' AND (
            SELECT bool_or(has_table_privilege(reader, c.oid, 'SELECT')
                           AND has_schema_privilege(reader, c.relnamespace, 'USAGE'))
                   AND NOT bool_or(c.relrowsecurity)
            FROM pg_class c
            WHERE c.oid = ANY (relation || ARRAY(SELECT pg_partition_ancestors(relation)::oid))
        ) THEN scopes ELSE '{*}' END)
        FROM (
            SELECT relation, array_agg(DISTINCT scope COLLATE "C") AS scopes
            FROM (
                SELECT relation, unnest(scopes) AS scope FROM pgfresh_log.changes
                WHERE xid >= pg_snapshot_xmax(since) AND xid < pg_snapshot_xmax(pg_current_snapshot())
                UNION ALL
                SELECT relation, unnest(scopes) FROM pgfresh_log.changes
                WHERE xid = ANY (ARRAY(SELECT pg_snapshot_xip(since)))
            ) AS committed
            WHERE CASE WHEN relation = 0 THEN NOT pg_visible_in_snapshot(scope::xid8, since) ELSE true END
            GROUP BY relation
        ) AS changed);
END
$$;



CREATE FUNCTION pgfresh_log.record_5364bf081a053f95_v1() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$-- The trigger function, with one copy for each set of scope columns. PL/pgSQL looks a record's field up
-- as it runs, so the columns can be dropped or retyped, and any error only widens what is reported.
-- It runs as the log's owner, and therefore calls no cast or operator of the row's types.
-- A third argument has it skip an UPDATE that changed nothing.
DECLARE
    scopes text[];
    ignored integer;  -- an assignment is much cheaper than PERFORM
BEGIN
    BEGIN
        IF TG_OP = 'UPDATE' THEN
            IF TG_NARGS = 3 AND record_image_eq(OLD, NEW) THEN
                RETURN NULL;
            END IF;
            scopes := ARRAY['entity_id=' || CASE WHEN pg_typeof(NEW."entity_id") = ANY ('{int2,int4,int8,uuid}'::regtype[]) OR NEW."entity_id" IS NULL THEN concat(NEW."entity_id") ELSE left(encode(sha256(convert_to(concat(NEW."entity_id"), 'UTF8')), 'hex'), 32) END];
            IF format('%L,', OLD."entity_id") <> format('%L,', NEW."entity_id") THEN
                scopes := scopes || ARRAY['entity_id=' || CASE WHEN pg_typeof(OLD."entity_id") = ANY ('{int2,int4,int8,uuid}'::regtype[]) OR OLD."entity_id" IS NULL THEN concat(OLD."entity_id") ELSE left(encode(sha256(convert_to(concat(OLD."entity_id"), 'UTF8')), 'hex'), 32) END];
            END IF;
        ELSIF TG_OP = 'INSERT' THEN
            scopes := ARRAY['entity_id=' || CASE WHEN pg_typeof(NEW."entity_id") = ANY ('{int2,int4,int8,uuid}'::regtype[]) OR NEW."entity_id" IS NULL THEN concat(NEW."entity_id") ELSE left(encode(sha256(convert_to(concat(NEW."entity_id"), 'UTF8')), 'hex'), 32) END];
        ELSIF TG_OP = 'DELETE' THEN
            scopes := ARRAY['entity_id=' || CASE WHEN pg_typeof(OLD."entity_id") = ANY ('{int2,int4,int8,uuid}'::regtype[]) OR OLD."entity_id" IS NULL THEN concat(OLD."entity_id") ELSE left(encode(sha256(convert_to(concat(OLD."entity_id"), 'UTF8')), 'hex'), 32) END];
        ELSE
            scopes := '{*}';
        END IF;
    EXCEPTION WHEN OTHERS THEN
        scopes := '{*}';
    END;
    ignored := pgfresh_log.append_v1(TG_RELID, scopes);
    RETURN NULL;
END
$$;



CREATE FUNCTION pgfresh_log.record_7ec03cf416dbf919_v1() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$-- The trigger function, with one copy for each set of scope columns. PL/pgSQL looks a record's field up
-- as it runs, so the columns can be dropped or retyped, and any error only widens what is reported.
-- It runs as the log's owner, and therefore calls no cast or operator of the row's types.
-- A third argument has it skip an UPDATE that changed nothing.
DECLARE
    scopes text[];
    ignored integer;  -- an assignment is much cheaper than PERFORM
BEGIN
    BEGIN
        IF TG_OP = 'UPDATE' THEN
            IF TG_NARGS = 3 AND record_image_eq(OLD, NEW) THEN
                RETURN NULL;
            END IF;
            scopes := ARRAY['id=' || CASE WHEN pg_typeof(NEW."id") = ANY ('{int2,int4,int8,uuid}'::regtype[]) OR NEW."id" IS NULL THEN concat(NEW."id") ELSE left(encode(sha256(convert_to(concat(NEW."id"), 'UTF8')), 'hex'), 32) END, 'shop_id=' || CASE WHEN pg_typeof(NEW."shop_id") = ANY ('{int2,int4,int8,uuid}'::regtype[]) OR NEW."shop_id" IS NULL THEN concat(NEW."shop_id") ELSE left(encode(sha256(convert_to(concat(NEW."shop_id"), 'UTF8')), 'hex'), 32) END];
            IF format('%L,%L,', OLD."id", OLD."shop_id") <> format('%L,%L,', NEW."id", NEW."shop_id") THEN
                scopes := scopes || ARRAY['id=' || CASE WHEN pg_typeof(OLD."id") = ANY ('{int2,int4,int8,uuid}'::regtype[]) OR OLD."id" IS NULL THEN concat(OLD."id") ELSE left(encode(sha256(convert_to(concat(OLD."id"), 'UTF8')), 'hex'), 32) END, 'shop_id=' || CASE WHEN pg_typeof(OLD."shop_id") = ANY ('{int2,int4,int8,uuid}'::regtype[]) OR OLD."shop_id" IS NULL THEN concat(OLD."shop_id") ELSE left(encode(sha256(convert_to(concat(OLD."shop_id"), 'UTF8')), 'hex'), 32) END];
            END IF;
        ELSIF TG_OP = 'INSERT' THEN
            scopes := ARRAY['id=' || CASE WHEN pg_typeof(NEW."id") = ANY ('{int2,int4,int8,uuid}'::regtype[]) OR NEW."id" IS NULL THEN concat(NEW."id") ELSE left(encode(sha256(convert_to(concat(NEW."id"), 'UTF8')), 'hex'), 32) END, 'shop_id=' || CASE WHEN pg_typeof(NEW."shop_id") = ANY ('{int2,int4,int8,uuid}'::regtype[]) OR NEW."shop_id" IS NULL THEN concat(NEW."shop_id") ELSE left(encode(sha256(convert_to(concat(NEW."shop_id"), 'UTF8')), 'hex'), 32) END];
        ELSIF TG_OP = 'DELETE' THEN
            scopes := ARRAY['id=' || CASE WHEN pg_typeof(OLD."id") = ANY ('{int2,int4,int8,uuid}'::regtype[]) OR OLD."id" IS NULL THEN concat(OLD."id") ELSE left(encode(sha256(convert_to(concat(OLD."id"), 'UTF8')), 'hex'), 32) END, 'shop_id=' || CASE WHEN pg_typeof(OLD."shop_id") = ANY ('{int2,int4,int8,uuid}'::regtype[]) OR OLD."shop_id" IS NULL THEN concat(OLD."shop_id") ELSE left(encode(sha256(convert_to(concat(OLD."shop_id"), 'UTF8')), 'hex'), 32) END];
        ELSE
            scopes := '{*}';
        END IF;
    EXCEPTION WHEN OTHERS THEN
        scopes := '{*}';
    END;
    ignored := pgfresh_log.append_v1(TG_RELID, scopes);
    RETURN NULL;
END
$$;



CREATE FUNCTION pgfresh_log.record_table_v1() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$-- The trigger function of a watch with no scope. A third argument has it skip an UPDATE that changed nothing.
DECLARE
    ignored integer;
BEGIN
    IF TG_NARGS < 3 OR record_image_ne(OLD, NEW) THEN
        ignored := pgfresh_log.append_v1(TG_RELID, '{*}'::text[]);
    END IF;
    RETURN NULL;
END
$$;



CREATE FUNCTION pgfresh_log.residue_v1(functions oid[], types oid[], names name[]) RETURNS text
    LANGUAGE plpgsql STABLE
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    RETURN
-- The part of the fingerprint whose changes invalidate no relation's plans, and so pass the tripwire:
-- functions, types, and names that a new table could take or shadow.
concat(
    ARRAY(SELECT p.xmin FROM pg_catalog.pg_proc p WHERE p.oid = ANY (functions::oid[]) ORDER BY p.oid),
    ARRAY(SELECT e.xmin FROM pg_catalog.pg_enum e WHERE e.enumtypid = ANY (types::oid[]) ORDER BY e.oid),
    ARRAY(SELECT a.xmin FROM pg_catalog.pg_type t JOIN pg_catalog.pg_attribute a ON a.attrelid = t.typrelid
          WHERE t.oid = ANY (types::oid[]) AND a.attnum > 0 ORDER BY a.attrelid, a.attnum),
    ARRAY(SELECT concat(c.oid, ' ', c.xmin) FROM pg_catalog.pg_class c
          WHERE c.relname = ANY (names::name[]) AND c.relpersistence <> 't' ORDER BY c.oid));
END
$$;



CREATE FUNCTION pgfresh_log.ring_v1() RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    moment bigint := date_part('epoch', clock_timestamp()) * 1000;
    spent bigint := pg_sequence_last_value(to_regclass('pgfresh_log.bell'));
    ignored text;
BEGIN
    -- An allowance that is spent further ahead than it can be means that the clock was set back.
    IF spent - moment BETWEEN 3000 AND 4000 THEN
        RETURN false;
    END IF;
    IF lower(current_setting('pgfresh.bell', true)) IN ('off', 'false', 'no', '0') THEN
        RETURN false;
    END IF;
    -- The lock's key changes ten times a second, so that a long transaction silences others no longer.
    IF NOT pg_try_advisory_xact_lock(1885824626, mod(moment / 100, 1000000)::int4) THEN
        RETURN false;
    END IF;
    -- A commit that notifies fails once the queue is full.
    IF pg_notification_queue_usage() > 0.25 THEN
        RETURN false;
    END IF;
    ignored := setval(to_regclass('pgfresh_log.bell'),
                      CASE WHEN spent - moment BETWEEN 0 AND 3000 THEN spent ELSE moment END + 10);
    ignored := pg_notify('kb_published', '{"v": 1, "table": "pgfresh_log.changes"}');
    RETURN true;
END
$$;



CREATE FUNCTION pgfresh_log.tripwire_v1(wanted oid[]) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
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
$$;



CREATE FUNCTION public.kb_analyze(body text, language text, is_passage boolean) RETURNS TABLE(term text, occurrences integer, weight real)
    LANGUAGE plpgsql STABLE ROWS 20 PARALLEL SAFE
    SET search_path TO 'public', 'pg_temp'
    AS $_$
DECLARE
    cjk CONSTANT text := '\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff';
    -- Thai, Lao, Burmese and Khmer: no spaces either, but it takes three letters to say as much.
    southeast_asian CONSTANT text := '\u0e01-\u0e4e\u0e81-\u0eff\u1000-\u103f\u1780-\u17d3';
    punctuation CONSTANT text := '\x01-\x1f\x21-\x2d\x2f\x3a-\x40\x5b-\x5e\x60\x7b-\xbf\xd7\xf7\u02b9-\u02bc'
        '\u055a-\u055f\u0589\u05be\u05f3\u05f4\u060c\u061b\u061f\u066a-\u066d\u06d4\u0964\u0965\u0f04-\u0f14'
        '\u104a\u104b\u1361-\u1368\u17d4-\u17da\u2000-\u2bff\u2e00-\u2e7f\u3000-\u303f\ue000-\uf8ff\ufe00-\ufe0f'
        '\ufffc\ufffd\U0001f000-\U0001faff';
    invisible CONSTANT text := '[\xad\u200c-\u200f\u2060\ufeff]+';
    stemmer regdictionary;
    ascii_stemmer regdictionary;
    spaced text;
BEGIN
    -- Russian and a few others leave words in Latin letters to the English stemmer.
    SELECT max(mapdict) FILTER (WHERE maptokentype = 2), max(mapdict) FILTER (WHERE maptokentype = 1)
    INTO stemmer, ascii_stemmer
    FROM pg_ts_config_map m JOIN pg_ts_config c ON c.oid = m.mapcfg
    WHERE c.cfgname = language::name AND c.cfgnamespace = 'pg_catalog'::regnamespace AND maptokentype <= 2;
    -- A dump may be restored on a server that lacks the language, and writes must not fail there.
    stemmer := coalesce(stemmer, 'pg_catalog.simple'::regdictionary);
    ascii_stemmer := coalesce(ascii_stemmer, stemmer);

    IF octet_length(body) > char_length(body) THEN
        body := regexp_replace(normalize(body, NFKC), invisible, '', 'g');
        RETURN QUERY
        -- A passage also gets shorter pieces, so that a query which is that short finds it.
        SELECT piece.text, count(*)::integer, max(CASE piece.size WHEN 1 THEN 1 WHEN 2 THEN 0.5 ELSE 0.2 END)::real
        FROM regexp_matches(body, '([' || cjk || ']+)|([' || southeast_asian || ']+)', 'g') AS matched,
             LATERAL (SELECT string_to_array(coalesce(matched[1], matched[2]), NULL),
                             CASE WHEN matched[1] IS NULL THEN 3 ELSE 2 END OFFSET 0) AS run (letters, size),
             unnest(letters, letters[2:], letters[3:]) AS letter (first, second, third),
             LATERAL (VALUES (1, first), (2, first || second), (3, first || second || third)) AS piece (size, text)
        WHERE piece.text IS NOT NULL
          AND (piece.size = run.size OR piece.size = run.size - 1 AND (is_passage OR cardinality(letters) < run.size))
        GROUP BY piece.text;
    END IF;

    spaced := regexp_replace(body, '[' || punctuation || cjk || southeast_asian || ']+', ' ', 'g');
    -- A dot holds digits together, as in 3.14, and separates all else, as in floorplan.png.
    spaced := replace(regexp_replace(spaced, '([0-9])\.(?=[0-9])', '\1:', 'g'), '.', ' ');
    -- Capitals part base64Encode, HTTPServer and getURL, but not URLs or mRNA.
    spaced := kb_lower(regexp_replace(
        spaced, '[a-z0-9](?=[A-Z][a-z])|[A-Z](?=[A-Z][a-z]{2})|[a-z]{2}(?=[A-Z]{2})', '\&_', 'g'));
    RETURN QUERY
    WITH token AS MATERIALIZED (
        SELECT replace(text, ':', '.') AS text, count(*) AS times
        FROM string_to_table(spaced COLLATE "C", ' ') AS text WHERE text <> '' GROUP BY text
    ), word AS MATERIALIZED (
        -- A name such as getLogger or work_mem counts whole, and by its parts.
        SELECT left(replace(text, '_', ''), 100) AS text, times, 1::real AS weight FROM token
        UNION ALL
        SELECT left(part, 100), times, 1::real / cardinality(parts)
        FROM token, array_remove(string_to_array(replace(text, '.', '_'), '_'), '') AS parts, unnest(parts) AS part
        WHERE text ~ '_|[^0-9.].*\.|\..*[^0-9.]' AND cardinality(parts) > 1
    ), form AS MATERIALIZED (
        -- A stemmer needs the accents, but the word may also be typed without them, and lose another ending.
        SELECT times, word.weight, (ts_lexize(CASE WHEN is_ascii THEN ascii_stemmer ELSE stemmer END, text))[1] AS stem,
               CASE WHEN NOT is_ascii THEN nullif(kb_unaccent(text), text) END AS bare
        FROM word, LATERAL (SELECT octet_length(text) = char_length(text)) AS kind (is_ascii)
    ), stemmed (stem, times, weight) AS (
        SELECT stem, times, f.weight FROM form f WHERE bare IS NULL
        UNION ALL
        SELECT each.stem, times, f.weight / count(*) OVER (PARTITION BY f.number)
        FROM (SELECT row_number() OVER () AS number, * FROM form WHERE bare IS NOT NULL AND stem IS NOT NULL) AS f,
        LATERAL (
            SELECT kb_unaccent(f.stem)
            UNION
            SELECT (ts_lexize(CASE WHEN bare ~ '^[ -~]*$' THEN ascii_stemmer ELSE stemmer END, bare))[1]
        ) AS each (stem)
        WHERE each.stem IS NOT NULL
    )
    -- A stop word has no stem.
    SELECT stem COLLATE "default", sum(times)::integer, max(s.weight)::real FROM stemmed s WHERE stem <> '' GROUP BY stem;
END
$_$;



CREATE FUNCTION public.kb_attributes_written() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'public', 'pg_temp'
    AS $$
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



CREATE FUNCTION public.kb_chunk_written() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'public', 'pg_temp'
    AS $$
DECLARE
    entity_title text;
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        -- Not TRUNCATE, which fails if the statement names them too, and can deadlock with a search.
        DELETE FROM kb_passage;
        DELETE FROM kb_posting;
        RETURN NULL;
    END IF;
    IF TG_OP = 'DELETE' OR OLD.id <> NEW.id THEN
        PERFORM kb_index_chunk(OLD.id, OLD.entity_id, NULL);
    END IF;
    IF TG_OP <> 'DELETE' THEN
        SELECT title INTO entity_title FROM kb_entity WHERE id = NEW.entity_id;
        PERFORM kb_index_chunk(NEW.id, NEW.entity_id, kb_passage_text(entity_title, NEW.heading, NEW.content));
    END IF;
    RETURN NULL;
END
$$;


SET default_tablespace = '';

SET default_table_access_method = heap;


CREATE TABLE public.kb_language (
    only_row boolean DEFAULT true NOT NULL,
    language text NOT NULL,
    CONSTRAINT kb_language_only_row_check CHECK (only_row)
);



CREATE FUNCTION public.kb_current_language() RETURNS text
    LANGUAGE sql STABLE PARALLEL SAFE
    RETURN COALESCE((SELECT kb_language.language FROM public.kb_language), 'english'::text);



CREATE FUNCTION public.kb_enqueue(source text, parts text[]) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'public', 'pg_temp'
    SET lock_timeout TO '0'
    AS $$
BEGIN
    IF to_regclass('kb_source_queue') IS NOT NULL THEN
        INSERT INTO kb_source_queue (source, entity_id, key_parts)
        VALUES (source, kb_source_entity(kb_source_key(source, parts)), parts);
    END IF;
END
$$;



CREATE FUNCTION public.kb_epoch(written text) RETURNS numeric
    LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $_$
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
$_$;



CREATE FUNCTION public.kb_lower(body text) RETURNS text
    LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    -- Unicode's simple case mapping, for the letters that NFKC leaves alone.
    capitals CONSTANT text :=
        'ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÐÑÒÓÔÕÖØÙÚÛÜÝÞĀĂĄĆĈĊČĎĐĒĔĖĘĚĜĞĠĢĤĦĨĪĬĮĴĶĹĻĽŁŃŅŇŊŌŎŐŒŔŖŘŚŜŞŠŢŤŦŨŪŬŮŰŲŴŶŸŹŻŽƁƂƄƆƇƉ'
        'ƊƋƎƏƐƑƓƔƖƗƘƜƝƟƠƢƤƦƧƩƬƮƯƱƲƳƵƷƸƼǍǏǑǓǕǗǙǛǞǠǢǤǦǨǪǬǮǴǶǷǸǺǼǾȀȂȄȆȈȊȌȎȐȒȔȖȘȚȜȞȠȢȤȦȨȪȬȮȰȲȺȻȽȾɁɃɄɅɆɈɊɌɎͰͲͶ'
        'ͿΆΈΉΊΌΎΏΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩΪΫϏϘϚϜϞϠϢϤϦϨϪϬϮϷϺϽϾϿЀЁЂЃЄЅІЇЈЉЊЋЌЍЎЏАБВГДЕЖЗИЙКЛМНОПРСТУФХЦЧШЩЪЫ'
        'ЬЭЮЯѠѢѤѦѨѪѬѮѰѲѴѶѸѺѼѾҀҊҌҎҐҒҔҖҘҚҜҞҠҢҤҦҨҪҬҮҰҲҴҶҸҺҼҾӀӁӃӅӇӉӋӍӐӒӔӖӘӚӜӞӠӢӤӦӨӪӬӮӰӲӴӶӸӺӼӾԀԂԄԆԈԊԌԎԐԒԔԖԘԚԜԞ'
        'ԠԢԤԦԨԪԬԮԱԲԳԴԵԶԷԸԹԺԻԼԽԾԿՀՁՂՃՄՅՆՇՈՉՊՋՌՍՎՏՐՑՒՓՔՕՖႠႡႢႣႤႥႦႧႨႩႪႫႬႭႮႯႰႱႲႳႴႵႶႷႸႹႺႻႼႽႾႿჀჁჂჃჄჅჇჍᎠᎡᎢᎣᎤᎥᎦᎧᎨᎩ'
        'ᎪᎫᎬᎭᎮᎯᎰᎱᎲᎳᎴᎵᎶᎷᎸᎹᎺᎻᎼᎽᎾᎿᏀᏁᏂᏃᏄᏅᏆᏇᏈᏉᏊᏋᏌᏍᏎᏏᏐᏑᏒᏓᏔᏕᏖᏗᏘᏙᏚᏛᏜᏝᏞᏟᏠᏡᏢᏣᏤᏥᏦᏧᏨᏩᏪᏫᏬᏭᏮᏯᏰᏱᏲᏳᏴᏵᲐᲑᲒᲓᲔᲕᲖᲗᲘᲙᲚᲛᲜᲝᲞᲟᲠᲡᲢᲣ'
        'ᲤᲥᲦᲧᲨᲩᲪᲫᲬᲭᲮᲯᲰᲱᲲᲳᲴᲵᲶᲷᲸᲹᲺᲽᲾᲿḀḂḄḆḈḊḌḎḐḒḔḖḘḚḜḞḠḢḤḦḨḪḬḮḰḲḴḶḸḺḼḾṀṂṄṆṈṊṌṎṐṒṔṖṘṚṜṞṠṢṤṦṨṪṬṮṰṲṴṶṸṺṼṾẀẂẄẆẈẊ'
        'ẌẎẐẒẔẞẠẢẤẦẨẪẬẮẰẲẴẶẸẺẼẾỀỂỄỆỈỊỌỎỐỒỔỖỘỚỜỞỠỢỤỦỨỪỬỮỰỲỴỶỸỺỼỾἈἉἊἋἌἍἎἏἘἙἚἛἜἝἨἩἪἫἬἭἮἯἸἹἺἻἼἽἾἿὈὉὊὋὌὍὙὛὝὟὨὩ'
        'ὪὫὬὭὮὯᾈᾉᾊᾋᾌᾍᾎᾏᾘᾙᾚᾛᾜᾝᾞᾟᾨᾩᾪᾫᾬᾭᾮᾯᾸᾹᾺᾼῈῊῌῘῙῚῨῩῪῬῸῺῼℲↃⰀⰁⰂⰃⰄⰅⰆⰇⰈⰉⰊⰋⰌⰍⰎⰏⰐⰑⰒⰓⰔⰕⰖⰗⰘⰙⰚⰛⰜⰝⰞⰟⰠⰡⰢⰣⰤⰥⰦⰧⰨⰩⰪⰫⰬⰭⰮ'
        'ⰯⱠⱢⱣⱤⱧⱩⱫⱭⱮⱯⱰⱲⱵⱾⱿⲀⲂⲄⲆⲈⲊⲌⲎⲐⲒⲔⲖⲘⲚⲜⲞⲠⲢⲤⲦⲨⲪⲬⲮⲰⲲⲴⲶⲸⲺⲼⲾⳀⳂⳄⳆⳈⳊⳌⳎⳐⳒⳔⳖⳘⳚⳜⳞⳠⳢⳫⳭⳲꙀꙂꙄꙆꙈꙊꙌꙎꙐꙒꙔꙖꙘꙚꙜꙞꙠꙢꙤꙦꙨꙪꙬꚀꚂꚄꚆ'
        'ꚈꚊꚌꚎꚐꚒꚔꚖꚘꚚꜢꜤꜦꜨꜪꜬꜮꜲꜴꜶꜸꜺꜼꜾꝀꝂꝄꝆꝈꝊꝌꝎꝐꝒꝔꝖꝘꝚꝜꝞꝠꝢꝤꝦꝨꝪꝬꝮꝹꝻꝽꝾꞀꞂꞄꞆꞋꞍꞐꞒꞖꞘꞚꞜꞞꞠꞢꞤꞦꞨꞪꞫꞬꞭꞮꞰꞱꞲꞳꞴꞶꞸꞺꞼꞾꟀꟂꟄꟅꟆꟇꟉꟐꟖꟘꟵ'
        'İ';
    small CONSTANT text :=
        'àáâãäåæçèéêëìíîïðñòóôõöøùúûüýþāăąćĉċčďđēĕėęěĝğġģĥħĩīĭįĵķĺļľłńņňŋōŏőœŕŗřśŝşšţťŧũūŭůűųŵŷÿźżžɓƃƅɔƈɖ'
        'ɗƌǝəɛƒɠɣɩɨƙɯɲɵơƣƥʀƨʃƭʈưʊʋƴƶʒƹƽǎǐǒǔǖǘǚǜǟǡǣǥǧǩǫǭǯǵƕƿǹǻǽǿȁȃȅȇȉȋȍȏȑȓȕȗșțȝȟƞȣȥȧȩȫȭȯȱȳⱥȼƚⱦɂƀʉʌɇɉɋɍɏͱͳͷ'
        'ϳάέήίόύώαβγδεζηθικλμνξοπρστυφχψωϊϋϗϙϛϝϟϡϣϥϧϩϫϭϯϸϻͻͼͽѐёђѓєѕіїјљњћќѝўџабвгдежзийклмнопрстуфхцчшщъы'
        'ьэюяѡѣѥѧѩѫѭѯѱѳѵѷѹѻѽѿҁҋҍҏґғҕҗҙқҝҟҡңҥҧҩҫҭүұҳҵҷҹһҽҿӏӂӄӆӈӊӌӎӑӓӕӗәӛӝӟӡӣӥӧөӫӭӯӱӳӵӷӹӻӽӿԁԃԅԇԉԋԍԏԑԓԕԗԙԛԝԟ'
        'ԡԣԥԧԩԫԭԯաբգդեզէըթժիլխծկհձղճմյնշոչպջռսվտրցւփքօֆⴀⴁⴂⴃⴄⴅⴆⴇⴈⴉⴊⴋⴌⴍⴎⴏⴐⴑⴒⴓⴔⴕⴖⴗⴘⴙⴚⴛⴜⴝⴞⴟⴠⴡⴢⴣⴤⴥⴧⴭꭰꭱꭲꭳꭴꭵꭶꭷꭸꭹ'
        'ꭺꭻꭼꭽꭾꭿꮀꮁꮂꮃꮄꮅꮆꮇꮈꮉꮊꮋꮌꮍꮎꮏꮐꮑꮒꮓꮔꮕꮖꮗꮘꮙꮚꮛꮜꮝꮞꮟꮠꮡꮢꮣꮤꮥꮦꮧꮨꮩꮪꮫꮬꮭꮮꮯꮰꮱꮲꮳꮴꮵꮶꮷꮸꮹꮺꮻꮼꮽꮾꮿᏸᏹᏺᏻᏼᏽაბგდევზთიკლმნოპჟრსტუ'
        'ფქღყშჩცძწჭხჯჰჱჲჳჴჵჶჷჸჹჺჽჾჿḁḃḅḇḉḋḍḏḑḓḕḗḙḛḝḟḡḣḥḧḩḫḭḯḱḳḵḷḹḻḽḿṁṃṅṇṉṋṍṏṑṓṕṗṙṛṝṟṡṣṥṧṩṫṭṯṱṳṵṷṹṻṽṿẁẃẅẇẉẋ'
        'ẍẏẑẓẕßạảấầẩẫậắằẳẵặẹẻẽếềểễệỉịọỏốồổỗộớờởỡợụủứừửữựỳỵỷỹỻỽỿἀἁἂἃἄἅἆἇἐἑἒἓἔἕἠἡἢἣἤἥἦἧἰἱἲἳἴἵἶἷὀὁὂὃὄὅὑὓὕὗὠὡ'
        'ὢὣὤὥὦὧᾀᾁᾂᾃᾄᾅᾆᾇᾐᾑᾒᾓᾔᾕᾖᾗᾠᾡᾢᾣᾤᾥᾦᾧᾰᾱὰᾳὲὴῃῐῑὶῠῡὺῥὸὼῳⅎↄⰰⰱⰲⰳⰴⰵⰶⰷⰸⰹⰺⰻⰼⰽⰾⰿⱀⱁⱂⱃⱄⱅⱆⱇⱈⱉⱊⱋⱌⱍⱎⱏⱐⱑⱒⱓⱔⱕⱖⱗⱘⱙⱚⱛⱜⱝⱞ'
        'ⱟⱡɫᵽɽⱨⱪⱬɑɱɐɒⱳⱶȿɀⲁⲃⲅⲇⲉⲋⲍⲏⲑⲓⲕⲗⲙⲛⲝⲟⲡⲣⲥⲧⲩⲫⲭⲯⲱⲳⲵⲷⲹⲻⲽⲿⳁⳃⳅⳇⳉⳋⳍⳏⳑⳓⳕⳗⳙⳛⳝⳟⳡⳣⳬⳮⳳꙁꙃꙅꙇꙉꙋꙍꙏꙑꙓꙕꙗꙙꙛꙝꙟꙡꙣꙥꙧꙩꙫꙭꚁꚃꚅꚇ'
        'ꚉꚋꚍꚏꚑꚓꚕꚗꚙꚛꜣꜥꜧꜩꜫꜭꜯꜳꜵꜷꜹꜻꜽꜿꝁꝃꝅꝇꝉꝋꝍꝏꝑꝓꝕꝗꝙꝛꝝꝟꝡꝣꝥꝧꝩꝫꝭꝯꝺꝼᵹꝿꞁꞃꞅꞇꞌɥꞑꞓꞗꞙꞛꞝꞟꞡꞣꞥꞧꞩɦɜɡɬɪʞʇʝꭓꞵꞷꞹꞻꞽꞿꟁꟃꞔʂᶎꟈꟊꟑꟗꟙꟶ'
        'i';
    present text;
BEGIN
    body := lower(body COLLATE "C");
    IF octet_length(body) = char_length(body) THEN
        RETURN body;
    END IF;
    -- `translate` searches its whole table for each character, so it gets a table of those in the text.
    SELECT string_agg(letter, '') INTO present
    FROM (SELECT DISTINCT letter FROM string_to_table(body, NULL) AS letter OFFSET 0) AS used
    WHERE octet_length(letter) > 1 AND strpos(capitals, letter) > 0;
    RETURN coalesce(translate(body, present, translate(present, capitals, small)), body);
END
$$;



CREATE FUNCTION public.kb_unaccent(word text) RETURNS text
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN CASE WHEN (word !~ '[\u00c0-\u03ff\u0450-\u06ff\u1e00-\u1fff]'::text) THEN word ELSE replace(replace(replace(translate(NORMALIZE(regexp_replace(replace(NORMALIZE(word, NFD), 'й'::text, 'й'::text), '[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670]+'::text, ''::text, 'g'::text), NFC), 'øłđðħıς'::text, 'olddhiσ'::text), 'ß'::text, 'ss'::text), 'æ'::text, 'ae'::text), 'œ'::text, 'oe'::text) END;



CREATE FUNCTION public.kb_plain_name(name text) RETURNS text
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN btrim(regexp_replace(CASE WHEN (octet_length(name) = char_length(name)) THEN (lower((name COLLATE "C")) COLLATE "default") ELSE replace(public.kb_unaccent(public.kb_lower(NORMALIZE(name, NFKC))), chr(8217), ''''::text) END, '[\s_.,-]+'::text, ' '::text, 'g'::text));



CREATE FUNCTION public.kb_name_key(name text) RETURNS bigint
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN hashtextextended((CASE WHEN (name ~ '^-\d'::text) THEN '-'::text ELSE ''::text END || public.kb_plain_name(name)), (0)::bigint);



CREATE FUNCTION public.kb_first_name_key(name text) RETURNS bigint
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN public.kb_name_key(split_part(replace(name, '_'::text, ' '::text), ' '::text, 1));



CREATE FUNCTION public.kb_has_first_name(name text) RETURNS boolean
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN ((octet_length(name) < 200) AND (name ~ '^[^ _]+([ _][^ _]+){1,3}$'::text) AND (name !~ '[!-&(-+/-@]'::text));



CREATE FUNCTION public.kb_hash(body text) RETURNS uuid
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
    RETURN (encode(substr(sha256(convert_to(body, 'UTF8'::name)), 1, 16), 'hex'::text))::uuid;



CREATE FUNCTION public.kb_index_attributes(entity bigint, attributes jsonb) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'public', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
BEGIN
    DELETE FROM kb_ordinal WHERE entity_id = entity;
    INSERT INTO kb_ordinal SELECT entity, kb_hash(name), is_date, value FROM kb_ordinals(attributes);
END
$$;



CREATE FUNCTION public.kb_index_chunk(chunk bigint, entity bigint, body text) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'public', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    wanted CONSTANT text := kb_current_language();
    previous kb_passage;
    same_text boolean;
    counts jsonb;
    total integer;
BEGIN
    SELECT * INTO previous FROM kb_passage WHERE chunk_id = chunk;
    same_text := (previous.entity_id, previous.content_hash) = (entity, kb_hash(body));
    IF same_text AND (previous.language, previous.server_version) = (wanted, kb_server_version()) THEN
        RETURN;
    END IF;
    IF body IS NOT NULL THEN
        SELECT coalesce(jsonb_object_agg(term, occurrences), '{}'), coalesce(sum(occurrences), 0)
        INTO counts, total FROM kb_analyze(body, wanted, true);
    END IF;
    IF same_text AND previous.terms = counts THEN
        UPDATE kb_passage SET language = wanted, server_version = kb_server_version() WHERE chunk_id = chunk;
        RETURN;
    END IF;

    IF previous.chunk_id IS NOT NULL THEN
        DELETE FROM kb_passage WHERE chunk_id = chunk;
        -- One lookup a term, whatever the planner believed when the table was small.
        DELETE FROM kb_posting WHERE ctid = ANY (ARRAY(
            SELECT (SELECT ctid FROM kb_posting
                    WHERE term = t.key AND sparsity = kb_sparsity(previous.length, t.value::integer)
                      AND chunk_id = chunk)
            FROM jsonb_each_text(previous.terms) AS t));
    END IF;
    IF body IS NOT NULL THEN
        INSERT INTO kb_passage (chunk_id, entity_id, content_hash, length, terms, language, server_version)
        VALUES (chunk, entity, kb_hash(body), total, counts, wanted, kb_server_version());
        INSERT INTO kb_posting (chunk_id, entity_id, occurrences, length, sparsity, term)
        SELECT chunk, entity, t.value::integer, total, kb_sparsity(total, t.value::integer), t.key
        FROM jsonb_each_text(counts) AS t;
    END IF;
END
$$;



CREATE FUNCTION public.kb_is_queued(entity bigint) RETURNS boolean
    LANGUAGE plpgsql STABLE SECURITY DEFINER COST 1 PARALLEL SAFE
    SET search_path TO 'public', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
BEGIN
    RETURN EXISTS (SELECT FROM kb_source_queue WHERE entity_id = entity);
END
$$;



CREATE FUNCTION public.kb_languages() RETURNS text[]
    LANGUAGE plpgsql STABLE PARALLEL SAFE
    SET search_path TO 'public', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    languages text[] := ARRAY[kb_current_language()];
    next text := '';
BEGIN
    LOOP
        SELECT min(language) INTO next FROM kb_passage WHERE language > next;
        EXIT WHEN next IS NULL;
        languages := array_remove(languages, next) || next;
    END LOOP;
    RETURN languages;
END
$$;



CREATE FUNCTION public.kb_ordinals(attributes jsonb) RETURNS TABLE(name text, is_date boolean, value numeric)
    LANGUAGE plpgsql IMMUTABLE ROWS 5 PARALLEL SAFE
    SET search_path TO 'public', 'pg_temp'
    AS $_$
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
$_$;



CREATE FUNCTION public.kb_passage_text(title text, heading text, content text) RETURNS text
    LANGUAGE sql STABLE PARALLEL SAFE
    RETURN concat_ws('
'::text, NULLIF(title, ''::text), NULLIF(heading, ''::text), NULLIF(content, ''::text));



CREATE FUNCTION public.kb_server_version() RETURNS integer
    LANGUAGE sql STABLE PARALLEL SAFE
    RETURN ((current_setting('server_version_num'::text))::integer / 10000);



CREATE FUNCTION public.kb_source_1c17f1a0e837() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'public', 'pg_temp'
    AS $_$
DECLARE
    old_key text[];
    new_key text[];
BEGIN
    BEGIN
        IF TG_OP = 'UPDATE' THEN
            -- From 17 on, a long text that was left alone need not be fetched to be compared.
            IF current_setting('server_version_num')::integer >= 170000 THEN
                IF record_image_eq(ROW(OLD."id", OLD."status", OLD."tenant", OLD."title"), ROW(NEW."id", NEW."status", NEW."tenant", NEW."title")) AND (pg_column_toast_chunk_id(OLD."body") = pg_column_toast_chunk_id(NEW."body") OR record_image_eq(ROW(OLD."body"), ROW(NEW."body"))) THEN RETURN NULL; END IF;
            ELSIF record_image_eq(ROW(OLD."body", OLD."id", OLD."status", OLD."tenant", OLD."title"), ROW(NEW."body", NEW."id", NEW."status", NEW."tenant", NEW."title")) THEN
                RETURN NULL;
            END IF;
        END IF;
        IF TG_OP IN ('UPDATE', 'DELETE') THEN old_key := ARRAY[kb_spell(OLD."id") COLLATE "C"]; END IF;
        IF TG_OP IN ('UPDATE', 'INSERT') THEN new_key := ARRAY[kb_spell(NEW."id") COLLATE "C"]; END IF;
    EXCEPTION WHEN OTHERS THEN
        -- A column is gone, or has another type than when this session planned the lines above.
        BEGIN
            IF TG_OP IN ('UPDATE', 'DELETE') THEN EXECUTE 'SELECT ARRAY[kb_spell(($1)."id") COLLATE "C"]' INTO old_key USING OLD; END IF;
            IF TG_OP IN ('UPDATE', 'INSERT') THEN EXECUTE 'SELECT ARRAY[kb_spell(($1)."id") COLLATE "C"]' INTO new_key USING NEW; END IF;
        EXCEPTION WHEN OTHERS THEN
            old_key := NULL;
            new_key := NULL;
        END;
    END;
    IF to_regproc('kb_enqueue') IS NULL THEN
        -- The knowledge base's schema was renamed. It may get its name back, so the write must leave a mark.
        EXECUTE format('INSERT INTO %s.kb_source_queue (source) VALUES ($1)', (
            SELECT pronamespace::regnamespace FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
            WHERE tgrelid = TG_RELID AND tgname = TG_NAME)) USING 'articles';
        RETURN NULL;
    END IF;
    -- With no key, as after a TRUNCATE, this stands for every row.
    PERFORM kb_enqueue('articles', coalesce(new_key, old_key));
    IF old_key <> new_key THEN
        PERFORM kb_enqueue('articles', old_key);
    END IF;
    RETURN NULL;
END
$_$;



CREATE FUNCTION public.kb_source_entity(key text) RETURNS bigint
    LANGUAGE sql IMMUTABLE STRICT
    RETURN ('-1'::integer - (((('x'::text || encode(substr(sha256(convert_to(key, 'UTF8'::name)), 1, 7), 'hex'::text)))::bit(56))::bigint % ((((2)::double precision ^ (53)::double precision) - (1)::double precision))::bigint));



CREATE TABLE public.kb_source (
    name text NOT NULL,
    definition jsonb NOT NULL,
    schema_name name NOT NULL,
    table_name name NOT NULL,
    columns name[] NOT NULL,
    trigger_name name NOT NULL,
    facts text[],
    problem text
);



CREATE FUNCTION public.kb_source_facts(source public.kb_source) RETURNS text[]
    LANGUAGE plpgsql STABLE PARALLEL SAFE
    SET search_path TO 'public', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE root AS (
            SELECT c.oid, c.reltype FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
            WHERE c.relname = source.table_name AND n.nspname = source.schema_name
        ), family (oid, link) AS (
            -- The row type's entry changes with the table's name.
            SELECT oid, (SELECT xmin::text FROM pg_type WHERE oid = root.reltype) FROM root
            UNION ALL
            SELECT i.* FROM family f,
                LATERAL (SELECT inhrelid, xmin::text FROM pg_inherits WHERE inhparent = f.oid OFFSET 0) AS i
        ), used AS (
            SELECT a.attnum, a.atttypid, a.xmin FROM root JOIN pg_attribute a ON a.attrelid = root.oid
            WHERE a.attname = ANY (source.columns)
        ), types (oid) AS (
            SELECT atttypid FROM used
            UNION
            SELECT (SELECT greatest(typelem, typbasetype) FROM pg_type WHERE oid = types.oid) FROM types
        )
        SELECT concat_ws(' ', 'table', f.oid, f.link, (SELECT relfilenode FROM pg_class WHERE oid = f.oid), (
            SELECT concat_ws(' ', t.oid, t.xmin, (SELECT xmin FROM pg_proc WHERE oid = t.tgfoid))
            FROM pg_trigger t WHERE t.tgrelid = f.oid AND t.tgname = source.trigger_name))
        FROM family f
        UNION ALL
        SELECT concat_ws(' ', 'column', attnum, xmin) FROM used
        UNION ALL
        SELECT concat_ws(' ', 'label', e.oid, e.xmin)
        FROM types, LATERAL (SELECT oid, xmin FROM pg_enum WHERE enumtypid = types.oid OFFSET 0) AS e
        UNION ALL
        SELECT concat_ws(' ', 'queue', relfilenode) FROM pg_class WHERE oid = 'kb_source_queue'::regclass
        ORDER BY 1);
END
$$;



CREATE FUNCTION public.kb_source_key(source text, parts text[]) RETURNS text
    LANGUAGE plpgsql IMMUTABLE STRICT
    SET search_path TO 'public', 'pg_temp'
    AS $$
DECLARE
    path text := '';
    part text;
BEGIN
    FOREACH part IN ARRAY parts LOOP
        path := path || '/' || replace(replace(part COLLATE "C", '%', '%25'), '/', '%2F');
    END LOOP;
    IF octet_length(path) > 400 OR path ~ E'[\\x01-\\x1f\\x7f-\\x9f]' THEN
        path := '/%%' || kb_hash(path);
    END IF;
    RETURN source || path;
END
$$;



CREATE FUNCTION public.kb_source_states() RETURNS jsonb
    LANGUAGE plpgsql STABLE SECURITY DEFINER PARALLEL SAFE
    SET search_path TO 'public', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    s kb_source;
    states jsonb := '{}';
BEGIN
    FOR s IN SELECT * FROM kb_source LOOP
        IF s.facts IS NULL
            OR EXISTS (SELECT unnest(s.facts) EXCEPT SELECT unnest(kb_source_facts(s)))
            OR s.name IN (SELECT source FROM kb_source_queue WHERE entity_id IS NULL OFFSET 0)
        THEN
            states := states || jsonb_build_object('table:' || s.name, 'withheld');
        ELSIF EXISTS (SELECT FROM kb_source_queue WHERE source = s.name) THEN
            states := states || jsonb_build_object('table:' || s.name, 'queued');
        END IF;
    END LOOP;
    RETURN states;
END
$$;



CREATE FUNCTION public.kb_source_witness() RETURNS text
    LANGUAGE plpgsql STABLE SECURITY DEFINER
    SET search_path TO 'public', 'pg_temp'
    SET jit TO 'off'
    AS $$
BEGIN
    RETURN (SELECT coalesce(string_agg(s.xmin::text || kb_hash(kb_source_facts(s)::text), ' ' ORDER BY name), '')
            FROM kb_source s);
END
$$;



CREATE FUNCTION public.kb_sparsity(length integer, occurrences integer) RETURNS integer
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN ((length + 30) / occurrences);



CREATE FUNCTION public.kb_spell(value anyelement) RETURNS text
    LANGUAGE plpgsql STABLE STRICT
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET "DateStyle" TO 'ISO, YMD'
    SET "TimeZone" TO 'UTC'
    SET "IntervalStyle" TO 'postgres'
    SET extra_float_digits TO '1'
    SET bytea_output TO 'hex'
    SET lc_monetary TO 'C'
    AS $$
BEGIN
    RETURN format('%s', value);
END
$$;



CREATE FUNCTION public.kb_spelling_key(name text) RETURNS bigint
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN hashtextextended(name, (0)::bigint);



CREATE FUNCTION public.kb_terms(body text, is_passage boolean) RETURNS TABLE(term text, occurrences integer)
    LANGUAGE plpgsql STABLE ROWS 20 PARALLEL SAFE
    SET search_path TO 'public', 'pg_temp'
    AS $$
BEGIN
    RETURN QUERY SELECT a.term, a.occurrences FROM kb_analyze(body, kb_current_language(), is_passage) AS a;
END
$$;



CREATE FUNCTION public.kb_title_changed() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'public', 'pg_temp'
    AS $$
BEGIN
    -- Waiting for a chunk that another transaction is writing could deadlock, and so fail a write.
    -- Such a chunk stays indexed under the old title until `pgfresh embed` repairs it.
    PERFORM kb_index_chunk(id, entity_id, kb_passage_text(NEW.title, heading, content))
    FROM (SELECT * FROM kb_chunk WHERE entity_id = NEW.id FOR NO KEY UPDATE SKIP LOCKED) AS chunk;
    RETURN NULL;
END
$$;



CREATE FUNCTION public.pgfresh_notify_v1() RETURNS trigger
    LANGUAGE plpgsql
    AS $_$
-- The trigger function of every watch. Its first argument is the scope column, or ''.
-- It names no column and turns any error into a wider notification, so it cannot fail a write.
DECLARE
    head text := '{"v": 1, "table": ' || pg_catalog.to_json(TG_TABLE_SCHEMA || '.' || TG_TABLE_NAME)::text;
    sent text;
    scopes integer;
    was text;
    value text;
    kind regtype;
    ignored text;
BEGIN
    IF TG_ARGV[0] <> '' AND TG_LEVEL = 'ROW' THEN
        BEGIN
            -- How many scopes this transaction has sent, and the last of them.
            sent := coalesce(nullif(pg_catalog.current_setting('pgfresh.sent', true), ''), '0 ');
            scopes := pg_catalog.split_part(sent, ' ', 1);
            IF scopes < 256 THEN
                -- Both values in one statement, as planning it is most of the cost.
                EXECUTE pg_catalog.replace('SELECT ($1).#::text, ($2).#::text, pg_catalog.pg_typeof(($1).#)',
                                           '#', pg_catalog.quote_ident(TG_ARGV[0]))
                    INTO was, value, kind USING coalesce(OLD, NEW), coalesce(NEW, OLD);
                IF was IS NOT NULL AND value IS NOT NULL THEN
                    FOREACH value IN ARRAY CASE was WHEN value THEN ARRAY[was] ELSE ARRAY[was, value] END LOOP
                        -- Anyone who can connect can listen, so only ids go in the clear.
                        IF kind <> ALL ('{int2,int4,int8,uuid}'::regtype[]) THEN
                            value := pg_catalog.left(pg_catalog.encode(
                                pg_catalog.sha256(pg_catalog.convert_to(value, 'UTF8')), 'hex'), 32);
                        END IF;
                        ignored := pg_catalog.pg_notify('kb_published', head || ', "column": '
                            || pg_catalog.to_json(TG_ARGV[0])::text || ', "value": "' || value || '"}');
                        IF value <> pg_catalog.split_part(sent, ' ', 2) THEN
                            scopes := scopes + 1;
                            sent := pg_catalog.set_config('pgfresh.sent', scopes || ' ' || value, true);
                        END IF;
                    END LOOP;
                    RETURN NULL;
                END IF;
            END IF;
        EXCEPTION WHEN OTHERS THEN
            NULL;
        END;
    END IF;
    ignored := pg_catalog.pg_notify('kb_published', head || '}');
    RETURN NULL;
END
$_$;



CREATE SEQUENCE pgfresh_log.bell
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;



CREATE UNLOGGED TABLE pgfresh_log.changes (
    xid xid8 NOT NULL,
    relation oid NOT NULL,
    scopes text[] NOT NULL
)
WITH (vacuum_truncate='false');

ALTER TABLE ONLY pgfresh_log.changes REPLICA IDENTITY FULL;



CREATE UNLOGGED TABLE pgfresh_log.marks (
    xid xid8 NOT NULL,
    snapshot pg_snapshot NOT NULL,
    cluster bigint NOT NULL
)
WITH (vacuum_truncate='false');

ALTER TABLE ONLY pgfresh_log.marks REPLICA IDENTITY FULL;



CREATE SEQUENCE pgfresh_log.secret
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;



CREATE TABLE public.articles (
    id integer NOT NULL,
    title text,
    body text,
    status text,
    tenant text
);



CREATE TABLE public.events (
    id integer,
    year integer,
    status text,
    total integer
)
PARTITION BY LIST (year);



CREATE TABLE public.events_2026 (
    id integer,
    year integer,
    status text,
    total integer
);



CREATE TABLE public.kb_blocked (
    entity_id bigint NOT NULL
);



CREATE TABLE public.kb_chunk (
    id bigint NOT NULL,
    entity_id bigint NOT NULL,
    content text NOT NULL,
    heading text DEFAULT ''::text NOT NULL,
    "position" integer DEFAULT 0 NOT NULL,
    page integer,
    CONSTRAINT kb_chunk_page_check CHECK ((page >= 1))
);



ALTER TABLE public.kb_chunk ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME public.kb_chunk_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);



CREATE TABLE public.kb_derived (
    kind text NOT NULL,
    content_hash uuid NOT NULL,
    configuration uuid NOT NULL,
    subject text,
    value json NOT NULL,
    used_at timestamp with time zone DEFAULT now() NOT NULL
);



CREATE TABLE public.kb_document (
    entity_id bigint NOT NULL,
    input_hash uuid NOT NULL,
    text_hash uuid NOT NULL,
    chunking uuid NOT NULL,
    summarizing uuid,
    omissions text[] DEFAULT '{}'::text[] NOT NULL
);



CREATE TABLE public.kb_entity (
    id bigint NOT NULL,
    key text NOT NULL,
    title text DEFAULT ''::text NOT NULL,
    entity_type text DEFAULT 'document'::text NOT NULL,
    status text DEFAULT 'draft'::text NOT NULL,
    attributes jsonb DEFAULT '{}'::jsonb NOT NULL,
    source text,
    CONSTRAINT kb_entity_attributes_check CHECK ((jsonb_typeof(attributes) = 'object'::text)),
    CONSTRAINT kb_entity_status_check CHECK ((status = ANY (ARRAY['draft'::text, 'published'::text, 'archived'::text])))
);



ALTER TABLE public.kb_entity ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME public.kb_entity_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);



CREATE TABLE public.kb_gap (
    query_text text NOT NULL,
    count bigint DEFAULT 1 NOT NULL,
    last_seen timestamp with time zone DEFAULT now() NOT NULL
);



CREATE TABLE public.kb_link (
    entity_id bigint NOT NULL,
    target_key text NOT NULL
);



CREATE TABLE public.kb_ordinal (
    entity_id bigint NOT NULL,
    name uuid NOT NULL,
    is_date boolean NOT NULL,
    value numeric NOT NULL
);



CREATE TABLE public.kb_passage (
    chunk_id bigint NOT NULL,
    entity_id bigint NOT NULL,
    serial bigint NOT NULL,
    content_hash uuid NOT NULL,
    length integer NOT NULL,
    terms jsonb NOT NULL,
    language text DEFAULT 'english'::text NOT NULL,
    server_version smallint
);



ALTER TABLE public.kb_passage ALTER COLUMN serial ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.kb_passage_serial_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);



CREATE TABLE public.kb_plan (
    id bigint NOT NULL,
    question text NOT NULL,
    question_hash uuid GENERATED ALWAYS AS (public.kb_hash(question)) STORED,
    template text NOT NULL,
    plan jsonb NOT NULL,
    answers text[] NOT NULL,
    witness jsonb NOT NULL,
    origin text NOT NULL,
    retired boolean DEFAULT false NOT NULL,
    used_at timestamp with time zone DEFAULT now() NOT NULL,
    digest bigint GENERATED ALWAYS AS (hashtextextended(((((template || (plan)::text) || (witness)::text) || origin) || (retired)::text), id)) STORED,
    CONSTRAINT kb_plan_origin_check CHECK ((origin = ANY (ARRAY['taught'::text, 'confirmed'::text, 'generated'::text])))
);



ALTER TABLE public.kb_plan ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.kb_plan_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);



CREATE TABLE public.kb_posting (
    chunk_id bigint NOT NULL,
    entity_id bigint NOT NULL,
    occurrences integer NOT NULL,
    length integer NOT NULL,
    sparsity integer NOT NULL,
    term text NOT NULL COLLATE pg_catalog."C"
);



CREATE TABLE public.kb_source_queue (
    id uuid DEFAULT gen_random_uuid() NOT NULL,
    source text NOT NULL,
    entity_id bigint,
    key_parts text[],
    bulk boolean DEFAULT false NOT NULL,
    queued_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    error text,
    retry_at timestamp with time zone
);



CREATE TABLE public.kb_statistics (
    only_row boolean DEFAULT true NOT NULL,
    passages bigint NOT NULL,
    mean_length double precision NOT NULL,
    last_serial bigint NOT NULL,
    refreshed_at timestamp with time zone DEFAULT now() NOT NULL,
    CONSTRAINT kb_statistics_only_row_check CHECK (only_row)
);



CREATE TABLE public.kb_summary (
    entity_id bigint NOT NULL,
    content_hash uuid NOT NULL,
    summary text NOT NULL
);



CREATE TABLE public.kb_term (
    term text NOT NULL COLLATE pg_catalog."C",
    passages bigint NOT NULL
);



CREATE TABLE public.kb_triple (
    subject text NOT NULL,
    relation text NOT NULL,
    object text NOT NULL
);

ALTER TABLE ONLY public.kb_triple REPLICA IDENTITY FULL;



CREATE TABLE public.kb_vector (
    content_hash uuid NOT NULL,
    model text NOT NULL,
    embedding real[] NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL
);



CREATE TABLE public.orders (
    id integer NOT NULL,
    shop_id integer,
    total integer
);



CREATE TABLE public.pgfresh_version (
    version_num character varying(32) NOT NULL
);



CREATE TABLE public.products (
    id integer NOT NULL,
    price integer
);



ALTER TABLE ONLY public.events ATTACH PARTITION public.events_2026 FOR VALUES IN (2026);



INSERT INTO pgfresh_log.changes VALUES ('769', 17091, '{id=1,shop_id=1}');
INSERT INTO pgfresh_log.changes VALUES ('769', 17091, '{id=2,shop_id=2}');
INSERT INTO pgfresh_log.changes VALUES ('769', 17100, '{*}');
INSERT INTO pgfresh_log.changes VALUES ('792', 16729, '{entity_id=-8274218658508377}');
INSERT INTO pgfresh_log.changes VALUES ('792', 16729, '{entity_id=-8751039700520386}');
INSERT INTO pgfresh_log.changes VALUES ('793', 16729, '{entity_id=-8274218658508377}');
INSERT INTO pgfresh_log.changes VALUES ('793', 16729, '{entity_id=-8751039700520386}');
INSERT INTO pgfresh_log.changes VALUES ('807', 16729, '{entity_id=-8274218658508377}');






INSERT INTO public.articles VALUES (1, 'Scarves', 'Fold a silk scarf.', 'published', 'acme');
INSERT INTO public.articles VALUES (3, 'Belts', 'Roll a suede belt.', 'draft', 'acme');
INSERT INTO public.articles VALUES (2, 'Gloves', 'Wash cotton gloves.', 'published', 'acme');



INSERT INTO public.events_2026 VALUES (1, 2026, 'live', 10);






INSERT INTO public.kb_chunk VALUES (1, 1, 'A felt hat must dry slowly.', '', 0, NULL);
INSERT INTO public.kb_chunk VALUES (2, 2, 'Brush a wool coat. [More](hats.md)', '', 0, NULL);
INSERT INTO public.kb_chunk VALUES (3, 3, 'Wax boots in autumn.', '', 0, NULL);
INSERT INTO public.kb_chunk VALUES (4, -8751039700520386, 'Fold a silk scarf.', '', 0, NULL);
INSERT INTO public.kb_chunk VALUES (5, -8274218658508377, 'Oil leather gloves.', '', 0, NULL);



INSERT INTO public.kb_derived VALUES ('links', '1be191b4-94bc-ec1d-8922-5fe9a608dbf1', '754bcb2f-3e69-7fe8-8eb3-8fe6008b42d6', 'coats.md', '["hats.md"]', '2026-12-30 04:21:25.13256+00');
INSERT INTO public.kb_derived VALUES ('links', '7bcf0638-cae5-8b64-507b-aeb130a8afb5', '754bcb2f-3e69-7fe8-8eb3-8fe6008b42d6', 'hats.md', '[]', '2026-12-30 04:21:25.13256+00');
INSERT INTO public.kb_derived VALUES ('links', 'ea560779-642f-c9a6-7d5b-2a5309d8cd0e', '754bcb2f-3e69-7fe8-8eb3-8fe6008b42d6', 'boots.md', '[]', '2026-12-30 04:21:25.13256+00');
INSERT INTO public.kb_derived VALUES ('summary', '64d43573-5bcc-a450-f8dc-cacd3f16cb45', '7e186144-3655-ded9-49b6-3b3af7fedadb', 'hats.md > ', '"On looking after clothes."', '2026-12-30 04:21:25.242294+00');
INSERT INTO public.kb_derived VALUES ('summary', '28cbfefa-4eeb-f63a-c712-78d9dd1e87a6', '7e186144-3655-ded9-49b6-3b3af7fedadb', 'boots.md > ', '"On looking after clothes."', '2026-12-30 04:21:25.24712+00');
INSERT INTO public.kb_derived VALUES ('summary', '9a450e33-280f-f1fe-be07-cf615b0d7ce4', '7e186144-3655-ded9-49b6-3b3af7fedadb', 'coats.md > ', '"On looking after clothes."', '2026-12-30 04:21:25.249526+00');
INSERT INTO public.kb_derived VALUES ('keywords', '2c836583-bf34-aac7-8968-6e203f48bfd8', '754bcb2f-3e69-7fe8-8eb3-8fe6008b42d6', NULL, '["wool"]', '2026-12-30 04:21:25.703655+00');



INSERT INTO public.kb_document VALUES (1, 'a25adaca-75fe-2e19-7e44-faa23df5f462', '7bcf0638-cae5-8b64-507b-aeb130a8afb5', 'a0149784-81c8-388b-e013-d09a82421444', '7e186144-3655-ded9-49b6-3b3af7fedadb', '{}');
INSERT INTO public.kb_document VALUES (2, 'fd5d7b50-684d-3d3a-c768-5cab1df6e6b3', '1be191b4-94bc-ec1d-8922-5fe9a608dbf1', 'a0149784-81c8-388b-e013-d09a82421444', '7e186144-3655-ded9-49b6-3b3af7fedadb', '{}');
INSERT INTO public.kb_document VALUES (3, '40312981-57db-1788-30b8-79c54e30d352', 'ea560779-642f-c9a6-7d5b-2a5309d8cd0e', 'a0149784-81c8-388b-e013-d09a82421444', '7e186144-3655-ded9-49b6-3b3af7fedadb', '{}');
INSERT INTO public.kb_document VALUES (-8751039700520386, '33f5c7d8-3f57-e30f-326f-7677922b47d0', 'f251601a-2fc0-2dd6-fd06-c48b9a4af28d', 'a0149784-81c8-388b-e013-d09a82421444', NULL, '{}');
INSERT INTO public.kb_document VALUES (-8274218658508377, '630c68ff-1cc7-7709-6d73-966add3f6a7e', 'be310c90-b7d5-f59f-14ae-9cfa45c5ec36', 'a0149784-81c8-388b-e013-d09a82421444', NULL, '{}');



INSERT INTO public.kb_entity VALUES (3, 'boots.md', 'Boots', 'document', 'draft', '{}', 'python');
INSERT INTO public.kb_entity VALUES (1, 'hats.md', 'Hats', 'document', 'published', '{}', 'python');
INSERT INTO public.kb_entity VALUES (2, 'coats.md', 'Coats', 'document', 'published', '{"season": "winter"}', 'python');
INSERT INTO public.kb_entity VALUES (-8751039700520386, 'articles/1', 'Scarves', 'document', 'published', '{"tenant": "acme"}', 'table:articles');
INSERT INTO public.kb_entity VALUES (-8274218658508377, 'articles/2', 'Gloves', 'document', 'published', '{"tenant": "acme"}', 'table:articles');



INSERT INTO public.kb_gap VALUES ('zebra', 1, '2026-12-30 04:21:25.67352+00');






INSERT INTO public.kb_link VALUES (2, 'hats.md');






INSERT INTO public.kb_passage OVERRIDING SYSTEM VALUE VALUES (1, 1, 1, '64d43573-5bcc-a450-f8dc-cacd3f16cb45', 6, '{"dri": 1, "hat": 2, "felt": 1, "must": 1, "slowli": 1}', 'english', 18);
INSERT INTO public.kb_passage OVERRIDING SYSTEM VALUE VALUES (2, 2, 2, '9a450e33-280f-f1fe-be07-cf615b0d7ce4', 6, '{"md": 1, "hat": 1, "coat": 2, "wool": 1, "brush": 1}', 'english', 18);
INSERT INTO public.kb_passage OVERRIDING SYSTEM VALUE VALUES (3, 3, 3, '28cbfefa-4eeb-f63a-c712-78d9dd1e87a6', 4, '{"wax": 1, "boot": 2, "autumn": 1}', 'english', 18);
INSERT INTO public.kb_passage OVERRIDING SYSTEM VALUE VALUES (4, -8751039700520386, 4, '5f2e9a74-3f78-1cfa-81cc-fa1a062b3e61', 4, '{"fold": 1, "silk": 1, "scarf": 1, "scarv": 1}', 'english', 18);
INSERT INTO public.kb_passage OVERRIDING SYSTEM VALUE VALUES (5, -8274218658508377, 5, '7c4d870c-7bd0-0f1a-f15f-3a03240948f6', 4, '{"oil": 1, "glove": 2, "leather": 1}', 'english', 18);



INSERT INTO public.kb_plan OVERRIDING SYSTEM VALUE VALUES (1, 'which fabric is a coat?', DEFAULT, 'which fabric is a  ﷐?', '{"hops": [{"inverse": false, "relation": "material"}], "topic": "coat", "constraints": []}', '{wool}', '[["coat", "material", "wool"]]', 'taught', false, '2026-12-30 04:21:26.567954+00', DEFAULT);



INSERT INTO public.kb_posting VALUES (1, 1, 1, 6, 36, 'dri');
INSERT INTO public.kb_posting VALUES (1, 1, 2, 6, 18, 'hat');
INSERT INTO public.kb_posting VALUES (1, 1, 1, 6, 36, 'felt');
INSERT INTO public.kb_posting VALUES (1, 1, 1, 6, 36, 'must');
INSERT INTO public.kb_posting VALUES (1, 1, 1, 6, 36, 'slowli');
INSERT INTO public.kb_posting VALUES (2, 2, 1, 6, 36, 'md');
INSERT INTO public.kb_posting VALUES (2, 2, 1, 6, 36, 'hat');
INSERT INTO public.kb_posting VALUES (2, 2, 2, 6, 18, 'coat');
INSERT INTO public.kb_posting VALUES (2, 2, 1, 6, 36, 'wool');
INSERT INTO public.kb_posting VALUES (2, 2, 1, 6, 36, 'brush');
INSERT INTO public.kb_posting VALUES (3, 3, 1, 4, 34, 'wax');
INSERT INTO public.kb_posting VALUES (3, 3, 2, 4, 17, 'boot');
INSERT INTO public.kb_posting VALUES (3, 3, 1, 4, 34, 'autumn');
INSERT INTO public.kb_posting VALUES (4, -8751039700520386, 1, 4, 34, 'fold');
INSERT INTO public.kb_posting VALUES (4, -8751039700520386, 1, 4, 34, 'silk');
INSERT INTO public.kb_posting VALUES (4, -8751039700520386, 1, 4, 34, 'scarf');
INSERT INTO public.kb_posting VALUES (4, -8751039700520386, 1, 4, 34, 'scarv');
INSERT INTO public.kb_posting VALUES (5, -8274218658508377, 1, 4, 34, 'oil');
INSERT INTO public.kb_posting VALUES (5, -8274218658508377, 2, 4, 17, 'glove');
INSERT INTO public.kb_posting VALUES (5, -8274218658508377, 1, 4, 34, 'leather');



INSERT INTO public.kb_source VALUES ('articles', '{"key": ["id"], "name": "articles", "text": ["body"], "table": ["public", "articles"], "title": "title", "where": {"status": ["published"]}, "format": null, "attributes": ["tenant"], "entity_type": "document"}', 'public', 'articles', '{body,id,status,tenant,title}', 'kb_source_1c17f1a0e837', '{"column 1 755","column 2 755","column 3 755","column 4 755","column 5 755","queue 16729","table 17105 755 17105 17161 789 789"}', NULL);



INSERT INTO public.kb_source_queue VALUES ('53b53362-2694-4ab5-ac6d-d229a9fd972f', 'articles', -8274218658508377, '{2}', false, '2026-12-30 04:21:26.620091+00', NULL, NULL);



INSERT INTO public.kb_statistics VALUES (true, 5, 4.8, 5, '2026-12-30 04:21:26.225977+00');



INSERT INTO public.kb_summary VALUES (1, '64d43573-5bcc-a450-f8dc-cacd3f16cb45', 'On looking after clothes.');
INSERT INTO public.kb_summary VALUES (1, 'd270bb9c-2712-7c74-04ab-d80b1b9445cb', 'On looking after clothes.');
INSERT INTO public.kb_summary VALUES (2, '9a450e33-280f-f1fe-be07-cf615b0d7ce4', 'On looking after clothes.');
INSERT INTO public.kb_summary VALUES (2, '12871583-3776-9f04-e185-edaa09fed1c6', 'On looking after clothes.');
INSERT INTO public.kb_summary VALUES (3, 'd9b3f873-7930-4354-b270-610bcf1582b6', 'On looking after clothes.');
INSERT INTO public.kb_summary VALUES (3, '28cbfefa-4eeb-f63a-c712-78d9dd1e87a6', 'On looking after clothes.');



INSERT INTO public.kb_term VALUES ('slowli', 1);
INSERT INTO public.kb_term VALUES ('autumn', 1);
INSERT INTO public.kb_term VALUES ('brush', 1);
INSERT INTO public.kb_term VALUES ('must', 1);
INSERT INTO public.kb_term VALUES ('hat', 2);
INSERT INTO public.kb_term VALUES ('coat', 1);
INSERT INTO public.kb_term VALUES ('dri', 1);
INSERT INTO public.kb_term VALUES ('wool', 1);
INSERT INTO public.kb_term VALUES ('felt', 1);
INSERT INTO public.kb_term VALUES ('wax', 1);
INSERT INTO public.kb_term VALUES ('boot', 1);
INSERT INTO public.kb_term VALUES ('md', 1);
INSERT INTO public.kb_term VALUES ('leather', 1);
INSERT INTO public.kb_term VALUES ('oil', 1);
INSERT INTO public.kb_term VALUES ('silk', 1);
INSERT INTO public.kb_term VALUES ('fold', 1);
INSERT INTO public.kb_term VALUES ('glove', 1);
INSERT INTO public.kb_term VALUES ('scarv', 1);
INSERT INTO public.kb_term VALUES ('scarf', 1);



INSERT INTO public.kb_triple VALUES ('coat', 'material', 'wool');
INSERT INTO public.kb_triple VALUES ('hat', 'material', 'felt');



INSERT INTO public.kb_vector VALUES ('9a450e33-280f-f1fe-be07-cf615b0d7ce4', 'topics', '{0.7070895,0.7070895,0.007000886}', '2026-12-30 04:21:25.154311+00');
INSERT INTO public.kb_vector VALUES ('64d43573-5bcc-a450-f8dc-cacd3f16cb45', 'topics', '{0.009900019,0.99990195,0.009900019}', '2026-12-30 04:21:25.154311+00');
INSERT INTO public.kb_vector VALUES ('28cbfefa-4eeb-f63a-c712-78d9dd1e87a6', 'topics', '{0.009900019,0.009900019,0.99990195}', '2026-12-30 04:21:25.154311+00');
INSERT INTO public.kb_vector VALUES ('7c4d870c-7bd0-0f1a-f15f-3a03240948f6', 'topics', '{0.57735026,0.57735026,0.57735026}', '2026-12-30 04:21:26.314136+00');
INSERT INTO public.kb_vector VALUES ('5f2e9a74-3f78-1cfa-81cc-fa1a062b3e61', 'topics', '{0.57735026,0.57735026,0.57735026}', '2026-12-30 04:21:26.314136+00');



INSERT INTO public.orders VALUES (1, 1, 10);
INSERT INTO public.orders VALUES (2, 2, 20);



INSERT INTO public.pgfresh_version VALUES ('0005');



INSERT INTO public.products VALUES (1, 10);
INSERT INTO public.products VALUES (2, 20);



SELECT pg_catalog.setval('pgfresh_log.bell', 1798604486631, true);



SELECT pg_catalog.setval('pgfresh_log.secret', 1, false);



SELECT pg_catalog.setval('public.kb_chunk_id_seq', 5, true);



SELECT pg_catalog.setval('public.kb_entity_id_seq', 3, true);



SELECT pg_catalog.setval('public.kb_passage_serial_seq', 5, true);



SELECT pg_catalog.setval('public.kb_plan_id_seq', 1, true);



ALTER TABLE ONLY public.articles
    ADD CONSTRAINT articles_pkey PRIMARY KEY (id);



ALTER TABLE ONLY public.kb_blocked
    ADD CONSTRAINT kb_blocked_pkey PRIMARY KEY (entity_id);



ALTER TABLE ONLY public.kb_chunk
    ADD CONSTRAINT kb_chunk_pkey PRIMARY KEY (id);



ALTER TABLE ONLY public.kb_derived
    ADD CONSTRAINT kb_derived_pkey PRIMARY KEY (kind, content_hash, configuration);



ALTER TABLE ONLY public.kb_document
    ADD CONSTRAINT kb_document_pkey PRIMARY KEY (entity_id);



ALTER TABLE ONLY public.kb_entity
    ADD CONSTRAINT kb_entity_key_key UNIQUE (key);



ALTER TABLE ONLY public.kb_entity
    ADD CONSTRAINT kb_entity_pkey PRIMARY KEY (id);



ALTER TABLE ONLY public.kb_language
    ADD CONSTRAINT kb_language_pkey PRIMARY KEY (only_row);



ALTER TABLE ONLY public.kb_link
    ADD CONSTRAINT kb_link_pkey PRIMARY KEY (entity_id, target_key);



ALTER TABLE ONLY public.kb_ordinal
    ADD CONSTRAINT kb_ordinal_pkey PRIMARY KEY (entity_id, name, is_date, value);



ALTER TABLE ONLY public.kb_passage
    ADD CONSTRAINT kb_passage_pkey PRIMARY KEY (chunk_id);



ALTER TABLE ONLY public.kb_plan
    ADD CONSTRAINT kb_plan_pkey PRIMARY KEY (id);



ALTER TABLE ONLY public.kb_plan
    ADD CONSTRAINT kb_plan_question_hash_key UNIQUE (question_hash);



ALTER TABLE ONLY public.kb_posting
    ADD CONSTRAINT kb_posting_pkey PRIMARY KEY (term, sparsity, chunk_id) INCLUDE (entity_id, occurrences, length);



ALTER TABLE ONLY public.kb_source
    ADD CONSTRAINT kb_source_pkey PRIMARY KEY (name);



ALTER TABLE ONLY public.kb_source_queue
    ADD CONSTRAINT kb_source_queue_pkey PRIMARY KEY (id);



ALTER TABLE ONLY public.kb_statistics
    ADD CONSTRAINT kb_statistics_pkey PRIMARY KEY (only_row);



ALTER TABLE ONLY public.kb_summary
    ADD CONSTRAINT kb_summary_pkey PRIMARY KEY (entity_id, content_hash);



ALTER TABLE ONLY public.kb_term
    ADD CONSTRAINT kb_term_pkey PRIMARY KEY (term);



ALTER TABLE ONLY public.kb_vector
    ADD CONSTRAINT kb_vector_pkey PRIMARY KEY (content_hash, model);



ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (id);



ALTER TABLE ONLY public.pgfresh_version
    ADD CONSTRAINT pgfresh_version_pkc PRIMARY KEY (version_num);



ALTER TABLE ONLY public.products
    ADD CONSTRAINT products_pkey PRIMARY KEY (id);



CREATE INDEX changes_xid ON pgfresh_log.changes USING btree (xid);



CREATE INDEX marks_xid ON pgfresh_log.marks USING btree (xid);



CREATE INDEX kb_chunk_entity ON public.kb_chunk USING btree (entity_id, "position");



CREATE INDEX kb_derived_subject ON public.kb_derived USING btree (kind, subject);



CREATE INDEX kb_entity_attributes ON public.kb_entity USING gin (attributes jsonb_path_ops);



CREATE INDEX kb_entity_source ON public.kb_entity USING btree (source);



CREATE INDEX kb_entity_type ON public.kb_entity USING btree (entity_type, id) WHERE (status = 'published'::text);



CREATE INDEX kb_gap_last_seen ON public.kb_gap USING btree (last_seen);



CREATE UNIQUE INDEX kb_gap_query ON public.kb_gap USING btree (public.kb_hash(query_text));



CREATE INDEX kb_link_target ON public.kb_link USING btree (target_key);



CREATE INDEX kb_ordinal_value ON public.kb_ordinal USING btree (name, is_date, value) INCLUDE (entity_id);



CREATE INDEX kb_passage_content ON public.kb_passage USING btree (content_hash) INCLUDE (chunk_id, entity_id);



CREATE INDEX kb_passage_entity ON public.kb_passage USING btree (entity_id);



CREATE INDEX kb_passage_language ON public.kb_passage USING btree (language);



CREATE INDEX kb_source_queue_entity ON public.kb_source_queue USING btree (entity_id);



CREATE INDEX kb_source_queue_order ON public.kb_source_queue USING btree (source, bulk, queued_at);



CREATE INDEX kb_triple_forward ON public.kb_triple USING btree (public.kb_name_key(subject), public.kb_spelling_key(subject), public.kb_spelling_key(relation), public.kb_spelling_key(object));



CREATE INDEX kb_triple_inverse ON public.kb_triple USING btree (public.kb_name_key(object), public.kb_spelling_key(object), public.kb_spelling_key(relation), public.kb_spelling_key(subject));



CREATE INDEX kb_triple_object_first_name ON public.kb_triple USING btree (public.kb_first_name_key(object), public.kb_spelling_key(object)) WHERE public.kb_has_first_name(object);



CREATE INDEX kb_triple_relation ON public.kb_triple USING btree (hashtextextended(relation, (1)::bigint));



CREATE INDEX kb_triple_subject_first_name ON public.kb_triple USING btree (public.kb_first_name_key(subject), public.kb_spelling_key(subject)) WHERE public.kb_has_first_name(subject);



CREATE INDEX kb_vector_f013aa4b8daf_3 ON public.kb_vector USING hnsw (((embedding)::public.vector(3)) public.vector_ip_ops) WHERE ((model = 'topics'::text) AND (cardinality(embedding) = 3));



CREATE TRIGGER kb_index AFTER INSERT OR DELETE OR UPDATE ON public.kb_chunk FOR EACH ROW EXECUTE FUNCTION public.kb_chunk_written();

ALTER TABLE public.kb_chunk ENABLE ALWAYS TRIGGER kb_index;



CREATE TRIGGER kb_index AFTER UPDATE ON public.kb_entity FOR EACH ROW WHEN ((old.title <> new.title)) EXECUTE FUNCTION public.kb_title_changed();

ALTER TABLE public.kb_entity ENABLE ALWAYS TRIGGER kb_index;



CREATE TRIGGER kb_index_attributes_delete AFTER DELETE ON public.kb_entity FOR EACH ROW WHEN ((old.attributes <> '{}'::jsonb)) EXECUTE FUNCTION public.kb_attributes_written();

ALTER TABLE public.kb_entity ENABLE ALWAYS TRIGGER kb_index_attributes_delete;



CREATE TRIGGER kb_index_attributes_insert AFTER INSERT ON public.kb_entity FOR EACH ROW WHEN ((new.attributes <> '{}'::jsonb)) EXECUTE FUNCTION public.kb_attributes_written();

ALTER TABLE public.kb_entity ENABLE ALWAYS TRIGGER kb_index_attributes_insert;



CREATE TRIGGER kb_index_attributes_truncate AFTER TRUNCATE ON public.kb_entity FOR EACH STATEMENT EXECUTE FUNCTION public.kb_attributes_written();

ALTER TABLE public.kb_entity ENABLE ALWAYS TRIGGER kb_index_attributes_truncate;



CREATE TRIGGER kb_index_attributes_update AFTER UPDATE ON public.kb_entity FOR EACH ROW WHEN (((old.attributes <> new.attributes) OR (old.id <> new.id))) EXECUTE FUNCTION public.kb_attributes_written();

ALTER TABLE public.kb_entity ENABLE ALWAYS TRIGGER kb_index_attributes_update;



CREATE TRIGGER kb_index_truncate AFTER TRUNCATE ON public.kb_chunk FOR EACH STATEMENT EXECUTE FUNCTION public.kb_chunk_written();

ALTER TABLE public.kb_chunk ENABLE ALWAYS TRIGGER kb_index_truncate;



CREATE TRIGGER kb_source_1c17f1a0e837 AFTER INSERT OR DELETE OR UPDATE ON public.articles FOR EACH ROW EXECUTE FUNCTION public.kb_source_1c17f1a0e837();

ALTER TABLE public.articles ENABLE ALWAYS TRIGGER kb_source_1c17f1a0e837;



CREATE TRIGGER kb_source_1c17f1a0e837_truncate AFTER TRUNCATE ON public.articles FOR EACH STATEMENT EXECUTE FUNCTION public.kb_source_1c17f1a0e837();

ALTER TABLE public.articles ENABLE ALWAYS TRIGGER kb_source_1c17f1a0e837_truncate;



CREATE TRIGGER pgfresh_delete AFTER DELETE ON public.events FOR EACH ROW WHEN ((old.status = 'live'::text)) EXECUTE FUNCTION pgfresh_log.record_table_v1('', '{"where": {"status": ["live"]}, "columns": ["total"], "via": "log"}');

ALTER TABLE public.events ENABLE ALWAYS TRIGGER pgfresh_delete;



CREATE TRIGGER pgfresh_delete AFTER DELETE ON public.kb_blocked FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');

ALTER TABLE public.kb_blocked ENABLE ALWAYS TRIGGER pgfresh_delete;



CREATE TRIGGER pgfresh_delete AFTER DELETE ON public.kb_chunk FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');

ALTER TABLE public.kb_chunk ENABLE ALWAYS TRIGGER pgfresh_delete;



CREATE TRIGGER pgfresh_delete AFTER DELETE ON public.kb_entity FOR EACH ROW WHEN ((old.status = 'published'::text)) EXECUTE FUNCTION public.pgfresh_notify_v1('id', '{"where": {"status": ["published"]}, "scope": "id"}');

ALTER TABLE public.kb_entity ENABLE ALWAYS TRIGGER pgfresh_delete;



CREATE TRIGGER pgfresh_delete AFTER DELETE ON public.kb_plan FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('', '{"columns": ["origin", "plan", "retired", "template", "witness"]}');

ALTER TABLE public.kb_plan ENABLE ALWAYS TRIGGER pgfresh_delete;



CREATE TRIGGER pgfresh_delete AFTER DELETE ON public.kb_source_queue FOR EACH ROW EXECUTE FUNCTION pgfresh_log.record_5364bf081a053f95_v1('', '{"scope": "entity_id", "via": "log"}');

ALTER TABLE public.kb_source_queue ENABLE ALWAYS TRIGGER pgfresh_delete;



CREATE TRIGGER pgfresh_delete AFTER DELETE ON public.kb_statistics FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('', '{}');

ALTER TABLE public.kb_statistics ENABLE ALWAYS TRIGGER pgfresh_delete;



CREATE TRIGGER pgfresh_delete AFTER DELETE ON public.kb_summary FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');

ALTER TABLE public.kb_summary ENABLE ALWAYS TRIGGER pgfresh_delete;



CREATE TRIGGER pgfresh_delete AFTER DELETE ON public.kb_triple FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('', '{}');

ALTER TABLE public.kb_triple ENABLE ALWAYS TRIGGER pgfresh_delete;



CREATE TRIGGER pgfresh_delete AFTER DELETE ON public.kb_vector FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('content_hash', '{"scope": "content_hash"}');

ALTER TABLE public.kb_vector ENABLE ALWAYS TRIGGER pgfresh_delete;



CREATE TRIGGER pgfresh_delete AFTER DELETE ON public.orders FOR EACH ROW EXECUTE FUNCTION pgfresh_log.record_7ec03cf416dbf919_v1('', '{"scope": ["id", "shop_id"], "via": "log"}');

ALTER TABLE public.orders ENABLE ALWAYS TRIGGER pgfresh_delete;



CREATE TRIGGER pgfresh_delete AFTER DELETE ON public.products FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('id', '{"columns": ["price"], "scope": "id"}');

ALTER TABLE public.products ENABLE ALWAYS TRIGGER pgfresh_delete;



CREATE TRIGGER pgfresh_insert AFTER INSERT ON public.events FOR EACH ROW WHEN ((new.status = 'live'::text)) EXECUTE FUNCTION pgfresh_log.record_table_v1('', '{"where": {"status": ["live"]}, "columns": ["total"], "via": "log"}');

ALTER TABLE public.events ENABLE ALWAYS TRIGGER pgfresh_insert;



CREATE TRIGGER pgfresh_insert AFTER INSERT ON public.kb_blocked FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');

ALTER TABLE public.kb_blocked ENABLE ALWAYS TRIGGER pgfresh_insert;



CREATE TRIGGER pgfresh_insert AFTER INSERT ON public.kb_chunk FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');

ALTER TABLE public.kb_chunk ENABLE ALWAYS TRIGGER pgfresh_insert;



CREATE TRIGGER pgfresh_insert AFTER INSERT ON public.kb_entity FOR EACH ROW WHEN ((new.status = 'published'::text)) EXECUTE FUNCTION public.pgfresh_notify_v1('id', '{"where": {"status": ["published"]}, "scope": "id"}');

ALTER TABLE public.kb_entity ENABLE ALWAYS TRIGGER pgfresh_insert;



CREATE TRIGGER pgfresh_insert AFTER INSERT ON public.kb_plan FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('', '{"columns": ["origin", "plan", "retired", "template", "witness"]}');

ALTER TABLE public.kb_plan ENABLE ALWAYS TRIGGER pgfresh_insert;



CREATE TRIGGER pgfresh_insert AFTER INSERT ON public.kb_source_queue FOR EACH ROW EXECUTE FUNCTION pgfresh_log.record_5364bf081a053f95_v1('', '{"scope": "entity_id", "via": "log"}');

ALTER TABLE public.kb_source_queue ENABLE ALWAYS TRIGGER pgfresh_insert;



CREATE TRIGGER pgfresh_insert AFTER INSERT ON public.kb_statistics FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('', '{}');

ALTER TABLE public.kb_statistics ENABLE ALWAYS TRIGGER pgfresh_insert;



CREATE TRIGGER pgfresh_insert AFTER INSERT ON public.kb_summary FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');

ALTER TABLE public.kb_summary ENABLE ALWAYS TRIGGER pgfresh_insert;



CREATE TRIGGER pgfresh_insert AFTER INSERT ON public.kb_triple FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('', '{}');

ALTER TABLE public.kb_triple ENABLE ALWAYS TRIGGER pgfresh_insert;



CREATE TRIGGER pgfresh_insert AFTER INSERT ON public.kb_vector FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('content_hash', '{"scope": "content_hash"}');

ALTER TABLE public.kb_vector ENABLE ALWAYS TRIGGER pgfresh_insert;



CREATE TRIGGER pgfresh_insert AFTER INSERT ON public.orders FOR EACH ROW EXECUTE FUNCTION pgfresh_log.record_7ec03cf416dbf919_v1('', '{"scope": ["id", "shop_id"], "via": "log"}');

ALTER TABLE public.orders ENABLE ALWAYS TRIGGER pgfresh_insert;



CREATE TRIGGER pgfresh_insert AFTER INSERT ON public.products FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('id', '{"columns": ["price"], "scope": "id"}');

ALTER TABLE public.products ENABLE ALWAYS TRIGGER pgfresh_insert;



CREATE TRIGGER pgfresh_truncate AFTER TRUNCATE ON public.events FOR EACH STATEMENT EXECUTE FUNCTION pgfresh_log.record_table_v1('', '{"where": {"status": ["live"]}, "columns": ["total"], "via": "log"}');

ALTER TABLE public.events ENABLE ALWAYS TRIGGER pgfresh_truncate;



CREATE TRIGGER pgfresh_truncate AFTER TRUNCATE ON public.kb_blocked FOR EACH STATEMENT EXECUTE FUNCTION public.pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');

ALTER TABLE public.kb_blocked ENABLE ALWAYS TRIGGER pgfresh_truncate;



CREATE TRIGGER pgfresh_truncate AFTER TRUNCATE ON public.kb_chunk FOR EACH STATEMENT EXECUTE FUNCTION public.pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');

ALTER TABLE public.kb_chunk ENABLE ALWAYS TRIGGER pgfresh_truncate;



CREATE TRIGGER pgfresh_truncate AFTER TRUNCATE ON public.kb_entity FOR EACH STATEMENT EXECUTE FUNCTION public.pgfresh_notify_v1('id', '{"where": {"status": ["published"]}, "scope": "id"}');

ALTER TABLE public.kb_entity ENABLE ALWAYS TRIGGER pgfresh_truncate;



CREATE TRIGGER pgfresh_truncate AFTER TRUNCATE ON public.kb_plan FOR EACH STATEMENT EXECUTE FUNCTION public.pgfresh_notify_v1('', '{"columns": ["origin", "plan", "retired", "template", "witness"]}');

ALTER TABLE public.kb_plan ENABLE ALWAYS TRIGGER pgfresh_truncate;



CREATE TRIGGER pgfresh_truncate AFTER TRUNCATE ON public.kb_source_queue FOR EACH STATEMENT EXECUTE FUNCTION pgfresh_log.record_5364bf081a053f95_v1('', '{"scope": "entity_id", "via": "log"}');

ALTER TABLE public.kb_source_queue ENABLE ALWAYS TRIGGER pgfresh_truncate;



CREATE TRIGGER pgfresh_truncate AFTER TRUNCATE ON public.kb_statistics FOR EACH STATEMENT EXECUTE FUNCTION public.pgfresh_notify_v1('', '{}');

ALTER TABLE public.kb_statistics ENABLE ALWAYS TRIGGER pgfresh_truncate;



CREATE TRIGGER pgfresh_truncate AFTER TRUNCATE ON public.kb_summary FOR EACH STATEMENT EXECUTE FUNCTION public.pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');

ALTER TABLE public.kb_summary ENABLE ALWAYS TRIGGER pgfresh_truncate;



CREATE TRIGGER pgfresh_truncate AFTER TRUNCATE ON public.kb_triple FOR EACH STATEMENT EXECUTE FUNCTION public.pgfresh_notify_v1('', '{}');

ALTER TABLE public.kb_triple ENABLE ALWAYS TRIGGER pgfresh_truncate;



CREATE TRIGGER pgfresh_truncate AFTER TRUNCATE ON public.kb_vector FOR EACH STATEMENT EXECUTE FUNCTION public.pgfresh_notify_v1('content_hash', '{"scope": "content_hash"}');

ALTER TABLE public.kb_vector ENABLE ALWAYS TRIGGER pgfresh_truncate;



CREATE TRIGGER pgfresh_truncate AFTER TRUNCATE ON public.orders FOR EACH STATEMENT EXECUTE FUNCTION pgfresh_log.record_7ec03cf416dbf919_v1('', '{"scope": ["id", "shop_id"], "via": "log"}');

ALTER TABLE public.orders ENABLE ALWAYS TRIGGER pgfresh_truncate;



CREATE TRIGGER pgfresh_truncate AFTER TRUNCATE ON public.products FOR EACH STATEMENT EXECUTE FUNCTION public.pgfresh_notify_v1('id', '{"columns": ["price"], "scope": "id"}');

ALTER TABLE public.products ENABLE ALWAYS TRIGGER pgfresh_truncate;



CREATE TRIGGER pgfresh_update AFTER UPDATE ON public.events FOR EACH ROW WHEN ((((old.status = 'live'::text) OR (new.status = 'live'::text)) AND record_image_ne(ROW(old.status, old.total), ROW(new.status, new.total)))) EXECUTE FUNCTION pgfresh_log.record_table_v1('', '{"where": {"status": ["live"]}, "columns": ["total"], "via": "log"}');

ALTER TABLE public.events ENABLE ALWAYS TRIGGER pgfresh_update;



CREATE TRIGGER pgfresh_update AFTER UPDATE ON public.kb_blocked FOR EACH ROW WHEN (record_image_ne(old.*, new.*)) EXECUTE FUNCTION public.pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');

ALTER TABLE public.kb_blocked ENABLE ALWAYS TRIGGER pgfresh_update;



CREATE TRIGGER pgfresh_update AFTER UPDATE ON public.kb_chunk FOR EACH ROW WHEN (record_image_ne(old.*, new.*)) EXECUTE FUNCTION public.pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');

ALTER TABLE public.kb_chunk ENABLE ALWAYS TRIGGER pgfresh_update;



CREATE TRIGGER pgfresh_update AFTER UPDATE ON public.kb_entity FOR EACH ROW WHEN ((((old.status = 'published'::text) OR (new.status = 'published'::text)) AND record_image_ne(old.*, new.*))) EXECUTE FUNCTION public.pgfresh_notify_v1('id', '{"where": {"status": ["published"]}, "scope": "id"}');

ALTER TABLE public.kb_entity ENABLE ALWAYS TRIGGER pgfresh_update;



CREATE TRIGGER pgfresh_update AFTER UPDATE ON public.kb_plan FOR EACH ROW WHEN (record_image_ne(ROW(old.origin, old.plan, old.retired, old.template, old.witness), ROW(new.origin, new.plan, new.retired, new.template, new.witness))) EXECUTE FUNCTION public.pgfresh_notify_v1('', '{"columns": ["origin", "plan", "retired", "template", "witness"]}');

ALTER TABLE public.kb_plan ENABLE ALWAYS TRIGGER pgfresh_update;



CREATE TRIGGER pgfresh_update AFTER UPDATE ON public.kb_source_queue FOR EACH ROW EXECUTE FUNCTION pgfresh_log.record_5364bf081a053f95_v1('', '{"scope": "entity_id", "via": "log"}', 'if changed');

ALTER TABLE public.kb_source_queue ENABLE ALWAYS TRIGGER pgfresh_update;



CREATE TRIGGER pgfresh_update AFTER UPDATE ON public.kb_statistics FOR EACH ROW WHEN (record_image_ne(old.*, new.*)) EXECUTE FUNCTION public.pgfresh_notify_v1('', '{}');

ALTER TABLE public.kb_statistics ENABLE ALWAYS TRIGGER pgfresh_update;



CREATE TRIGGER pgfresh_update AFTER UPDATE ON public.kb_summary FOR EACH ROW WHEN (record_image_ne(old.*, new.*)) EXECUTE FUNCTION public.pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');

ALTER TABLE public.kb_summary ENABLE ALWAYS TRIGGER pgfresh_update;



CREATE TRIGGER pgfresh_update AFTER UPDATE ON public.kb_triple FOR EACH ROW WHEN (record_image_ne(old.*, new.*)) EXECUTE FUNCTION public.pgfresh_notify_v1('', '{}');

ALTER TABLE public.kb_triple ENABLE ALWAYS TRIGGER pgfresh_update;



CREATE TRIGGER pgfresh_update AFTER UPDATE ON public.kb_vector FOR EACH ROW WHEN (record_image_ne(old.*, new.*)) EXECUTE FUNCTION public.pgfresh_notify_v1('content_hash', '{"scope": "content_hash"}');

ALTER TABLE public.kb_vector ENABLE ALWAYS TRIGGER pgfresh_update;



CREATE TRIGGER pgfresh_update AFTER UPDATE ON public.orders FOR EACH ROW EXECUTE FUNCTION pgfresh_log.record_7ec03cf416dbf919_v1('', '{"scope": ["id", "shop_id"], "via": "log"}', 'if changed');

ALTER TABLE public.orders ENABLE ALWAYS TRIGGER pgfresh_update;



CREATE TRIGGER pgfresh_update AFTER UPDATE ON public.products FOR EACH ROW WHEN (record_image_ne(ROW(old.id, old.price), ROW(new.id, new.price))) EXECUTE FUNCTION public.pgfresh_notify_v1('id', '{"columns": ["price"], "scope": "id"}');

ALTER TABLE public.products ENABLE ALWAYS TRIGGER pgfresh_update;



ALTER TABLE ONLY public.kb_blocked
    ADD CONSTRAINT kb_blocked_entity_id_fkey FOREIGN KEY (entity_id) REFERENCES public.kb_entity(id) ON DELETE CASCADE;



ALTER TABLE ONLY public.kb_chunk
    ADD CONSTRAINT kb_chunk_entity_id_fkey FOREIGN KEY (entity_id) REFERENCES public.kb_entity(id) ON DELETE CASCADE;



ALTER TABLE ONLY public.kb_document
    ADD CONSTRAINT kb_document_entity_id_fkey FOREIGN KEY (entity_id) REFERENCES public.kb_entity(id) ON DELETE CASCADE;



ALTER TABLE ONLY public.kb_link
    ADD CONSTRAINT kb_link_entity_id_fkey FOREIGN KEY (entity_id) REFERENCES public.kb_entity(id) ON DELETE CASCADE;



ALTER TABLE ONLY public.kb_summary
    ADD CONSTRAINT kb_summary_entity_id_fkey FOREIGN KEY (entity_id) REFERENCES public.kb_entity(id) ON DELETE CASCADE;



GRANT USAGE ON SCHEMA pgfresh_log TO PUBLIC;



REVOKE ALL ON FUNCTION pgfresh_log.append_unseen_v1(written oid, wanted text[]) FROM PUBLIC;



REVOKE ALL ON FUNCTION pgfresh_log.append_v1(relation oid, scopes text[]) FROM PUBLIC;



REVOKE ALL ON FUNCTION pgfresh_log.prune_v1(keep integer) FROM PUBLIC;



REVOKE ALL ON FUNCTION pgfresh_log.record_5364bf081a053f95_v1() FROM PUBLIC;



REVOKE ALL ON FUNCTION pgfresh_log.record_7ec03cf416dbf919_v1() FROM PUBLIC;



REVOKE ALL ON FUNCTION pgfresh_log.record_table_v1() FROM PUBLIC;



REVOKE ALL ON FUNCTION pgfresh_log.ring_v1() FROM PUBLIC;



REVOKE ALL ON FUNCTION public.kb_attributes_written() FROM PUBLIC;



REVOKE ALL ON FUNCTION public.kb_chunk_written() FROM PUBLIC;



GRANT SELECT ON TABLE public.kb_language TO PUBLIC;



REVOKE ALL ON FUNCTION public.kb_source_1c17f1a0e837() FROM PUBLIC;



REVOKE ALL ON FUNCTION public.kb_title_changed() FROM PUBLIC;
