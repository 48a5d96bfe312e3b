"""Reads and writes triples and plans, and caches what was read."""
