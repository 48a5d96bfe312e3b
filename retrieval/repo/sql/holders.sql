-- The start of the text of each passage that was found to have a term.
SELECT term, entity_id, (
    SELECT left(concat_ws(' ', holder.title, heading, content), 5000) FROM kb_chunk WHERE id = holder.chunk_id)
FROM ({holders}) AS holder
ORDER BY term COLLATE "C", posting
