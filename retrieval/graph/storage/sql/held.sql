-- Which of these triples the graph has.
SELECT wanted.*
FROM unnest(CAST(:subjects AS text[]), CAST(:relations AS text[]), CAST(:objects AS text[]))
    AS wanted (subject, relation, object), LATERAL (
    SELECT FROM kb_triple AS t
    WHERE kb_name_key(t.subject) = kb_name_key(wanted.subject)
        AND kb_spelling_key(t.subject) = kb_spelling_key(wanted.subject)
        AND kb_spelling_key(t.relation) = kb_spelling_key(wanted.relation)
        AND kb_spelling_key(t.object) = kb_spelling_key(wanted.object)
        AND (t.subject, t.relation, t.object) = (wanted.subject, wanted.relation, wanted.object)
    LIMIT 1
) AS held
