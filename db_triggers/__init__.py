"""What changed in PostgreSQL, and whether this process is sure to have heard it."""
