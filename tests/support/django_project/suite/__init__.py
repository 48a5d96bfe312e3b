"""A test suite that knows nothing of the cache, except to show that it was at work."""
