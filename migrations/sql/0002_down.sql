DROP TABLE kb_plan, kb_triple;
DROP FUNCTION kb_name_key, kb_spelling_key;
