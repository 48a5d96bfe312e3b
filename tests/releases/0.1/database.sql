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
CREATE EXTENSION IF NOT EXISTS vector WITH SCHEMA public;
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
CREATE FUNCTION public.kb_hash(body text) RETURNS uuid
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
    RETURN (encode(substr(sha256(convert_to(body, 'UTF8'::name)), 1, 16), 'hex'::text))::uuid;
CREATE FUNCTION public.kb_index_chunk(chunk bigint, entity bigint, body text) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'public', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $$
DECLARE
    previous kb_passage;
    counts jsonb;
    total integer;
BEGIN
    SELECT * INTO previous FROM kb_passage WHERE chunk_id = chunk;
    IF FOUND THEN
        IF (previous.entity_id, previous.content_hash) = (entity, kb_hash(body)) THEN
            RETURN;
        END IF;
        DELETE FROM kb_passage WHERE chunk_id = chunk;
        -- One lookup a term, whatever the planner believed when the table was small.
        DELETE FROM kb_posting WHERE ctid = ANY (ARRAY(
            SELECT (SELECT ctid FROM kb_posting
                    WHERE term = t.key AND sparsity = kb_sparsity(previous.length, t.value::integer)
                      AND chunk_id = chunk)
            FROM jsonb_each_text(previous.terms) AS t));
    END IF;
    IF body IS NULL THEN
        RETURN;
    END IF;
    SELECT coalesce(jsonb_object_agg(term, occurrences), '{}'), coalesce(sum(occurrences), 0)
    INTO counts, total FROM kb_terms(body, true);
    INSERT INTO kb_passage (chunk_id, entity_id, content_hash, length, terms)
    VALUES (chunk, entity, kb_hash(body), total, counts);
    INSERT INTO kb_posting (chunk_id, entity_id, occurrences, length, sparsity, term)
    SELECT chunk, entity, t.value::integer, total, kb_sparsity(total, t.value::integer), t.key
    FROM jsonb_each_text(counts) AS t;
END
$$;
CREATE FUNCTION public.kb_name_key(name text) RETURNS bigint
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN hashtextextended((CASE WHEN (name ~ '^-\d'::text) THEN '-'::text ELSE ''::text END || btrim(regexp_replace(replace(lower(NORMALIZE(name, NFKC)), chr(8217), ''''::text), '[\s_.,-]+'::text, ' '::text, 'g'::text))), (0)::bigint);
CREATE FUNCTION public.kb_passage_text(title text, heading text, content text) RETURNS text
    LANGUAGE sql STABLE PARALLEL SAFE
    RETURN concat_ws('
'::text, NULLIF(title, ''::text), NULLIF(heading, ''::text), NULLIF(content, ''::text));
CREATE FUNCTION public.kb_sparsity(length integer, occurrences integer) RETURNS integer
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN ((length + 30) / occurrences);
CREATE FUNCTION public.kb_spelling_key(name text) RETURNS bigint
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN hashtextextended(name, (0)::bigint);
CREATE FUNCTION public.kb_terms(body text, is_passage boolean) RETURNS TABLE(term text, occurrences integer)
    LANGUAGE plpgsql IMMUTABLE ROWS 20 PARALLEL SAFE
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    cjk CONSTANT text := '\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff';
    -- Postgres would read a-b as three words, a/b as a path, and skip <a> as a tag.
    separators CONSTANT text := '[-/<>\u2000-\u2bff\u3000-\u303f\ufe0f\U0001f000-\U0001faff' || cjk || ']+';
BEGIN
    RETURN QUERY
    -- A tsvector counts only so many words, and fails past a megabyte.
    WITH slice AS (
        SELECT normalize(substr(body, start, 20000), NFKC) AS text
        FROM generate_series(1, char_length(body), 20000) AS start
    ), run AS (
        SELECT string_to_array(matched[1], NULL) AS letters
        FROM slice, regexp_matches(slice.text, '[' || cjk || ']+', 'g') AS matched
        WHERE octet_length(slice.text) > char_length(slice.text)
    ), letter AS (
        SELECT pair.this, pair.next, cardinality(letters) = 1 AS alone
        FROM run, unnest(letters, letters[2:]) AS pair (this, next)
    ), token (text, count) AS (
        SELECT left(word.lexeme, 100), cardinality(word.positions)
        FROM slice, unnest(to_tsvector('english', regexp_replace(slice.text, separators, ' ', 'g'))) AS word
        UNION ALL
        SELECT this || next, 1 FROM letter WHERE next IS NOT NULL
        UNION ALL
        SELECT this, 1 FROM letter WHERE is_passage OR alone
    )
    SELECT token.text, sum(token.count)::integer FROM token GROUP BY token.text;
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
SET default_tablespace = '';

SET default_table_access_method = heap;
CREATE TABLE public.kb_blocked (
    entity_id bigint NOT NULL
);
CREATE TABLE public.kb_chunk (
    id bigint NOT NULL,
    entity_id bigint NOT NULL,
    content text NOT NULL,
    heading text DEFAULT ''::text NOT NULL,
    "position" integer DEFAULT 0 NOT NULL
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
    summarizing uuid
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
CREATE TABLE public.kb_passage (
    chunk_id bigint NOT NULL,
    entity_id bigint NOT NULL,
    serial bigint NOT NULL,
    content_hash uuid NOT NULL,
    length integer NOT NULL,
    terms jsonb NOT NULL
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
CREATE TABLE public.pgfresh_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.pickles (
    name text,
    value bytea
);
CREATE TABLE public.products (
    id integer NOT NULL,
    price integer
);
INSERT INTO public.kb_chunk VALUES (1, 1, 'Brush a wool coat. [More](hats.md)', '', 0);
INSERT INTO public.kb_chunk VALUES (2, 2, 'A felt hat must dry slowly.', '', 0);
INSERT INTO public.kb_chunk VALUES (3, 3, 'Wax boots in autumn.', '', 0);
INSERT INTO public.kb_derived VALUES ('links', '1be191b4-94bc-ec1d-8922-5fe9a608dbf1', '754bcb2f-3e69-7fe8-8eb3-8fe6008b42d6', 'coats.md', '["hats.md"]', '2026-12-26 07:35:34.127376+00');
INSERT INTO public.kb_derived VALUES ('links', '7bcf0638-cae5-8b64-507b-aeb130a8afb5', '754bcb2f-3e69-7fe8-8eb3-8fe6008b42d6', 'hats.md', '[]', '2026-12-26 07:35:34.127376+00');
INSERT INTO public.kb_derived VALUES ('links', 'ea560779-642f-c9a6-7d5b-2a5309d8cd0e', '754bcb2f-3e69-7fe8-8eb3-8fe6008b42d6', 'boots.md', '[]', '2026-12-26 07:35:34.127376+00');
INSERT INTO public.kb_derived VALUES ('summary', '9a450e33-280f-f1fe-be07-cf615b0d7ce4', '7e186144-3655-ded9-49b6-3b3af7fedadb', 'coats.md > ', '"On looking after clothes."', '2026-12-26 07:35:34.152048+00');
INSERT INTO public.kb_derived VALUES ('summary', '64d43573-5bcc-a450-f8dc-cacd3f16cb45', '7e186144-3655-ded9-49b6-3b3af7fedadb', 'hats.md > ', '"On looking after clothes."', '2026-12-26 07:35:34.155218+00');
INSERT INTO public.kb_derived VALUES ('summary', '28cbfefa-4eeb-f63a-c712-78d9dd1e87a6', '7e186144-3655-ded9-49b6-3b3af7fedadb', 'boots.md > ', '"On looking after clothes."', '2026-12-26 07:35:34.157626+00');
INSERT INTO public.kb_derived VALUES ('keywords', '2c836583-bf34-aac7-8968-6e203f48bfd8', '754bcb2f-3e69-7fe8-8eb3-8fe6008b42d6', NULL, '["wool"]', '2026-12-26 07:35:34.424228+00');
INSERT INTO public.kb_document VALUES (1, 'fd5d7b50-684d-3d3a-c768-5cab1df6e6b3', '1be191b4-94bc-ec1d-8922-5fe9a608dbf1', '2c4be11c-9e94-297d-42e9-3771efba68b3', '7e186144-3655-ded9-49b6-3b3af7fedadb');
INSERT INTO public.kb_document VALUES (2, 'a25adaca-75fe-2e19-7e44-faa23df5f462', '7bcf0638-cae5-8b64-507b-aeb130a8afb5', '2c4be11c-9e94-297d-42e9-3771efba68b3', '7e186144-3655-ded9-49b6-3b3af7fedadb');
INSERT INTO public.kb_document VALUES (3, '40312981-57db-1788-30b8-79c54e30d352', 'ea560779-642f-c9a6-7d5b-2a5309d8cd0e', '2c4be11c-9e94-297d-42e9-3771efba68b3', '7e186144-3655-ded9-49b6-3b3af7fedadb');
INSERT INTO public.kb_entity VALUES (3, 'boots.md', 'Boots', 'document', 'draft', '{}', 'python');
INSERT INTO public.kb_entity VALUES (2, 'hats.md', 'Hats', 'document', 'published', '{}', 'python');
INSERT INTO public.kb_entity VALUES (1, 'coats.md', 'Coats', 'document', 'published', '{"season": "winter"}', 'python');
INSERT INTO public.kb_link VALUES (1, 'hats.md');
INSERT INTO public.kb_passage OVERRIDING SYSTEM VALUE VALUES (1, 1, 1, '9a450e33-280f-f1fe-be07-cf615b0d7ce4', 5, '{"coat": 2, "wool": 1, "brush": 1, "hats.md": 1}');
INSERT INTO public.kb_passage OVERRIDING SYSTEM VALUE VALUES (2, 2, 2, '64d43573-5bcc-a450-f8dc-cacd3f16cb45', 6, '{"dri": 1, "hat": 2, "felt": 1, "must": 1, "slowli": 1}');
INSERT INTO public.kb_passage OVERRIDING SYSTEM VALUE VALUES (3, 3, 3, '28cbfefa-4eeb-f63a-c712-78d9dd1e87a6', 4, '{"wax": 1, "boot": 2, "autumn": 1}');
INSERT INTO public.kb_plan OVERRIDING SYSTEM VALUE VALUES (1, 'which fabric is a coat?', DEFAULT, 'which fabric is a  ﷐?', '{"hops": [{"inverse": false, "relation": "material"}], "topic": "coat", "constraints": []}', '{wool}', '[["coat", "material", "wool"]]', 'taught', false, '2026-12-26 07:35:34.543701+00', DEFAULT);
INSERT INTO public.kb_posting VALUES (1, 1, 2, 5, 17, 'coat');
INSERT INTO public.kb_posting VALUES (1, 1, 1, 5, 35, 'wool');
INSERT INTO public.kb_posting VALUES (1, 1, 1, 5, 35, 'brush');
INSERT INTO public.kb_posting VALUES (1, 1, 1, 5, 35, 'hats.md');
INSERT INTO public.kb_posting VALUES (2, 2, 1, 6, 36, 'dri');
INSERT INTO public.kb_posting VALUES (2, 2, 2, 6, 18, 'hat');
INSERT INTO public.kb_posting VALUES (2, 2, 1, 6, 36, 'felt');
INSERT INTO public.kb_posting VALUES (2, 2, 1, 6, 36, 'must');
INSERT INTO public.kb_posting VALUES (2, 2, 1, 6, 36, 'slowli');
INSERT INTO public.kb_posting VALUES (3, 3, 1, 4, 34, 'wax');
INSERT INTO public.kb_posting VALUES (3, 3, 2, 4, 17, 'boot');
INSERT INTO public.kb_posting VALUES (3, 3, 1, 4, 34, 'autumn');
INSERT INTO public.kb_statistics VALUES (true, 3, 5, 3, '2026-12-26 07:35:34.244386+00');
INSERT INTO public.kb_summary VALUES (1, '9a450e33-280f-f1fe-be07-cf615b0d7ce4', 'On looking after clothes.');
INSERT INTO public.kb_summary VALUES (1, '12871583-3776-9f04-e185-edaa09fed1c6', 'On looking after clothes.');
INSERT INTO public.kb_summary VALUES (2, '64d43573-5bcc-a450-f8dc-cacd3f16cb45', 'On looking after clothes.');
INSERT INTO public.kb_summary VALUES (2, 'd270bb9c-2712-7c74-04ab-d80b1b9445cb', 'On looking after clothes.');
INSERT INTO public.kb_summary VALUES (3, 'd9b3f873-7930-4354-b270-610bcf1582b6', 'On looking after clothes.');
INSERT INTO public.kb_summary VALUES (3, '28cbfefa-4eeb-f63a-c712-78d9dd1e87a6', 'On looking after clothes.');
INSERT INTO public.kb_term VALUES ('slowli', 1);
INSERT INTO public.kb_term VALUES ('autumn', 1);
INSERT INTO public.kb_term VALUES ('brush', 1);
INSERT INTO public.kb_term VALUES ('must', 1);
INSERT INTO public.kb_term VALUES ('hat', 1);
INSERT INTO public.kb_term VALUES ('coat', 1);
INSERT INTO public.kb_term VALUES ('dri', 1);
INSERT INTO public.kb_term VALUES ('wool', 1);
INSERT INTO public.kb_term VALUES ('hats.md', 1);
INSERT INTO public.kb_term VALUES ('felt', 1);
INSERT INTO public.kb_term VALUES ('wax', 1);
INSERT INTO public.kb_term VALUES ('boot', 1);
INSERT INTO public.kb_triple VALUES ('coat', 'material', 'wool');
INSERT INTO public.kb_triple VALUES ('hat', 'material', 'felt');
INSERT INTO public.kb_vector VALUES ('9a450e33-280f-f1fe-be07-cf615b0d7ce4', 'topics', '{0.7070895,0.7070895,0.007000886}', '2026-12-26 07:35:34.130791+00');
INSERT INTO public.kb_vector VALUES ('64d43573-5bcc-a450-f8dc-cacd3f16cb45', 'topics', '{0.009900019,0.99990195,0.009900019}', '2026-12-26 07:35:34.130791+00');
INSERT INTO public.kb_vector VALUES ('28cbfefa-4eeb-f63a-c712-78d9dd1e87a6', 'topics', '{0.009900019,0.009900019,0.99990195}', '2026-12-26 07:35:34.130791+00');
INSERT INTO public.pgfresh_version VALUES ('0002');
INSERT INTO public.pickles VALUES ('watch', '\x8004955e000000000000008c1164625f74726967676572732e7761746368948c0d6465636f64655f66696c7465729493948c0870726f6475637473948c257b22636f6c756d6e73223a205b227072696365225d2c202273636f7065223a20226964227d94869452942e');
INSERT INTO public.pickles VALUES ('status', '\x800495c1000000000000008c1464625f74726967676572732e6c697374656e6572948c0b5461626c655374617475739493942981947d94288c0773657276696e6794888c06726561736f6e944e8c057761746368948c1164625f74726967676572732e7761746368948c0d6465636f64655f66696c7465729493948c0f7075626c69632e70726f6475637473948c257b22636f6c756d6e73223a205b227072696365225d2c202273636f7065223a20226964227d94869452948c0c726f775f7365637572697479948975622e');
INSERT INTO public.pickles VALUES ('error', '\x80049575000000000000008c1264625f74726967676572732e6572726f7273948c0a496e7075744572726f729493948c4957656967687473206d757374206e6f74206265206e656761746976652c206e6f7220626f7468207a65726f3a2057656967687473286c65786963616c3d302c2064656e73653d30292e94859452942e');
INSERT INTO public.pickles VALUES ('key', '\x80049545000000000000008c1a72657472696576616c2e63616368652e7365617263685f6b6579948c0843616368654b65799493942981945d94284b018c04776f6f6c944e4e4e4e4b05294e4e65622e');
INSERT INTO public.pickles VALUES ('weights', '\x8004953b000000000000008c1172657472696576616c2e73636f72696e67948c07576569676874739493942981945d9428473fe0000000000000473fe000000000000065622e');
INSERT INTO public.pickles VALUES ('document', '\x800495b2000000000000008c1972657472696576616c2e696e676573742e646f63756d656e74948c08446f63756d656e749493942981947d94288c036b6579948c07686174732e6d64948c057469746c65948c0448617473948c0474657874948c1b412066656c7420686174206d7573742064727920736c6f776c792e948c0b656e746974795f74797065948c08646f63756d656e74948c0a61747472696275746573947d948c06666f726d6174948c086d61726b646f776e9475622e');
INSERT INTO public.pickles VALUES ('ingest report', '\x80049503010000000000008c1772657472696576616c2e696e676573742e7265706f7274948c0c496e676573745265706f72749493942981947d94288c056164646564944b038c076368616e676564944b008c09756e6368616e676564944b008c0772656d6f766564944b008c066661696c6564944b008c097075626c6973686564944b008c08656d626564646564944b038c0a73756d6d6172697a6564944b038c0870726f626c656d73945d948c066572726f7273945d948c056e6f746573945d948c0e73756d6d6172795f6d6973736573948c0b636f6c6c656374696f6e73948c07436f756e7465729493947d948c086e6f20656e747279944b0373859452948c04706c616e945d9475622e');
INSERT INTO public.pickles VALUES ('graph report', '\x80049577000000000000008c1f72657472696576616c2e67726170682e6b6e6f776c656467655f6772617068948c0b47726170685265706f72749493942981947d94288c056164646564944b028c09756e6368616e676564944b008c0772656d6f766564944b008c066661696c6564944b008c0870726f626c656d73945d9475622e');
INSERT INTO public.pickles VALUES ('record', '\x800495f3020000000000008c1172657472696576616c2e6f7574636f6d65948c0c5365617263685265636f72649493942981945d94288c09776f6f6c20636f61749468008c0d5365617263684f7574636f6d659493942981945d94288868008c0845766964656e63659493942981945d94284b018c08636f6174732e6d64948c05436f617473948c00948c224272757368206120776f6f6c20636f61742e205b4d6f72655d28686174732e6d642994473fe388bda9435ac98c1f6861732074686520776f72647320636f61742c20776f6f6c2028312e313929948c1a73696d696c6172697479206f66206d65616e696e6720302e37319486948c08646f63756d656e74948c06707974686f6e948c194f6e206c6f6f6b696e6720616674657220636c6f746865732e948c194f6e206c6f6f6b696e6720616674657220636c6f746865732e94656285948cc33c65766964656e636520736f757263653d22636f6174732e6d6422207469746c653d22436f6174732220726561736f6e733d226861732074686520776f72647320636f61742c20776f6f6c2028312e3139293b2073696d696c6172697479206f66206d65616e696e6720302e3731222073756d6d6172793d224f6e206c6f6f6b696e6720616674657220636c6f746865732e223e0a4272757368206120776f6f6c20636f61742e205b4d6f72655d28686174732e6d64290a3c2f65766964656e63653e9489894e2868008c04537465709493942981945d94288c0568696e7473948c196e6f20747970652066696c746572207761732068696e746564946562681c2981945d94288c0a63616e64696461746573948c1b61732061736b65643a2031206b6570742c206265737420302e3631946562681c2981945d94288c0865766964656e6365948c0e636f6174732e6d6420302e363130946562681c2981945d94288c077061636b696e67948c2731206f66203120626c6f636b7320696e20313935206f6620383030302063686172616374657273946562749465628c08646174616261736594473fb94ef0c705800065622e');
INSERT INTO public.pickles VALUES ('answer', '\x800495e6010000000000008c1472657472696576616c2e67726170682e706c616e948c06416e737765729493942981945d94288c207768617420697320746865206d6174657269616c206f6620746865206861743f94888c0466656c7494859468008c04506c616e9493942981945d94288c036861749468008c03486f709493942981945d94288c086d6174657269616c94896562859429656268008c06547269706c659493948c0368617494681168068794819485948989288c1172657472696576616c2e6f7574636f6d65948c04537465709493942981945d94288c0772656164696e67948c40746f706963206861743b206f7468657220656e746974696573206e6f6e653b20646f6d61696e206d6174657269616c3b20617370656374206d6174657269616c946562681b2981945d94288c086578616d706c6573948c26312066726f6d2074686520696e646578206c6576656c2027616c6c273a206d6174657269616c946562681b2981945d94288c09657870616e73696f6e948c39746f206465707468203120616e6420776964746820332c20746865206265737420697320686174202d3e206d6174657269616c3a2073746f70946562681b2981945d94288c06616e73776572948c1a3120666f756e6420627920686174202d3e206d6174657269616c946562749465622e');
INSERT INTO public.products VALUES (1, 10);
INSERT INTO public.products VALUES (2, 20);
SELECT pg_catalog.setval('public.kb_chunk_id_seq', 3, true);
SELECT pg_catalog.setval('public.kb_entity_id_seq', 3, true);
SELECT pg_catalog.setval('public.kb_passage_serial_seq', 3, true);
SELECT pg_catalog.setval('public.kb_plan_id_seq', 1, true);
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
ALTER TABLE ONLY public.kb_link
    ADD CONSTRAINT kb_link_pkey PRIMARY KEY (entity_id, target_key);
ALTER TABLE ONLY public.kb_passage
    ADD CONSTRAINT kb_passage_pkey PRIMARY KEY (chunk_id);
ALTER TABLE ONLY public.kb_plan
    ADD CONSTRAINT kb_plan_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.kb_plan
    ADD CONSTRAINT kb_plan_question_hash_key UNIQUE (question_hash);
ALTER TABLE ONLY public.kb_posting
    ADD CONSTRAINT kb_posting_pkey PRIMARY KEY (term, sparsity, chunk_id) INCLUDE (entity_id, occurrences, length);
ALTER TABLE ONLY public.kb_statistics
    ADD CONSTRAINT kb_statistics_pkey PRIMARY KEY (only_row);
ALTER TABLE ONLY public.kb_summary
    ADD CONSTRAINT kb_summary_pkey PRIMARY KEY (entity_id, content_hash);
ALTER TABLE ONLY public.kb_term
    ADD CONSTRAINT kb_term_pkey PRIMARY KEY (term);
ALTER TABLE ONLY public.kb_vector
    ADD CONSTRAINT kb_vector_pkey PRIMARY KEY (content_hash, model);
ALTER TABLE ONLY public.pgfresh_version
    ADD CONSTRAINT pgfresh_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.products
    ADD CONSTRAINT products_pkey PRIMARY KEY (id);
CREATE INDEX kb_chunk_entity ON public.kb_chunk USING btree (entity_id, "position");
CREATE INDEX kb_derived_subject ON public.kb_derived USING btree (kind, subject);
CREATE INDEX kb_entity_attributes ON public.kb_entity USING gin (attributes jsonb_path_ops);
CREATE INDEX kb_entity_source ON public.kb_entity USING btree (source);
CREATE INDEX kb_entity_type ON public.kb_entity USING btree (entity_type, id) WHERE (status = 'published'::text);
CREATE INDEX kb_gap_last_seen ON public.kb_gap USING btree (last_seen);
CREATE UNIQUE INDEX kb_gap_query ON public.kb_gap USING btree (public.kb_hash(query_text));
CREATE INDEX kb_link_target ON public.kb_link USING btree (target_key);
CREATE INDEX kb_passage_content ON public.kb_passage USING btree (content_hash) INCLUDE (chunk_id, entity_id);
CREATE INDEX kb_passage_entity ON public.kb_passage USING btree (entity_id);
CREATE INDEX kb_triple_forward ON public.kb_triple USING btree (public.kb_name_key(subject), public.kb_spelling_key(subject), public.kb_spelling_key(relation), public.kb_spelling_key(object));
CREATE INDEX kb_triple_inverse ON public.kb_triple USING btree (public.kb_name_key(object), public.kb_spelling_key(object), public.kb_spelling_key(relation), public.kb_spelling_key(subject));
CREATE INDEX kb_triple_relation ON public.kb_triple USING btree (hashtextextended(relation, (1)::bigint));
CREATE INDEX kb_vector_f013aa4b8daf_3 ON public.kb_vector USING hnsw (((embedding)::public.vector(3)) public.vector_ip_ops) WHERE ((model = 'topics'::text) AND (cardinality(embedding) = 3));
CREATE TRIGGER kb_index AFTER INSERT OR DELETE OR UPDATE ON public.kb_chunk FOR EACH ROW EXECUTE FUNCTION public.kb_chunk_written();

ALTER TABLE public.kb_chunk ENABLE ALWAYS TRIGGER kb_index;
CREATE TRIGGER kb_index AFTER UPDATE ON public.kb_entity FOR EACH ROW WHEN ((old.title <> new.title)) EXECUTE FUNCTION public.kb_title_changed();

ALTER TABLE public.kb_entity ENABLE ALWAYS TRIGGER kb_index;
CREATE TRIGGER kb_index_truncate AFTER TRUNCATE ON public.kb_chunk FOR EACH STATEMENT EXECUTE FUNCTION public.kb_chunk_written();

ALTER TABLE public.kb_chunk ENABLE ALWAYS TRIGGER kb_index_truncate;
CREATE TRIGGER pgfresh_delete AFTER DELETE ON public.kb_blocked FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');

ALTER TABLE public.kb_blocked ENABLE ALWAYS TRIGGER pgfresh_delete;
CREATE TRIGGER pgfresh_delete AFTER DELETE ON public.kb_chunk FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');

ALTER TABLE public.kb_chunk ENABLE ALWAYS TRIGGER pgfresh_delete;
CREATE TRIGGER pgfresh_delete AFTER DELETE ON public.kb_entity FOR EACH ROW WHEN ((old.status = 'published'::text)) EXECUTE FUNCTION public.pgfresh_notify_v1('id', '{"where": {"status": ["published"]}, "scope": "id"}');

ALTER TABLE public.kb_entity ENABLE ALWAYS TRIGGER pgfresh_delete;
CREATE TRIGGER pgfresh_delete AFTER DELETE ON public.kb_plan FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('', '{"columns": ["origin", "plan", "retired", "template", "witness"]}');

ALTER TABLE public.kb_plan ENABLE ALWAYS TRIGGER pgfresh_delete;
CREATE TRIGGER pgfresh_delete AFTER DELETE ON public.kb_statistics FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('', '{}');

ALTER TABLE public.kb_statistics ENABLE ALWAYS TRIGGER pgfresh_delete;
CREATE TRIGGER pgfresh_delete AFTER DELETE ON public.kb_summary FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');

ALTER TABLE public.kb_summary ENABLE ALWAYS TRIGGER pgfresh_delete;
CREATE TRIGGER pgfresh_delete AFTER DELETE ON public.kb_triple FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('', '{}');

ALTER TABLE public.kb_triple ENABLE ALWAYS TRIGGER pgfresh_delete;
CREATE TRIGGER pgfresh_delete AFTER DELETE ON public.kb_vector FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('content_hash', '{"scope": "content_hash"}');

ALTER TABLE public.kb_vector ENABLE ALWAYS TRIGGER pgfresh_delete;
CREATE TRIGGER pgfresh_delete AFTER DELETE ON public.products FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('id', '{"columns": ["price"], "scope": "id"}');

ALTER TABLE public.products ENABLE ALWAYS TRIGGER pgfresh_delete;
CREATE TRIGGER pgfresh_insert AFTER INSERT ON public.kb_blocked FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');

ALTER TABLE public.kb_blocked ENABLE ALWAYS TRIGGER pgfresh_insert;
CREATE TRIGGER pgfresh_insert AFTER INSERT ON public.kb_chunk FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');

ALTER TABLE public.kb_chunk ENABLE ALWAYS TRIGGER pgfresh_insert;
CREATE TRIGGER pgfresh_insert AFTER INSERT ON public.kb_entity FOR EACH ROW WHEN ((new.status = 'published'::text)) EXECUTE FUNCTION public.pgfresh_notify_v1('id', '{"where": {"status": ["published"]}, "scope": "id"}');

ALTER TABLE public.kb_entity ENABLE ALWAYS TRIGGER pgfresh_insert;
CREATE TRIGGER pgfresh_insert AFTER INSERT ON public.kb_plan FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('', '{"columns": ["origin", "plan", "retired", "template", "witness"]}');

ALTER TABLE public.kb_plan ENABLE ALWAYS TRIGGER pgfresh_insert;
CREATE TRIGGER pgfresh_insert AFTER INSERT ON public.kb_statistics FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('', '{}');

ALTER TABLE public.kb_statistics ENABLE ALWAYS TRIGGER pgfresh_insert;
CREATE TRIGGER pgfresh_insert AFTER INSERT ON public.kb_summary FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');

ALTER TABLE public.kb_summary ENABLE ALWAYS TRIGGER pgfresh_insert;
CREATE TRIGGER pgfresh_insert AFTER INSERT ON public.kb_triple FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('', '{}');

ALTER TABLE public.kb_triple ENABLE ALWAYS TRIGGER pgfresh_insert;
CREATE TRIGGER pgfresh_insert AFTER INSERT ON public.kb_vector FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('content_hash', '{"scope": "content_hash"}');

ALTER TABLE public.kb_vector ENABLE ALWAYS TRIGGER pgfresh_insert;
CREATE TRIGGER pgfresh_insert AFTER INSERT ON public.products FOR EACH ROW EXECUTE FUNCTION public.pgfresh_notify_v1('id', '{"columns": ["price"], "scope": "id"}');

ALTER TABLE public.products ENABLE ALWAYS TRIGGER pgfresh_insert;
CREATE TRIGGER pgfresh_truncate AFTER TRUNCATE ON public.kb_blocked FOR EACH STATEMENT EXECUTE FUNCTION public.pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');

ALTER TABLE public.kb_blocked ENABLE ALWAYS TRIGGER pgfresh_truncate;
CREATE TRIGGER pgfresh_truncate AFTER TRUNCATE ON public.kb_chunk FOR EACH STATEMENT EXECUTE FUNCTION public.pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');

ALTER TABLE public.kb_chunk ENABLE ALWAYS TRIGGER pgfresh_truncate;
CREATE TRIGGER pgfresh_truncate AFTER TRUNCATE ON public.kb_entity FOR EACH STATEMENT EXECUTE FUNCTION public.pgfresh_notify_v1('id', '{"where": {"status": ["published"]}, "scope": "id"}');

ALTER TABLE public.kb_entity ENABLE ALWAYS TRIGGER pgfresh_truncate;
CREATE TRIGGER pgfresh_truncate AFTER TRUNCATE ON public.kb_plan FOR EACH STATEMENT EXECUTE FUNCTION public.pgfresh_notify_v1('', '{"columns": ["origin", "plan", "retired", "template", "witness"]}');

ALTER TABLE public.kb_plan ENABLE ALWAYS TRIGGER pgfresh_truncate;
CREATE TRIGGER pgfresh_truncate AFTER TRUNCATE ON public.kb_statistics FOR EACH STATEMENT EXECUTE FUNCTION public.pgfresh_notify_v1('', '{}');

ALTER TABLE public.kb_statistics ENABLE ALWAYS TRIGGER pgfresh_truncate;
CREATE TRIGGER pgfresh_truncate AFTER TRUNCATE ON public.kb_summary FOR EACH STATEMENT EXECUTE FUNCTION public.pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');

ALTER TABLE public.kb_summary ENABLE ALWAYS TRIGGER pgfresh_truncate;
CREATE TRIGGER pgfresh_truncate AFTER TRUNCATE ON public.kb_triple FOR EACH STATEMENT EXECUTE FUNCTION public.pgfresh_notify_v1('', '{}');

ALTER TABLE public.kb_triple ENABLE ALWAYS TRIGGER pgfresh_truncate;
CREATE TRIGGER pgfresh_truncate AFTER TRUNCATE ON public.kb_vector FOR EACH STATEMENT EXECUTE FUNCTION public.pgfresh_notify_v1('content_hash', '{"scope": "content_hash"}');

ALTER TABLE public.kb_vector ENABLE ALWAYS TRIGGER pgfresh_truncate;
CREATE TRIGGER pgfresh_truncate AFTER TRUNCATE ON public.products FOR EACH STATEMENT EXECUTE FUNCTION public.pgfresh_notify_v1('id', '{"columns": ["price"], "scope": "id"}');

ALTER TABLE public.products ENABLE ALWAYS TRIGGER pgfresh_truncate;
CREATE TRIGGER pgfresh_update AFTER UPDATE ON public.kb_blocked FOR EACH ROW WHEN (record_image_ne(old.*, new.*)) EXECUTE FUNCTION public.pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');

ALTER TABLE public.kb_blocked ENABLE ALWAYS TRIGGER pgfresh_update;
CREATE TRIGGER pgfresh_update AFTER UPDATE ON public.kb_chunk FOR EACH ROW WHEN (record_image_ne(old.*, new.*)) EXECUTE FUNCTION public.pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');

ALTER TABLE public.kb_chunk ENABLE ALWAYS TRIGGER pgfresh_update;
CREATE TRIGGER pgfresh_update AFTER UPDATE ON public.kb_entity FOR EACH ROW WHEN ((((old.status = 'published'::text) OR (new.status = 'published'::text)) AND record_image_ne(old.*, new.*))) EXECUTE FUNCTION public.pgfresh_notify_v1('id', '{"where": {"status": ["published"]}, "scope": "id"}');

ALTER TABLE public.kb_entity ENABLE ALWAYS TRIGGER pgfresh_update;
CREATE TRIGGER pgfresh_update AFTER UPDATE ON public.kb_plan FOR EACH ROW WHEN (record_image_ne(ROW(old.origin, old.plan, old.retired, old.template, old.witness), ROW(new.origin, new.plan, new.retired, new.template, new.witness))) EXECUTE FUNCTION public.pgfresh_notify_v1('', '{"columns": ["origin", "plan", "retired", "template", "witness"]}');

ALTER TABLE public.kb_plan ENABLE ALWAYS TRIGGER pgfresh_update;
CREATE TRIGGER pgfresh_update AFTER UPDATE ON public.kb_statistics FOR EACH ROW WHEN (record_image_ne(old.*, new.*)) EXECUTE FUNCTION public.pgfresh_notify_v1('', '{}');

ALTER TABLE public.kb_statistics ENABLE ALWAYS TRIGGER pgfresh_update;
CREATE TRIGGER pgfresh_update AFTER UPDATE ON public.kb_summary FOR EACH ROW WHEN (record_image_ne(old.*, new.*)) EXECUTE FUNCTION public.pgfresh_notify_v1('entity_id', '{"scope": "entity_id"}');

ALTER TABLE public.kb_summary ENABLE ALWAYS TRIGGER pgfresh_update;
CREATE TRIGGER pgfresh_update AFTER UPDATE ON public.kb_triple FOR EACH ROW WHEN (record_image_ne(old.*, new.*)) EXECUTE FUNCTION public.pgfresh_notify_v1('', '{}');

ALTER TABLE public.kb_triple ENABLE ALWAYS TRIGGER pgfresh_update;
CREATE TRIGGER pgfresh_update AFTER UPDATE ON public.kb_vector FOR EACH ROW WHEN (record_image_ne(old.*, new.*)) EXECUTE FUNCTION public.pgfresh_notify_v1('content_hash', '{"scope": "content_hash"}');

ALTER TABLE public.kb_vector ENABLE ALWAYS TRIGGER pgfresh_update;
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
REVOKE ALL ON FUNCTION public.kb_chunk_written() FROM PUBLIC;
REVOKE ALL ON FUNCTION public.kb_title_changed() FROM PUBLIC;
