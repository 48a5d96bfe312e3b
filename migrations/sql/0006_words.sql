-- A stemmer needs the accents, but the word may also be typed without them, and lose another ending.
CREATE FUNCTION kb_accented_stems(word text, stemmer regdictionary, ascii_stemmer regdictionary) RETURNS text[]
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    stems CONSTANT text[] := ts_lexize(stemmer, word);
    bare CONSTANT text := kb_unaccent(word);
    own text;
    other text;
BEGIN
    IF bare = word OR stems[1] IS NULL THEN
        RETURN stems;
    END IF;
    own := kb_unaccent(stems[1]);
    other := (ts_lexize(CASE WHEN bare ~ '^[ -~]*$' THEN ascii_stemmer ELSE stemmer END, bare))[1];
    RETURN CASE WHEN other <> own THEN ARRAY[own, other] ELSE ARRAY[own] END;
END
$$;

-- The terms of a passage or of a query. `weight` is how much of a word a term stands for in a query: less
-- than one for a few letters, for a part of a name, and for each of two stems.
-- It gives the same terms as that of revision 0004, in less time.
CREATE OR REPLACE FUNCTION kb_analyze(body text, language text, is_passage boolean)
RETURNS TABLE (term text, occurrences integer, weight real)
LANGUAGE plpgsql STABLE PARALLEL SAFE ROWS 20 SET search_path FROM CURRENT AS $$
DECLARE
    cjk CONSTANT text := '\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff';
    -- Thai, Lao, Burmese and Khmer: no spaces either, but it takes three letters to say as much.
    southeast_asian CONSTANT text := '\u0e01-\u0e4e\u0e81-\u0eff\u1000-\u103f\u1780-\u17d3';
    punctuation CONSTANT text := '\x01-\x1f\x21-\x2d\x2f\x3a-\x40\x5b-\x5e\x60\x7b-\xbf\xd7\xf7\u02b9-\u02bc'
        '\u055a-\u055f\u0589\u05be\u05f3\u05f4\u060c\u061b\u061f\u066a-\u066d\u06d4\u0964\u0965\u0f04-\u0f14'
        '\u104a\u104b\u1361-\u1368\u17d4-\u17da\u2000-\u2bff\u2e00-\u2e7f\u3000-\u303f\ue000-\uf8ff\ufe00-\ufe0f'
        '\ufffc\ufffd\U0001f000-\U0001faff';
    invisible CONSTANT text := '[\xad\u200c-\u200f\u2060\ufeff]+';
    stemmer regdictionary;
    ascii_stemmer regdictionary;
    spaced text;
BEGIN
    -- Russian and a few others leave words in Latin letters to the English stemmer.
    SELECT max(mapdict) FILTER (WHERE maptokentype = 2), max(mapdict) FILTER (WHERE maptokentype = 1)
    INTO stemmer, ascii_stemmer
    FROM pg_ts_config_map m JOIN pg_ts_config c ON c.oid = m.mapcfg
    WHERE c.cfgname = language::name AND c.cfgnamespace = 'pg_catalog'::regnamespace AND maptokentype <= 2;
    -- A dump may be restored on a server that lacks the language, and writes must not fail there.
    stemmer := coalesce(stemmer, 'pg_catalog.simple'::regdictionary);
    ascii_stemmer := coalesce(ascii_stemmer, stemmer);

    IF octet_length(body) > char_length(body) THEN
        body := regexp_replace(normalize(body, NFKC), invisible, '', 'g');
        RETURN QUERY
        -- A passage also gets shorter pieces, so that a query which is that short finds it.
        SELECT piece.text, count(*)::integer, max(CASE piece.size WHEN 1 THEN 1 WHEN 2 THEN 0.5 ELSE 0.2 END)::real
        FROM regexp_matches(body, '([' || cjk || ']+)|([' || southeast_asian || ']+)', 'g') AS matched,
             LATERAL (SELECT string_to_array(coalesce(matched[1], matched[2]), NULL),
                             CASE WHEN matched[1] IS NULL THEN 3 ELSE 2 END OFFSET 0) AS run (letters, size),
             unnest(letters, letters[2:], letters[3:]) AS letter (first, second, third),
             LATERAL (VALUES (1, first), (2, first || second), (3, first || second || third)) AS piece (size, text)
        WHERE piece.text IS NOT NULL
          AND (piece.size = run.size OR piece.size = run.size - 1 AND (is_passage OR cardinality(letters) < run.size))
        GROUP BY piece.text;
    END IF;

    spaced := regexp_replace(body, '[' || punctuation || cjk || southeast_asian || ']+', ' ', 'g');
    -- A dot holds digits together, as in 3.14, and separates all else, as in floorplan.png.
    spaced := replace(regexp_replace(spaced, '([0-9])\.(?=[0-9])', '\1:', 'g'), '.', ' ');
    -- Capitals part base64Encode, HTTPServer and getURL, but not URLs or mRNA. Looking ahead is slow.
    IF spaced ~ '[a-zA-Z0-9][A-Z][a-z]|[a-z]{2}[A-Z]{2}' THEN
        spaced := regexp_replace(
            spaced, '[a-z0-9](?=[A-Z][a-z])|[A-Z](?=[A-Z][a-z]{2})|[a-z]{2}(?=[A-Z]{2})', '\&_', 'g');
    END IF;
    spaced := replace(kb_lower(spaced), ':', '.');
    RETURN QUERY
    WITH token AS MATERIALIZED (
        SELECT text, count(*) AS times FROM string_to_table(spaced COLLATE "C", ' ') AS text GROUP BY text
    ), word AS (
        -- A name such as getLogger or work_mem counts whole, and by its parts.
        SELECT left(replace(text, '_', ''), 100) AS text, times, 1::real AS weight FROM token
        UNION ALL
        SELECT left(part, 100), times, 1::real / cardinality(parts)
        FROM token, array_remove(string_to_array(replace(text, '.', '_'), '_'), '') AS parts, unnest(parts) AS part
        WHERE (text LIKE '%\_%' OR text LIKE '%.%' AND text ~ '[^0-9.]') AND cardinality(parts) > 1
    ), form AS (
        -- A stop word has no stem.
        SELECT times, word.weight, CASE WHEN octet_length(text) = char_length(text)
            THEN ts_lexize(ascii_stemmer, text) ELSE kb_accented_stems(text, stemmer, ascii_stemmer) END AS stems
        FROM word OFFSET 0
    )
    SELECT stem COLLATE "default", sum(times)::integer, max(s.weight)::real
    FROM (SELECT unnest(stems) AS stem, times, f.weight / nullif(cardinality(stems), 0) AS weight FROM form f) AS s
    WHERE stem <> '' GROUP BY stem;
END
$$;

-- The other ways to ask for the versions in a passage: v2.10.3 and 2.10.3 both give "2.10", "2.10.3" and "v2"
-- between them and their own words, v2 gives "2", and 3.4.1rc1 gives "3.4.1".
-- A number with one dot is no version, unless letters come before it, or a stage such as rc1 after it.
CREATE FUNCTION kb_version_forms(body text) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF body COLLATE "C" !~ '[vV][0-9]|[a-zA-Z][0-9]+\.[0-9]|[0-9]\.[0-9]+(\.|[a-z]+)[0-9]' THEN
        RETURN '';
    END IF;
    RETURN coalesce((
        SELECT string_agg(' ' || form, '')
        FROM regexp_matches(body COLLATE "C", '([a-zA-Z]*)([0-9]+(?:\.[0-9]+)*)((?!v)[a-z]+[0-9]?)?', 'g') AS matched,
             LATERAL (SELECT lower(matched[1]), string_to_array(matched[2], '.'), matched[3])
                AS version (letters, parts, stage),
             LATERAL (
                SELECT array_to_string(parts[:size], '.')
                FROM generate_series(least(2, cardinality(parts)), least(cardinality(parts), 6)) AS size
                WHERE size < cardinality(parts) OR letters <> '' OR stage <> ''
                UNION ALL
                SELECT 'v' || parts[1] WHERE letters = ''
             ) AS forms (form)
        WHERE letters = 'v' OR cardinality(parts) > CASE WHEN letters <> '' OR stage ~ '[0-9]' THEN 1 ELSE 2 END), '');
END
$$;

-- The terms of a query. It asks for v2.10 and 2.10.x as 2.10, and for v2 and 2.x as either v2 or 2.
CREATE FUNCTION kb_query_terms(query text, language text) RETURNS TABLE (term text, weight real)
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
    SELECT term, weight FROM kb_analyze(
        regexp_replace(
            regexp_replace(
                regexp_replace(query COLLATE "C", '(^|[^[:alnum:]_.])([0-9]+)\.[xX]\M', '\1v\2', 'g'),
                '\m[vV](?=[0-9]+\.[0-9])|([0-9])\.[xX]\M', '\1', 'g'),
            '\m[vV]([0-9]+)\M', '\& \1', 'g'
        ) COLLATE "default", language, false);
END;
GRANT EXECUTE ON FUNCTION kb_accented_stems, kb_version_forms, kb_query_terms TO PUBLIC;
