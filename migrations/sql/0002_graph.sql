-- Yours to write, in plain SQL or through pgfresh. A repeated row counts once.
CREATE TABLE kb_triple (
    subject text NOT NULL,
    relation text NOT NULL,
    object text NOT NULL
);
ALTER TABLE kb_triple REPLICA IDENTITY FULL;

-- The indexes hold hashes, as a B-tree refuses long text. Readers compare the text as well.
CREATE FUNCTION kb_spelling_key(name text) RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN hashtextextended(name, 0);

-- The same for every way to type a name: case, underscores and the like make no difference.
CREATE FUNCTION kb_name_key(name text) RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN hashtextextended(
    CASE WHEN name ~ '^-\d' THEN '-' ELSE '' END  -- a minus sign is no hyphen
    || btrim(regexp_replace(replace(lower(normalize(name, NFKC)), chr(8217), ''''), '[\s_.,-]+', ' ', 'g')), 0
);

-- Every writer and reader calls these, even where default privileges withhold functions.
GRANT EXECUTE ON FUNCTION kb_spelling_key, kb_name_key TO PUBLIC;

CREATE INDEX kb_triple_forward ON kb_triple
    (kb_name_key(subject), kb_spelling_key(subject), kb_spelling_key(relation), kb_spelling_key(object));
CREATE INDEX kb_triple_inverse ON kb_triple
    (kb_name_key(object), kb_spelling_key(object), kb_spelling_key(relation), kb_spelling_key(subject));
-- Another hash than the two above hold, so that the planner never takes this index for a step.
CREATE INDEX kb_triple_relation ON kb_triple (hashtextextended(relation, 1));

-- The plan cache: questions with plans that worked. Written by pgfresh.
CREATE TABLE kb_plan (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    question text NOT NULL,
    question_hash uuid GENERATED ALWAYS AS (kb_hash(question)) STORED UNIQUE,
    template text NOT NULL,  -- the question with marks in place of its entities
    plan jsonb NOT NULL,
    answers text[] NOT NULL,
    witness jsonb NOT NULL,  -- the triples of one path to an answer
    origin text NOT NULL CHECK (origin IN ('taught', 'confirmed', 'generated')),
    retired boolean NOT NULL DEFAULT false,
    used_at timestamptz NOT NULL DEFAULT now(),
    digest bigint GENERATED ALWAYS AS (
        hashtextextended(template || plan::text || witness::text || origin || retired::text, id)
    ) STORED
);
