"""Starting and stopping the server, its token, its workers, and a database that goes away."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from db_triggers.errors import InputError
from retrieval.apps.http.access import check_exposure
from tests.integration.serving.service import LAYER, keys, serving
from tests.support.knowledge import add
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

TOKEN = "a-token-for-tests"
HITS, MISSES = ("pgfresh_cache_hits_total", "results"), ("pgfresh_cache_misses_total", "results")


@pytest.fixture(autouse=True)
def _no_ambient_token(monkeypatch):
    monkeypatch.delenv("PGFRESH_TOKEN", raising=False)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "0", "192.0.2.1", "localhost.site.example"])
def test_only_loopback_goes_without_a_token(host):
    check_exposure(host, TOKEN)
    for token in (None, ""):
        with pytest.raises(InputError, match="Set PGFRESH_TOKEN"):
            check_exposure(host, token)


def test_a_token_that_no_client_could_send_is_refused_and_not_shown():
    with pytest.raises(InputError, match="printable ASCII") as refusal:
        check_exposure("127.0.0.1", TOKEN + "\n")
    assert TOKEN not in str(refusal.value)


def test_the_refusal_comes_before_binding(cli):
    # The port is taken, so an attempt to bind would fail with the other message.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "Set PGFRESH_TOKEN" in cli("serve", "--host", "0.0.0.0", "--port", port, status=1).stderr
        assert "in use. Change --port" in cli("serve", "--port", port, status=1).stderr


def test_a_missing_extra_is_named(cli):
    script = "import sys; sys.modules['uvicorn'] = None; from pgfresh.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", script, "serve"], env=cli.env, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert done.stderr == "pgfresh: This command needs an extra; run: pip install 'pgfresh[server]'\n"


def test_a_token_guards_all_that_comes_from_the_database(cli, sql):
    add(sql, "leave", "Parental leave lasts sixteen weeks.")
    with serving(cli, PGFRESH_TOKEN=TOKEN, RETRIEVAL_CACHE_ENABLED="false") as service:
        for header in (None, "Bearer", "Bearer wrong", f"Bearer {TOKEN}x", f"Basic {TOKEN}", b"Bearer \xe9"):
            for method, path in (("GET", "/search?q=leave"), ("POST", "/search"), ("GET", "/metrics")):
                response = service.http.request(method, path, headers=header and {"Authorization": header})
                assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
        assert service.http.get("/healthz").json() == {"status": "bypassing", "reason": None}
        spec = service.http.get("/openapi.json").json()
        assert spec["paths"]["/search"]["get"]["security"] == [{"token": []}]

        service.http.headers.update({"Authorization": f"Bearer {TOKEN}", "Host": "search.example"})
        assert keys(service.search("leave")) == ["leave"]
        assert "RETRIEVAL_CACHE_ENABLED" in service.http.get("/healthz").json()["reason"]
    assert TOKEN not in service.log


def test_it_starts_without_the_database_and_follows_it_down_and_up(cli, sql, kb_dsn):
    add(sql, "leave", "Parental leave lasts sixteen weeks.")
    with Proxy(kb_dsn) as link:
        link.freeze()
        with serving(cli, "--database-url", link.url, RETRIEVAL_MAX_STALENESS_SECONDS="0.5") as service:
            link.thaw()
            wait_until(lambda: service.health() == "caching")
            service.warm("leave")

            link.freeze()
            wait_until(lambda: service.metrics()["pgfresh_lease_age_seconds",] > 0.5)
            with ThreadPoolExecutor(30) as pool:  # more than a worker has connections
                health, *searches = pool.map(service.http.get, ["/healthz"] + ["/search?q=leave"] * 29)
            assert (health.status_code, health.json()["status"]) == (503, "down")
            for response in searches:
                assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
                assert "The database did not answer" in response.json()["error"]  # so not the time limit

            link.sever()
            link.thaw()
            service.warm("leave")
            assert service.metrics()["pgfresh_reconnects_total",] >= 1

            sql.execute("ALTER TABLE kb_chunk DISABLE TRIGGER USER")
            wait_until(lambda: service.health() == "bypassing")
            assert "kb_chunk" in service.http.get("/healthz").json()["reason"]
            assert service.search("leave").headers[LAYER] == "database"
            metrics = service.metrics()
            assert metrics["pgfresh_cache_bypasses_total", "results", "triggers"] == 1
            assert metrics["pgfresh_cache_bypasses_total", "results", "listener"] >= 29

            sql.execute("DROP TABLE kb_entity CASCADE")
            response = service.search("leave")
            assert response.status_code == 503
            assert "pgfresh migrate" in response.json()["error"]
            assert service.health() == "down"


def is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def test_metrics_cover_all_workers_and_outlive_them(cli, sql, tmp_path_factory):
    add(sql, "leave", "Parental leave lasts sixteen weeks.")
    env = {"RETRIEVAL_MAX_STALENESS_SECONDS": "60", "TMPDIR": str(tmp_path_factory.mktemp("tmp"))}
    with serving(cli, workers=2, **env) as service:
        workers, layers = service.workers(2), []
        for paused in workers:  # so that the other one answers
            os.kill(paused, signal.SIGSTOP)
            try:
                layers += [service.search("leave").headers[LAYER] for _ in range(5)]
            finally:
                os.kill(paused, signal.SIGCONT)
        assert layers.count("database") == 2
        expected = (layers.count("cache"), layers.count("database"))
        for _ in range(5):
            before = service.metrics()
            assert (before[HITS], before[MISSES], before["pgfresh_workers",]) == (*expected, 2)

        os.kill(workers[0], signal.SIGSTOP)  # a scrape must not need an answer from each worker
        try:
            assert service.metrics()[HITS] == before[HITS]
        finally:
            os.kill(workers[0], signal.SIGKILL)
        wait_until(lambda: is_gone(workers[0]))
        service.workers(3)
        after = service.metrics()
        assert (after[HITS], after[MISSES], after["pgfresh_workers",]) == (*expected, 2)
        assert all(after[key] >= count for key, count in before.items() if key[0].endswith("_total"))
        assert after["pgfresh_cache_entries", "results"] == before["pgfresh_cache_entries", "results"] - 1

        service.process.kill()
        service.reader.join(30)  # the log ends when the last worker has gone
        with pytest.raises(httpx.ConnectError):
            service.health()


def test_signals_replace_add_and_remove_workers(cli):
    with serving(cli) as service:
        service.process.send_signal(signal.SIGHUP)
        first, second = service.workers(2)
        wait_until(lambda: is_gone(first))
        service.process.send_signal(signal.SIGTTIN)
        third = service.workers(3)[2]
        assert service.metrics()["pgfresh_workers",] == 2
        service.process.send_signal(signal.SIGTTOU)
        wait_until(lambda: is_gone(second) != is_gone(third) and service.metrics()["pgfresh_workers",] == 1)
    assert service.process.returncode == 0


def test_ctrl_c_waits_for_a_request_in_progress(cli, sql):
    add(sql, "leave", "Parental leave lasts sixteen weeks.")
    with serving(cli) as service, ThreadPoolExecutor(1) as client:
        with sql.transaction():
            sql.execute("LOCK kb_entity")
            reply = client.submit(service.search, "leave")
            wait_until(lambda: sql.execute("SELECT count(*) FROM pg_locks WHERE NOT granted").fetchone()[0])
            for pid in (service.process.pid, *service.workers(1)):  # as a terminal does
                os.kill(pid, signal.SIGINT)
            with pytest.raises(subprocess.TimeoutExpired):
                service.process.wait(1)
        assert keys(reply.result()) == ["leave"]
        assert service.process.wait(30) == 0


def supervised(folder, factory, frozen_seconds):
    """What a supervisor prints, whose worker evaluates `factory` to make its application."""
    (folder / "broken.py").write_text(f"import os, signal\ndef make(): {factory}\n")
    script = f"""
import broken, os, signal
from retrieval.apps.http import server
server.FROZEN_SECONDS = {frozen_seconds}
stop = lambda pid: (print("It has died."), os.kill(os.getpid(), signal.SIGTERM))
server.supervise(broken.make, server.bind("127.0.0.1", 0), 1, stop)
"""
    return subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)


def test_a_worker_that_cannot_start_stops_the_server(tmp_path):
    done = supervised(tmp_path, "1 / 0", 100)
    assert "ZeroDivisionError" in done.stderr
    assert "A worker could not start" in done.stderr


def test_a_frozen_worker_is_killed(tmp_path):
    done = supervised(tmp_path, "os.kill(os.getpid(), signal.SIGSTOP)", 3)
    assert (done.returncode, done.stdout) == (0, "It has died.\n")
