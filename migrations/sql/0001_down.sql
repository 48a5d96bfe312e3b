DROP TABLE kb_derived, kb_link, kb_document, kb_summary, kb_vector, kb_term, kb_statistics, kb_posting,
    kb_passage, kb_gap, kb_blocked, kb_chunk, kb_entity;
DROP FUNCTION kb_title_changed, kb_chunk_written, kb_index_chunk, kb_terms, kb_sparsity, kb_passage_text, kb_hash;

-- Watches on the user's own tables share this function.
DO $$
BEGIN
    DROP FUNCTION IF EXISTS pgfresh_notify_v1();
EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN
    NULL;
END
$$;
