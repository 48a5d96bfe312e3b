"""From files to searchable documents, paying only for what changed."""
