"""The example apps, run as their README runs them."""

import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from pgfresh import Watch, install_sql
from tests.support.waiting import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"
MAX_STALENESS = 1.0
APPS = {
    "fastapi": ("uvicorn fastapi_app:app --fd {fd}", 1),
    "flask": ("gunicorn --preload --workers 2 flask_app:app --bind fd://{fd}", 2),
}


@contextmanager
def serving(command, dsn, home):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        process = subprocess.Popen(
            [sys.executable, "-m", *command.format(fd=server.fileno()).split()],
            cwd=EXAMPLES,
            env=os.environ | {"DATABASE_URL": dsn, "HOME": str(home)},
            pass_fds=[server.fileno()],
        )
    closing = {"Connection": "close"}  # so that any worker may take the next request
    with process, httpx.Client(base_url=url, headers=closing, timeout=30, trust_env=False) as client:
        try:
            yield client
        finally:
            process.terminate()


def ask_every_worker(client, workers, shop):
    """The set of prices that they give for tea."""
    answers = []

    def all_have_answered():
        with ThreadPoolExecutor(4) as pool:  # a busy worker leaves requests to the others
            responses = pool.map(client.get, [f"/shops/{shop}/prices/tea"] * 4)
            answers.extend(response.raise_for_status().json() for response in responses)
        return len({answer["worker"] for answer in answers}) == workers

    wait_until(all_have_answered, timeout=30)
    return {answer["price_cents"] for answer in answers}


@pytest.fixture(autouse=True)
def products(db):
    for statement in [
        (EXAMPLES / "schema.sql").read_text(),
        *install_sql(Watch("products", via="log", scope="shop_id")),
    ]:
        db.execute(statement)


def test_server_sent_events(dsn, db, tmp_path):
    with (
        serving(APPS["fastapi"][0], dsn, tmp_path) as client,
        client.stream("GET", "/shops/1/events") as sent,
    ):
        events = (json.loads(line.removeprefix("data: ")) for line in sent.iter_lines() if line)
        assert next(events)["tea"] == 450
        db.execute("UPDATE products SET price_cents = 475 WHERE shop_id = 1 AND sku = 'tea'")
        assert next(events)["tea"] == 475


@pytest.mark.parametrize("app", APPS)
def test_every_worker_serves_hits_and_follows_a_plain_sql_write(app, dsn, db, tmp_path):
    command, workers = APPS[app]
    db.execute(f"ALTER DATABASE {db.info.dbname} SET lock_timeout = '200ms'")
    with serving(command, dsn, tmp_path) as client:
        assert ask_every_worker(client, workers, shop=1) == {450}
        assert ask_every_worker(client, workers, shop=2) == {500}

        db.execute("UPDATE products SET price_cents = 475 WHERE shop_id = 1 AND sku = 'tea'")
        deadline = time.monotonic() + MAX_STALENESS
        while True:
            late = time.monotonic() > deadline
            if ask_every_worker(client, workers, shop=1) == {475}:
                break
            assert not late

        def prices():
            return [ask_every_worker(client, workers, shop) for shop in (1, 2)]

        def prices_from_memory():
            """A worker may have been asked too seldom so far to have stored both."""
            prices()
            with db.transaction(), suppress(httpx.HTTPStatusError):
                db.execute("LOCK TABLE products")  # so that a miss fails
                return prices()

        assert wait_until(prices_from_memory, timeout=60) == [{475}, {500}]
        assert client.get("/stats").json()["hits"] > 0
        assert client.get("/shops/1/prices/cocoa").status_code == 404
