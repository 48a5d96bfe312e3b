-- Brings a chunk's passage and postings into line with `body` and the current language; NULL removes them.
CREATE OR REPLACE FUNCTION kb_index_chunk(chunk bigint, entity bigint, body text) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off SET jit = off AS $$
DECLARE
    wanted CONSTANT text := kb_current_language();
    digest CONSTANT uuid := kb_hash(body);
    previous kb_passage;
    same_text boolean;
    counts jsonb;
    total integer;
    new_serial bigint;
BEGIN
    SELECT * INTO previous FROM kb_passage WHERE chunk_id = chunk;
    same_text := (previous.entity_id, previous.content_hash) = (entity, digest);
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
        VALUES (chunk, entity, digest, total, counts, wanted, kb_server_version())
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
