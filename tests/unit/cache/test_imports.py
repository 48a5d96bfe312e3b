"""The cache is light to import."""

import subprocess
import sys


def test_it_loads_no_heavy_library_and_starts_no_thread():
    script = """
import sys, threading, pgfresh
pgfresh.cached(pgfresh.Listener("dbname=unused"), "products")(lambda: None)
heavy = {"numpy", "sqlalchemy", "alembic", "pydantic", "fastembed", "django", "retrieval"}
print(threading.active_count(), *heavy & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["1"]
