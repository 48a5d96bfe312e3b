-- The graph's names are folded as words are, so that Muller finds Müller under any locale.
CREATE FUNCTION kb_plain_name(name text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN btrim(regexp_replace(
    CASE WHEN octet_length(name) = char_length(name) THEN lower(name COLLATE "C") COLLATE "default"
         ELSE replace(kb_unaccent(kb_lower(normalize(name, NFKC))), chr(8217), '''') END,
    '[\s_.,-]+', ' ', 'g'));

CREATE OR REPLACE FUNCTION kb_name_key(name text) RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN hashtextextended(
    CASE WHEN name ~ '^-\d' THEN '-' ELSE '' END || kb_plain_name(name), 0  -- a minus sign is no hyphen
);
REINDEX INDEX kb_triple_forward;
REINDEX INDEX kb_triple_inverse;

-- Whether a name could be a person's: two to four words, with no digits or symbols.
CREATE FUNCTION kb_has_first_name(name text) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN octet_length(name) < 200 AND name ~ '^[^ _]+([ _][^ _]+){1,3}$' AND name !~ '[!-&(-+/-@]';

CREATE FUNCTION kb_first_name_key(name text) RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN kb_name_key(split_part(replace(name, '_', ' '), ' ', 1));

GRANT EXECUTE ON FUNCTION kb_plain_name, kb_has_first_name, kb_first_name_key TO PUBLIC;

CREATE INDEX kb_triple_subject_first_name ON kb_triple (kb_first_name_key(subject), kb_spelling_key(subject))
WHERE kb_has_first_name(subject);
CREATE INDEX kb_triple_object_first_name ON kb_triple (kb_first_name_key(object), kb_spelling_key(object))
WHERE kb_has_first_name(object);
