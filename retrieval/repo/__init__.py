"""Everything that speaks SQL to the knowledge base."""
