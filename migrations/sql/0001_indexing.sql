-- The functions below keep this path, so that a caller's temporary tables cannot stand in for ours.
SELECT set_config('pgfresh.search_path', current_setting('search_path'), true);
SELECT set_config('search_path', quote_ident(current_schema()) || ', pg_temp', true);

-- The text that is indexed and embedded.
CREATE FUNCTION kb_passage_text(title text, heading text, content text) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN concat_ws(E'\n', nullif(title, ''), nullif(heading, ''), nullif(content, ''));

CREATE FUNCTION kb_sparsity(length integer, occurrences integer) RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (length + 30) / occurrences;

-- English stems, and pairs of characters where a script has no spaces. A passage also gets single
-- characters, so that a query of one finds it.
CREATE FUNCTION kb_terms(body text, is_passage boolean) RETURNS TABLE (term text, occurrences integer)
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE ROWS 20 SET search_path = pg_catalog, pg_temp AS $$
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

-- Brings a chunk's passage and postings into line with `body`; NULL removes them.
CREATE FUNCTION kb_index_chunk(chunk bigint, entity bigint, body text) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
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
ALTER FUNCTION kb_index_chunk SET enable_seqscan = off;

-- SECURITY DEFINER, so that a role that may write chunks needs no rights on the index.
CREATE FUNCTION kb_chunk_written() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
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

CREATE FUNCTION kb_title_changed() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
BEGIN
    -- Waiting for a chunk that another transaction is writing could deadlock, and so fail a write.
    -- Such a chunk stays indexed under the old title until `pgfresh embed` repairs it.
    PERFORM kb_index_chunk(id, entity_id, kb_passage_text(NEW.title, heading, content))
    FROM (SELECT * FROM kb_chunk WHERE entity_id = NEW.id FOR NO KEY UPDATE SKIP LOCKED) AS chunk;
    RETURN NULL;
END
$$;
REVOKE ALL ON FUNCTION kb_chunk_written, kb_title_changed FROM PUBLIC;
-- Search calls these, even where default privileges withhold functions.
GRANT EXECUTE ON FUNCTION kb_hash, kb_terms TO PUBLIC;

CREATE TRIGGER kb_index AFTER INSERT OR UPDATE OR DELETE ON kb_chunk
FOR EACH ROW EXECUTE FUNCTION kb_chunk_written();
CREATE TRIGGER kb_index_truncate AFTER TRUNCATE ON kb_chunk
FOR EACH STATEMENT EXECUTE FUNCTION kb_chunk_written();
ALTER TABLE kb_chunk ENABLE ALWAYS TRIGGER kb_index, ENABLE ALWAYS TRIGGER kb_index_truncate;

CREATE TRIGGER kb_index AFTER UPDATE ON kb_entity
FOR EACH ROW WHEN (OLD.title <> NEW.title) EXECUTE FUNCTION kb_title_changed();
ALTER TABLE kb_entity ENABLE ALWAYS TRIGGER kb_index;

SELECT set_config('search_path', current_setting('pgfresh.search_path'), true);
