CREATE OR REPLACE FUNCTION kb_name_key(name text) RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN hashtextextended(
    CASE WHEN name ~ '^-\d' THEN '-' ELSE '' END
    || btrim(regexp_replace(replace(lower(normalize(name, NFKC)), chr(8217), ''''), '[\s_.,-]+', ' ', 'g')), 0
);
DROP INDEX kb_triple_subject_first_name, kb_triple_object_first_name;
DROP FUNCTION kb_first_name_key, kb_has_first_name, kb_plain_name;
REINDEX INDEX kb_triple_forward;
REINDEX INDEX kb_triple_inverse;

DROP TABLE kb_ordinal;
-- These take their triggers with them. The indexing functions of 0001 are made again next.
DROP FUNCTION kb_attributes_written, kb_title_changed, kb_chunk_written CASCADE;
DROP FUNCTION kb_index_attributes, kb_ordinals, kb_epoch, kb_index_chunk, kb_terms, kb_sparsity, kb_passage_text,
    kb_languages, kb_server_version, kb_current_language, kb_analyze, kb_unaccent, kb_lower;
DROP TABLE kb_language;
DELETE FROM kb_posting;
DELETE FROM kb_passage;
ALTER TABLE kb_passage DROP COLUMN language, DROP COLUMN server_version;
