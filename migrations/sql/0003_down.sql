ALTER TABLE kb_document DROP COLUMN omissions;
ALTER TABLE kb_chunk DROP COLUMN page;
