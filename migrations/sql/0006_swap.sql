DROP TABLE kb_posting;
DROP FUNCTION kb_sparsity;
ALTER VIEW kb_posting_view RENAME TO kb_posting;
