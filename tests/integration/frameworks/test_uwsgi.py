"""uWSGI loads the application, which runs queries, and then forks without telling Python."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from db_triggers.watches import installation
from pgfresh import Watch
from tests.support.waiting import wait_until

APPLICATION = """
import json, os, threading
from sqlalchemy import create_engine, text
import pgfresh, pgfresh.sqlalchemy

engine = create_engine(os.environ["DATABASE_URL"].replace("postgresql:", "postgresql+psycopg:"))
cache = pgfresh.sqlalchemy.attach(engine)

def query():
    with engine.connect() as connection:
        return connection.scalar(text("SELECT price FROM products"))

function = pgfresh.cached(cache.listener)(query)
cache.listener.start()
for _ in range(5):
    assert query() == function() == 10
engine.dispose()
threads_at_fork = threading.active_count()

def application(environ, start_response):
    with pgfresh.fresh():
        before = cache.stats()["hits"], function.stats()["hits"]
        prices = [query(), function()]
    hit = cache.stats()["hits"] > before[0] and function.stats()["hits"] > before[1]
    start_response("200 OK", [])
    return [json.dumps(dict(pid=os.getpid(), prices=prices, hit=hit, threads=threads_at_fork)).encode()]
"""


@contextmanager
def uwsgi(folder, dsn, *options):
    (folder / "site_under_test.py").write_text(APPLICATION)
    with socket.create_server(("127.0.0.1", 0)) as listening, (folder / "log").open("w") as log:
        command = [Path(sys.executable).with_name("uwsgi"), "--http-socket", f"fd://{listening.fileno()}"]
        command += [
            "--virtualenv",
            sys.prefix,
            "--module",
            "site_under_test",
            "--need-app",
            "--processes",
            "2",
        ]
        with subprocess.Popen(
            [*command, *options],
            cwd=folder,
            env=os.environ | {"DATABASE_URL": dsn},
            pass_fds=[listening.fileno()],
            stderr=log,
            start_new_session=True,
        ) as server:
            try:
                yield f"http://127.0.0.1:{listening.getsockname()[1]}"
            finally:
                os.killpg(server.pid, signal.SIGKILL)
                print((folder / "log").read_text())


@pytest.mark.parametrize("options", [["--master", "--threads", "2"], []], ids=["master", "no master"])
def test_every_worker_hits_and_stays_fresh(tmp_path, dsn, db, options):
    db.execute("CREATE TABLE products AS SELECT 10 AS price")
    installation.install(db, Watch("products", via="log"))
    with uwsgi(tmp_path, dsn, *options) as url, httpx.Client(trust_env=False, timeout=30) as client:
        for price in (10, 11):
            db.execute("UPDATE products SET price = %s", [price])
            hitting = set()

            def both_hit(price=price, hitting=hitting):
                answer = client.get(url).json()
                assert (answer["prices"], answer["threads"]) == ([price, price], 1)
                hitting.update([answer["pid"]] * answer["hit"])
                return len(hitting) == 2

            wait_until(both_hit, timeout=30)
    assert "Not " not in (tmp_path / "log").read_text()
