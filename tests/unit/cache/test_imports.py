"""The cache is light to import."""

import subprocess
import sys


def test_it_loads_no_heavy_library_and_starts_no_thread():
    script = """
import sys, threading, db_triggers, retrieval.cache
retrieval.cache.cached(db_triggers.Listener("dbname=unused"), "products")(lambda: None)
heavy = {"numpy", "sqlalchemy", "alembic", "pydantic", "fastembed"}
print(threading.active_count(), *heavy & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["1"]
