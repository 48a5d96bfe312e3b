-- A question has one plan: the latest, except that a generated one never replaces a person's.
INSERT INTO kb_plan AS old (question, template, plan, answers, witness, origin)
SELECT * FROM jsonb_to_recordset(CAST(CAST(:records AS text) AS jsonb))
    AS given (question text, template text, plan jsonb, answers text[], witness jsonb, origin text)
ON CONFLICT (question_hash) DO UPDATE
SET template = excluded.template, plan = excluded.plan, answers = excluded.answers,
    witness = excluded.witness, origin = excluded.origin, retired = false, used_at = now()
WHERE (excluded.origin <> 'generated' OR old.origin = 'generated')
    AND (old.retired OR (old.plan, old.answers, old.origin) <> (excluded.plan, excluded.answers, excluded.origin))
