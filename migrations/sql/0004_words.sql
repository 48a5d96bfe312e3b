-- How text becomes terms. Nothing here depends on the database's locale: under C, `lower` and the text
-- search parser know only ASCII.

CREATE FUNCTION kb_lower(body text) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- Unicode's simple case mapping, for the letters that NFKC leaves alone.
    capitals CONSTANT text :=
        'ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÐÑÒÓÔÕÖØÙÚÛÜÝÞĀĂĄĆĈĊČĎĐĒĔĖĘĚĜĞĠĢĤĦĨĪĬĮĴĶĹĻĽŁŃŅŇŊŌŎŐŒŔŖŘŚŜŞŠŢŤŦŨŪŬŮŰŲŴŶŸŹŻŽƁƂƄƆƇƉ'
        'ƊƋƎƏƐƑƓƔƖƗƘƜƝƟƠƢƤƦƧƩƬƮƯƱƲƳƵƷƸƼǍǏǑǓǕǗǙǛǞǠǢǤǦǨǪǬǮǴǶǷǸǺǼǾȀȂȄȆȈȊȌȎȐȒȔȖȘȚȜȞȠȢȤȦȨȪȬȮȰȲȺȻȽȾɁɃɄɅɆɈɊɌɎͰͲͶ'
        'ͿΆΈΉΊΌΎΏΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩΪΫϏϘϚϜϞϠϢϤϦϨϪϬϮϷϺϽϾϿЀЁЂЃЄЅІЇЈЉЊЋЌЍЎЏАБВГДЕЖЗИЙКЛМНОПРСТУФХЦЧШЩЪЫ'
        'ЬЭЮЯѠѢѤѦѨѪѬѮѰѲѴѶѸѺѼѾҀҊҌҎҐҒҔҖҘҚҜҞҠҢҤҦҨҪҬҮҰҲҴҶҸҺҼҾӀӁӃӅӇӉӋӍӐӒӔӖӘӚӜӞӠӢӤӦӨӪӬӮӰӲӴӶӸӺӼӾԀԂԄԆԈԊԌԎԐԒԔԖԘԚԜԞ'
        'ԠԢԤԦԨԪԬԮԱԲԳԴԵԶԷԸԹԺԻԼԽԾԿՀՁՂՃՄՅՆՇՈՉՊՋՌՍՎՏՐՑՒՓՔՕՖႠႡႢႣႤႥႦႧႨႩႪႫႬႭႮႯႰႱႲႳႴႵႶႷႸႹႺႻႼႽႾႿჀჁჂჃჄჅჇჍᎠᎡᎢᎣᎤᎥᎦᎧᎨᎩ'
        'ᎪᎫᎬᎭᎮᎯᎰᎱᎲᎳᎴᎵᎶᎷᎸᎹᎺᎻᎼᎽᎾᎿᏀᏁᏂᏃᏄᏅᏆᏇᏈᏉᏊᏋᏌᏍᏎᏏᏐᏑᏒᏓᏔᏕᏖᏗᏘᏙᏚᏛᏜᏝᏞᏟᏠᏡᏢᏣᏤᏥᏦᏧᏨᏩᏪᏫᏬᏭᏮᏯᏰᏱᏲᏳᏴᏵᲐᲑᲒᲓᲔᲕᲖᲗᲘᲙᲚᲛᲜᲝᲞᲟᲠᲡᲢᲣ'
        'ᲤᲥᲦᲧᲨᲩᲪᲫᲬᲭᲮᲯᲰᲱᲲᲳᲴᲵᲶᲷᲸᲹᲺᲽᲾᲿḀḂḄḆḈḊḌḎḐḒḔḖḘḚḜḞḠḢḤḦḨḪḬḮḰḲḴḶḸḺḼḾṀṂṄṆṈṊṌṎṐṒṔṖṘṚṜṞṠṢṤṦṨṪṬṮṰṲṴṶṸṺṼṾẀẂẄẆẈẊ'
        'ẌẎẐẒẔẞẠẢẤẦẨẪẬẮẰẲẴẶẸẺẼẾỀỂỄỆỈỊỌỎỐỒỔỖỘỚỜỞỠỢỤỦỨỪỬỮỰỲỴỶỸỺỼỾἈἉἊἋἌἍἎἏἘἙἚἛἜἝἨἩἪἫἬἭἮἯἸἹἺἻἼἽἾἿὈὉὊὋὌὍὙὛὝὟὨὩ'
        'ὪὫὬὭὮὯᾈᾉᾊᾋᾌᾍᾎᾏᾘᾙᾚᾛᾜᾝᾞᾟᾨᾩᾪᾫᾬᾭᾮᾯᾸᾹᾺᾼῈῊῌῘῙῚῨῩῪῬῸῺῼℲↃⰀⰁⰂⰃⰄⰅⰆⰇⰈⰉⰊⰋⰌⰍⰎⰏⰐⰑⰒⰓⰔⰕⰖⰗⰘⰙⰚⰛⰜⰝⰞⰟⰠⰡⰢⰣⰤⰥⰦⰧⰨⰩⰪⰫⰬⰭⰮ'
        'ⰯⱠⱢⱣⱤⱧⱩⱫⱭⱮⱯⱰⱲⱵⱾⱿⲀⲂⲄⲆⲈⲊⲌⲎⲐⲒⲔⲖⲘⲚⲜⲞⲠⲢⲤⲦⲨⲪⲬⲮⲰⲲⲴⲶⲸⲺⲼⲾⳀⳂⳄⳆⳈⳊⳌⳎⳐⳒⳔⳖⳘⳚⳜⳞⳠⳢⳫⳭⳲꙀꙂꙄꙆꙈꙊꙌꙎꙐꙒꙔꙖꙘꙚꙜꙞꙠꙢꙤꙦꙨꙪꙬꚀꚂꚄꚆ'
        'ꚈꚊꚌꚎꚐꚒꚔꚖꚘꚚꜢꜤꜦꜨꜪꜬꜮꜲꜴꜶꜸꜺꜼꜾꝀꝂꝄꝆꝈꝊꝌꝎꝐꝒꝔꝖꝘꝚꝜꝞꝠꝢꝤꝦꝨꝪꝬꝮꝹꝻꝽꝾꞀꞂꞄꞆꞋꞍꞐꞒꞖꞘꞚꞜꞞꞠꞢꞤꞦꞨꞪꞫꞬꞭꞮꞰꞱꞲꞳꞴꞶꞸꞺꞼꞾꟀꟂꟄꟅꟆꟇꟉꟐꟖꟘꟵ'
        'İ';
    small CONSTANT text :=
        'àáâãäåæçèéêëìíîïðñòóôõöøùúûüýþāăąćĉċčďđēĕėęěĝğġģĥħĩīĭįĵķĺļľłńņňŋōŏőœŕŗřśŝşšţťŧũūŭůűųŵŷÿźżžɓƃƅɔƈɖ'
        'ɗƌǝəɛƒɠɣɩɨƙɯɲɵơƣƥʀƨʃƭʈưʊʋƴƶʒƹƽǎǐǒǔǖǘǚǜǟǡǣǥǧǩǫǭǯǵƕƿǹǻǽǿȁȃȅȇȉȋȍȏȑȓȕȗșțȝȟƞȣȥȧȩȫȭȯȱȳⱥȼƚⱦɂƀʉʌɇɉɋɍɏͱͳͷ'
        'ϳάέήίόύώαβγδεζηθικλμνξοπρστυφχψωϊϋϗϙϛϝϟϡϣϥϧϩϫϭϯϸϻͻͼͽѐёђѓєѕіїјљњћќѝўџабвгдежзийклмнопрстуфхцчшщъы'
        'ьэюяѡѣѥѧѩѫѭѯѱѳѵѷѹѻѽѿҁҋҍҏґғҕҗҙқҝҟҡңҥҧҩҫҭүұҳҵҷҹһҽҿӏӂӄӆӈӊӌӎӑӓӕӗәӛӝӟӡӣӥӧөӫӭӯӱӳӵӷӹӻӽӿԁԃԅԇԉԋԍԏԑԓԕԗԙԛԝԟ'
        'ԡԣԥԧԩԫԭԯաբգդեզէըթժիլխծկհձղճմյնշոչպջռսվտրցւփքօֆⴀⴁⴂⴃⴄⴅⴆⴇⴈⴉⴊⴋⴌⴍⴎⴏⴐⴑⴒⴓⴔⴕⴖⴗⴘⴙⴚⴛⴜⴝⴞⴟⴠⴡⴢⴣⴤⴥⴧⴭꭰꭱꭲꭳꭴꭵꭶꭷꭸꭹ'
        'ꭺꭻꭼꭽꭾꭿꮀꮁꮂꮃꮄꮅꮆꮇꮈꮉꮊꮋꮌꮍꮎꮏꮐꮑꮒꮓꮔꮕꮖꮗꮘꮙꮚꮛꮜꮝꮞꮟꮠꮡꮢꮣꮤꮥꮦꮧꮨꮩꮪꮫꮬꮭꮮꮯꮰꮱꮲꮳꮴꮵꮶꮷꮸꮹꮺꮻꮼꮽꮾꮿᏸᏹᏺᏻᏼᏽაბგდევზთიკლმნოპჟრსტუ'
        'ფქღყშჩცძწჭხჯჰჱჲჳჴჵჶჷჸჹჺჽჾჿḁḃḅḇḉḋḍḏḑḓḕḗḙḛḝḟḡḣḥḧḩḫḭḯḱḳḵḷḹḻḽḿṁṃṅṇṉṋṍṏṑṓṕṗṙṛṝṟṡṣṥṧṩṫṭṯṱṳṵṷṹṻṽṿẁẃẅẇẉẋ'
        'ẍẏẑẓẕßạảấầẩẫậắằẳẵặẹẻẽếềểễệỉịọỏốồổỗộớờởỡợụủứừửữựỳỵỷỹỻỽỿἀἁἂἃἄἅἆἇἐἑἒἓἔἕἠἡἢἣἤἥἦἧἰἱἲἳἴἵἶἷὀὁὂὃὄὅὑὓὕὗὠὡ'
        'ὢὣὤὥὦὧᾀᾁᾂᾃᾄᾅᾆᾇᾐᾑᾒᾓᾔᾕᾖᾗᾠᾡᾢᾣᾤᾥᾦᾧᾰᾱὰᾳὲὴῃῐῑὶῠῡὺῥὸὼῳⅎↄⰰⰱⰲⰳⰴⰵⰶⰷⰸⰹⰺⰻⰼⰽⰾⰿⱀⱁⱂⱃⱄⱅⱆⱇⱈⱉⱊⱋⱌⱍⱎⱏⱐⱑⱒⱓⱔⱕⱖⱗⱘⱙⱚⱛⱜⱝⱞ'
        'ⱟⱡɫᵽɽⱨⱪⱬɑɱɐɒⱳⱶȿɀⲁⲃⲅⲇⲉⲋⲍⲏⲑⲓⲕⲗⲙⲛⲝⲟⲡⲣⲥⲧⲩⲫⲭⲯⲱⲳⲵⲷⲹⲻⲽⲿⳁⳃⳅⳇⳉⳋⳍⳏⳑⳓⳕⳗⳙⳛⳝⳟⳡⳣⳬⳮⳳꙁꙃꙅꙇꙉꙋꙍꙏꙑꙓꙕꙗꙙꙛꙝꙟꙡꙣꙥꙧꙩꙫꙭꚁꚃꚅꚇ'
        'ꚉꚋꚍꚏꚑꚓꚕꚗꚙꚛꜣꜥꜧꜩꜫꜭꜯꜳꜵꜷꜹꜻꜽꜿꝁꝃꝅꝇꝉꝋꝍꝏꝑꝓꝕꝗꝙꝛꝝꝟꝡꝣꝥꝧꝩꝫꝭꝯꝺꝼᵹꝿꞁꞃꞅꞇꞌɥꞑꞓꞗꞙꞛꞝꞟꞡꞣꞥꞧꞩɦɜɡɬɪʞʇʝꭓꞵꞷꞹꞻꞽꞿꟁꟃꞔʂᶎꟈꟊꟑꟗꟙꟶ'
        'i';
    present text;
BEGIN
    body := lower(body COLLATE "C");
    IF octet_length(body) = char_length(body) THEN
        RETURN body;
    END IF;
    -- `translate` searches its whole table for each character, so it gets a table of those in the text.
    SELECT string_agg(letter, '') INTO present
    FROM (SELECT DISTINCT letter FROM string_to_table(body, NULL) AS letter OFFSET 0) AS used
    WHERE octet_length(letter) > 1 AND strpos(capitals, letter) > 0;
    RETURN coalesce(translate(body, present, translate(present, capitals, small)), body);
END
$$;

-- For text in lower case. It also drops the optional vowel marks of Arabic and Hebrew. Cyrillic й is a
-- letter of its own, and stays.
CREATE FUNCTION kb_unaccent(word text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN word !~ '[\u00c0-\u03ff\u0450-\u06ff\u1e00-\u1fff]' THEN word ELSE
    replace(replace(replace(translate(
        normalize(regexp_replace(
            replace(normalize(word, NFD), U&'\0438\0306', U&'\0439'),
            '[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670]+', '', 'g'), NFC),
        'øłđðħıς', 'olddhiσ'), 'ß', 'ss'), 'æ', 'ae'), 'œ', 'oe')
END;

-- The terms of a passage or of a query. `weight` is how much of a word a term stands for in a query: less
-- than one for a few letters, for a part of a name, and for each of two stems.
CREATE FUNCTION kb_analyze(body text, language text, is_passage boolean)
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
    -- Capitals part base64Encode, HTTPServer and getURL, but not URLs or mRNA.
    spaced := kb_lower(regexp_replace(
        spaced, '[a-z0-9](?=[A-Z][a-z])|[A-Z](?=[A-Z][a-z]{2})|[a-z]{2}(?=[A-Z]{2})', '\&_', 'g'));
    RETURN QUERY
    WITH token AS MATERIALIZED (
        SELECT replace(text, ':', '.') AS text, count(*) AS times
        FROM string_to_table(spaced COLLATE "C", ' ') AS text WHERE text <> '' GROUP BY text
    ), word AS MATERIALIZED (
        -- A name such as getLogger or work_mem counts whole, and by its parts.
        SELECT left(replace(text, '_', ''), 100) AS text, times, 1::real AS weight FROM token
        UNION ALL
        SELECT left(part, 100), times, 1::real / cardinality(parts)
        FROM token, array_remove(string_to_array(replace(text, '.', '_'), '_'), '') AS parts, unnest(parts) AS part
        WHERE text ~ '_|[^0-9.].*\.|\..*[^0-9.]' AND cardinality(parts) > 1
    ), form AS MATERIALIZED (
        -- A stemmer needs the accents, but the word may also be typed without them, and lose another ending.
        SELECT times, word.weight, (ts_lexize(CASE WHEN is_ascii THEN ascii_stemmer ELSE stemmer END, text))[1] AS stem,
               CASE WHEN NOT is_ascii THEN nullif(kb_unaccent(text), text) END AS bare
        FROM word, LATERAL (SELECT octet_length(text) = char_length(text)) AS kind (is_ascii)
    ), stemmed (stem, times, weight) AS (
        SELECT stem, times, f.weight FROM form f WHERE bare IS NULL
        UNION ALL
        SELECT each.stem, times, f.weight / count(*) OVER (PARTITION BY f.number)
        FROM (SELECT row_number() OVER () AS number, * FROM form WHERE bare IS NOT NULL AND stem IS NOT NULL) AS f,
        LATERAL (
            SELECT kb_unaccent(f.stem)
            UNION
            SELECT (ts_lexize(CASE WHEN bare ~ '^[ -~]*$' THEN ascii_stemmer ELSE stemmer END, bare))[1]
        ) AS each (stem)
        WHERE each.stem IS NOT NULL
    )
    -- A stop word has no stem.
    SELECT stem COLLATE "default", sum(times)::integer, max(s.weight)::real FROM stemmed s WHERE stem <> '' GROUP BY stem;
END
$$;

GRANT EXECUTE ON FUNCTION kb_lower, kb_unaccent, kb_analyze TO PUBLIC;
