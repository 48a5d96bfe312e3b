-- Under enable_seqscan = off, a plan that has to scan, as of kb_language's one row, looks costly enough to
-- compile. On a server with JIT, that would take tens of milliseconds for each chunk and each search.
ALTER FUNCTION kb_index_chunk SET jit = off;
ALTER FUNCTION kb_index_attributes SET jit = off;
ALTER FUNCTION kb_languages SET jit = off;
