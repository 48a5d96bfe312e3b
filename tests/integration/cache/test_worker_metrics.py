"""Under gunicorn, any worker's scrape gives the sum over all of them, past and present."""

import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import urlopen

import pytest
from prometheus_client.parser import text_string_to_metric_families

from db_triggers.watches import pausing
from tests.support.shop import stock
from tests.support.waiting import wait_until

GUIDE = (Path(__file__).parents[3] / "docs/how-to/cache/monitoring.md").read_text()
SCRAPING, CONFIGURATION = re.findall(r"```python\n(.*?)```", GUIDE.split("## Add up")[1], re.DOTALL)[:2]
SITE = f"""
import os
from sqlalchemy import create_engine
from pgfresh import cached
from pgfresh.metrics import Collector
from pgfresh.sqlalchemy import attach

cache = attach(create_engine("postgresql+psycopg://"), listener=os.environ["DATABASE_URL"])

@cached(cache.listener, "products")
def price(): ...

@cached(cache.listener, "products", bypass=lambda: True)
def stock(): ...

{SCRAPING}
Collector(cache.listener, price)  # a second one counts nothing twice
stock()  # nor does a fork

def application(environ, start_response):
    start_response("200 OK", [])
    if environ["PATH_INFO"] == "/metrics":
        return [metrics()]
    price()
    return [b"%d" % os.getpid()]
"""


@pytest.mark.parametrize("options", [["--preload"], ["-k", "gevent"]], ids=["preload", "gevent"])
def test_they_add_up(tmp_path, dsn, db, options):
    stock(db, via="log")
    (tmp_path / "site_wsgi.py").write_text(SITE)
    (tmp_path / "gunicorn.conf.py").write_text(CONFIGURATION)
    (folder := tmp_path / "metrics").mkdir()
    env = os.environ | {"DATABASE_URL": dsn, "PROMETHEUS_MULTIPROC_DIR": str(folder)}
    served_by = []

    def get(path=""):
        with urlopen(f"http://127.0.0.1:{port.getsockname()[1]}/{path}", timeout=60) as response:
            return response.read().decode()

    def scrape():
        families = text_string_to_metric_families(get("metrics"))
        return {
            (s.name.removeprefix("pgfresh_"), *s.labels.values()): s.value
            for f in families
            for s in f.samples
        }

    def serve_some():
        with ThreadPoolExecutor(4) as clients:
            served_by.extend(clients.map(get, 12 * [""]))
        return len(set(served_by))

    def is_complete():
        found = scrape()
        calls = sum(found.get((f"cache_{name}_total", "price"), 0) for name in ("hits", "misses"))
        assert calls <= len(served_by)
        return calls == len(served_by) and found

    with socket.create_server(("127.0.0.1", 0)) as port, (tmp_path / "log").open("w+") as log:
        command = [sys.executable, "-m", "gunicorn", "-w", "2", "-b", f"fd://{port.fileno()}", *options]
        with subprocess.Popen(
            [*command, "site_wsgi"], pass_fds=[port.fileno()], stderr=log, cwd=tmp_path, env=env
        ) as server:
            try:
                wait_until(lambda: serve_some() == 2, timeout=60)
                serve_some()
                found = wait_until(is_complete)
                assert found["cache_hits_total", "price"] > 0
                assert found["cache_misses_total", "stock"] == (1 if "--preload" in options else 2)
                wait_until(lambda: scrape().get(("caching", "products")) == 1)
                assert scrape()["lease_age_seconds",] < 60

                served_by.append(get())
                os.kill(int(served_by[-1]), signal.SIGTERM)  # before its next regular write
                wait_until(lambda: not list(folder.glob(f"gauge_live*_{served_by[-1]}.db")), timeout=30)
                wait_until(lambda: serve_some() == 3, timeout=60)  # its replacement
                wait_until(is_complete)

                pausing.pause(db)
                wait_until(lambda: get() and scrape().get(("paused",)) == 1)
            finally:
                server.terminate()
        log.seek(0)
        assert "Traceback" not in log.read()
