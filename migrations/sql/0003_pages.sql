-- The page on which a chunk starts, counted from 1. The watch on kb_chunk compares whole rows, so it covers this.
ALTER TABLE kb_chunk ADD COLUMN page integer CHECK (page >= 1);

-- What could not be read of the document's file, so that an ingest that finds it unchanged can say so again.
ALTER TABLE kb_document ADD COLUMN omissions text[] NOT NULL DEFAULT '{}';
