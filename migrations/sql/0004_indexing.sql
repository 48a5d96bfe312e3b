-- The language that chunks are indexed in as they are written. `pgfresh language` sets it.
CREATE TABLE kb_language (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    language text NOT NULL
);
GRANT SELECT ON kb_language TO PUBLIC;

-- What made each passage's terms. Stemmers change between major versions of PostgreSQL. A passage with no
-- version was made by earlier rules, and `pgfresh migrate` indexes it again once this has committed.
ALTER TABLE kb_passage ADD COLUMN language text NOT NULL DEFAULT 'english', ADD COLUMN server_version smallint;
CREATE INDEX kb_passage_language ON kb_passage (language);

CREATE FUNCTION kb_current_language() RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN coalesce((SELECT language FROM kb_language), 'english');

CREATE FUNCTION kb_server_version() RETURNS integer LANGUAGE sql STABLE PARALLEL SAFE
RETURN current_setting('server_version_num')::integer / 10000;

-- The current language, and any other that passages are still indexed in. A query is analysed in each.
-- JIT is off wherever sequential scans are: a plan that has to scan would look costly enough to compile.
CREATE FUNCTION kb_languages() RETURNS text[]
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off AS $$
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
GRANT EXECUTE ON FUNCTION kb_current_language, kb_server_version, kb_languages TO PUBLIC;

CREATE OR REPLACE FUNCTION kb_terms(body text, is_passage boolean) RETURNS TABLE (term text, occurrences integer)
LANGUAGE plpgsql STABLE PARALLEL SAFE ROWS 20 SET search_path FROM CURRENT AS $$
BEGIN
    RETURN QUERY SELECT a.term, a.occurrences FROM kb_analyze(body, kb_current_language(), is_passage) AS a;
END
$$;

-- Brings a chunk's passage and postings into line with `body` and the current language; NULL removes them.
CREATE OR REPLACE FUNCTION kb_index_chunk(chunk bigint, entity bigint, body text) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off AS $$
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
