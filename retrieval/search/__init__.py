"""Search and its caches. Start with `searcher.py`, which tries the caches, and then `pipeline.py`."""
