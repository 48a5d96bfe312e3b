DROP TABLE kb_ordinal;
-- These take their triggers with them. The indexing functions of 0001 are made again next.
DROP FUNCTION kb_attributes_written, kb_title_changed, kb_chunk_written CASCADE;
DROP FUNCTION kb_index_attributes, kb_ordinals, kb_epoch, kb_index_chunk, kb_terms, kb_sparsity, kb_passage_text,
    kb_languages, kb_server_version, kb_current_language, kb_analyze, kb_unaccent, kb_lower;
DROP TABLE kb_language;
DELETE FROM kb_posting;
DELETE FROM kb_passage;
ALTER TABLE kb_passage DROP COLUMN language, DROP COLUMN server_version;
