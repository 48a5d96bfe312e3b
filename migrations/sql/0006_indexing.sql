-- The other ways to ask for the versions in a passage: v2.10.3 and 2.10.3 both give "2.10", "2.10.3" and "v2"
-- between them and their own words, and v2 gives "2". A number with one dot and no letter is no version.
CREATE FUNCTION kb_version_forms(body text) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF body COLLATE "C" !~ '[vV][0-9]|[a-zA-Z][0-9]+\.[0-9]|[0-9]\.[0-9]+\.[0-9]' THEN
        RETURN '';
    END IF;
    RETURN coalesce((
        SELECT string_agg(' ' || form, '')
        FROM regexp_matches(body COLLATE "C", '([a-zA-Z]*)([0-9]+(?:\.[0-9]+)*)', 'g') AS matched,
             LATERAL (SELECT lower(matched[1]), string_to_array(matched[2], '.')) AS version (letters, parts),
             LATERAL (
                SELECT array_to_string(parts[:size], '.')
                FROM generate_series(least(2, cardinality(parts)), least(cardinality(parts), 6)) AS size
                WHERE size < cardinality(parts) OR letters <> ''
                UNION ALL
                SELECT 'v' || parts[1] WHERE letters = ''
             ) AS forms (form)
        WHERE letters = 'v' OR cardinality(parts) > CASE letters WHEN '' THEN 2 ELSE 1 END), '');
END
$$;

-- The terms of a query. It asks for v2.10 as 2.10, and for v2 as either v2 or 2.
CREATE FUNCTION kb_query_terms(query text, language text) RETURNS TABLE (term text, weight real)
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
    SELECT term, weight FROM kb_analyze(
        regexp_replace(
            regexp_replace(query COLLATE "C", '\m[vV](?=[0-9]+\.[0-9])', '', 'g'), '\m[vV]([0-9]+)\M', '\& \1', 'g'
        ) COLLATE "default", language, false);
END;
GRANT EXECUTE ON FUNCTION kb_version_forms, kb_query_terms TO PUBLIC;

-- Brings a chunk's passage and postings into line with `body` and the current language; NULL removes them.
CREATE OR REPLACE FUNCTION kb_index_chunk(chunk bigint, entity bigint, body text) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off AS $$
DECLARE
    wanted CONSTANT text := kb_current_language();
    previous kb_passage;
    same_text boolean;
    counts jsonb;
    total integer;
    new_serial bigint;
BEGIN
    SELECT * INTO previous FROM kb_passage WHERE chunk_id = chunk;
    same_text := (previous.entity_id, previous.content_hash) = (entity, kb_hash(body));
    IF same_text AND (previous.language, previous.server_version) = (wanted, kb_server_version()) THEN
        RETURN;
    END IF;
    IF body IS NOT NULL THEN
        SELECT coalesce(jsonb_object_agg(term, occurrences), '{}'), coalesce(sum(occurrences), 0)
        INTO counts, total FROM kb_analyze(body || kb_version_forms(body), wanted, true);
    END IF;
    IF same_text AND previous.terms = counts THEN
        UPDATE kb_passage SET language = wanted, server_version = kb_server_version() WHERE chunk_id = chunk;
        RETURN;
    END IF;

    IF previous.chunk_id IS NOT NULL THEN
        DELETE FROM kb_passage WHERE chunk_id = chunk;
        -- This only saves room, so it gives way to a refresh that is packing the same rows. At a stricter
        -- isolation level, such a refresh would fail the write.
        IF current_setting('transaction_isolation') = 'read committed' THEN
            -- One lookup a term, whatever the planner believed when the table was small.
            DELETE FROM kb_recent_posting WHERE ctid = ANY (ARRAY(
                SELECT (SELECT ctid FROM kb_recent_posting
                        WHERE term = t.key
                          AND posting = kb_pack_posting(previous.serial, previous.length, t.value::integer)
                        FOR UPDATE SKIP LOCKED)
                FROM jsonb_each_text(previous.terms) AS t));
        END IF;
    END IF;
    IF body IS NOT NULL THEN
        INSERT INTO kb_passage (chunk_id, entity_id, content_hash, length, terms, language, server_version)
        VALUES (chunk, entity, kb_hash(body), total, counts, wanted, kb_server_version())
        RETURNING serial INTO new_serial;
        INSERT INTO kb_recent_posting (term, posting)
        SELECT t.key, kb_pack_posting(new_serial, total, t.value::integer) FROM jsonb_each(counts) AS t;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION kb_chunk_written() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    entity_title text;
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        -- Not TRUNCATE, which fails if the statement names them too, and can deadlock with a search.
        DELETE FROM kb_passage;
        DELETE FROM kb_recent_posting WHERE ctid IN (SELECT ctid FROM kb_recent_posting FOR UPDATE SKIP LOCKED);
        DELETE FROM kb_posting_block WHERE ctid IN (SELECT ctid FROM kb_posting_block FOR UPDATE SKIP LOCKED);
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
