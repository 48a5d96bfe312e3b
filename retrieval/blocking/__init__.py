"""The knowledge base for code that is not async."""
