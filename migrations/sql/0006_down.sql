DROP VIEW kb_posting;
DROP TABLE kb_recent_posting, kb_posting_block;
DROP INDEX kb_passage_serial;
DROP FUNCTION kb_pack_posting, kb_posting_sparsity, kb_posting_serial, kb_posting_occurrences, kb_best_postings,
    kb_accented_stems, kb_version_forms, kb_query_terms;

CREATE FUNCTION kb_sparsity(length integer, occurrences integer) RETURNS integer
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (length + 30) / occurrences;

CREATE TABLE kb_posting (
    chunk_id bigint NOT NULL,
    entity_id bigint NOT NULL,
    occurrences integer NOT NULL,
    length integer NOT NULL,
    sparsity integer NOT NULL,
    term text COLLATE "C" NOT NULL,
    PRIMARY KEY (term, sparsity, chunk_id) INCLUDE (entity_id, occurrences, length)
);
INSERT INTO kb_posting
SELECT chunk_id, entity_id, t.value::integer, length, kb_sparsity(length, t.value::integer), t.key
FROM kb_passage, jsonb_each_text(terms) AS t;
