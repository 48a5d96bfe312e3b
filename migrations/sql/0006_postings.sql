-- A posting says that a passage has a term. It is one number, so that a term's postings sort best first:
--   17 bits  the passage's length + 30 over the term's occurrences, in sixteenths
--   40 bits  the passage's serial, which is new whenever its terms change
--    6 bits  the occurrences
-- The first and last are capped. They only propose candidates, which are then scored from kb_passage.
CREATE FUNCTION kb_pack_posting(serial bigint, length integer, occurrences integer) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (least((length + 30::bigint) * 16 / occurrences, 131071) << 46) | (serial << 6) | least(occurrences, 63);

CREATE FUNCTION kb_posting_sparsity(posting bigint) RETURNS float8 LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (posting >> 46)::float8 / 16;

CREATE FUNCTION kb_posting_serial(posting bigint) RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (posting >> 6) & 1099511627775;

CREATE FUNCTION kb_posting_occurrences(posting bigint) RETURNS integer LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (posting & 63)::integer;

CREATE UNIQUE INDEX kb_passage_serial ON kb_passage (serial) INCLUDE (chunk_id, entity_id);

-- Written by the triggers, a row for each posting, so that writers share no row.
CREATE TABLE kb_recent_posting (
    posting bigint NOT NULL,
    term text COLLATE "C" NOT NULL,
    PRIMARY KEY (term, posting)
);

-- Each refresh of the statistics moves the recent postings here. A posting whose passage is gone stays until
-- the next refresh, and readers skip it. A block is small enough never to be compressed or stored apart.
CREATE TABLE kb_posting_block (
    start integer NOT NULL,
    term text COLLATE "C" NOT NULL,
    postings bigint[] NOT NULL,
    PRIMARY KEY (term, start)
);

INSERT INTO kb_posting_block (term, start, postings)
SELECT term, start, postings[start : start + 199]
FROM (
    SELECT term, array_agg(posting ORDER BY posting) AS postings
    FROM kb_posting o JOIN kb_passage p USING (chunk_id),
         LATERAL (SELECT kb_pack_posting(p.serial, o.length, o.occurrences)) AS packed (posting)
    GROUP BY term
) AS list, generate_series(1, cardinality(postings), 200) AS start;
ANALYZE kb_posting_block;

-- A term's best `depth` packed postings, and as many of the recent ones that rank among them. NULL reads all.
-- A function, as a plan that was made while there were no recent postings would go on scanning their table.
CREATE FUNCTION kb_best_postings(sought text, depth integer) RETURNS bigint[]
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path FROM CURRENT
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    packed CONSTANT bigint[] := ARRAY(
        SELECT unnest(postings) FROM kb_posting_block WHERE term = sought COLLATE "C" ORDER BY start LIMIT depth);
    worst CONSTANT bigint := coalesce(packed[depth], 9223372036854775807);
BEGIN
    RETURN packed || ARRAY(
        SELECT posting FROM kb_recent_posting WHERE term = sought COLLATE "C" AND posting <= worst
        ORDER BY posting LIMIT depth);
END
$$;
GRANT EXECUTE ON FUNCTION kb_pack_posting, kb_posting_sparsity, kb_posting_serial, kb_posting_occurrences,
    kb_best_postings TO PUBLIC;

-- These passages have versions, which gain terms. `pgfresh migrate` indexes them again once this has committed.
UPDATE kb_passage SET server_version = NULL
WHERE server_version IS NOT NULL AND terms::text ~ '"v[0-9]|[a-z][0-9]+\.[0-9]|[0-9]\.[0-9]+(\.|[a-z]+)[0-9]';

-- The whole index, as rows. Processes that were started before this migration go on searching through it.
CREATE VIEW kb_posting_view AS
SELECT p.chunk_id, p.entity_id, kb_posting_occurrences(posting) AS occurrences, p.length,
       kb_posting_sparsity(posting) AS sparsity, term
FROM (
    SELECT term, unnest(postings) AS posting FROM kb_posting_block
    UNION ALL
    SELECT term, posting FROM kb_recent_posting
) AS stored JOIN kb_passage p ON p.serial = kb_posting_serial(posting);
