"""The local server, and the test support that stands on it, with real processes."""

import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import asyncpg
import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from db_triggers.errors import InputError, PgfreshError
from retrieval.apps.local_postgres import LocalServer, default_server, throwaway_server
from tests.support.pgbouncer import pgbouncer
from tests.support.proxy import Proxy
from tests.support.standby import standby
from tests.support.urls import with_parts
from tests.support.waiting import wait_until


def value(url, query):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(query)
        return cursor.fetchone()[0] if cursor.description else None


def heard(connection):
    connection.execute("SELECT 1")
    return [notification.payload for notification in connection.notifies(timeout=0)]


@pytest.fixture(scope="module")
def server(postgres_version):
    with throwaway_server(version=postgres_version) as server:
        value(server.url, "CREATE TABLE kept AS SELECT 7 AS n")
        yield server


async def test_both_drivers_connect_and_there_is_no_tcp(server):
    assert value(server.url, "SHOW listen_addresses") == ""
    connection = await asyncpg.connect(server.url)
    assert await connection.fetchval("SELECT lower('É')") == "é"
    await connection.close()


def test_a_vanished_socket_folder_comes_back(server):
    url = server.url
    shutil.rmtree(conninfo_to_dict(url)["host"])
    assert server.start() == url
    assert value(url, "TABLE kept") == 7


def test_a_killed_server_starts_again(server):
    os.kill(int((server.data / "postmaster.pid").read_text().split()[0]), signal.SIGKILL)
    wait_until(lambda: not server.running)
    assert value(server.start(), "TABLE kept") == 7


def test_a_reused_pid_is_left_alone(server):
    rest = (server.data / "postmaster.pid").read_text().partition("\n")[2]
    server.stop()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        (server.data / "postmaster.pid").write_text(f"{bystander.pid}\n{rest}")
        assert value(server.start(), "TABLE kept") == 7
        assert bystander.poll() is None


def test_the_data_decides_the_version(server):
    assert LocalServer(server.folder).bin == server.bin
    with pytest.raises(InputError, match="not 99"):
        _ = LocalServer(server.folder, version=99).bin


def test_a_failed_start_names_the_cause(server):
    server.stop()
    with pytest.raises(PgfreshError, match=r"did not start.*work_mem"):
        LocalServer(server.folder, settings={"work_mem": "much"}).start()
    assert value(server.start(), "TABLE kept") == 7


def test_racing_processes_share_one_server_that_outlives_them(tmp_path, monkeypatch):
    monkeypatch.setenv("PGFRESH_HOME", str(tmp_path / ("a long home " * 15)))
    code = "from retrieval.apps.local_postgres import *; print(default_server().start())"
    environment = os.environ | {"PGPORT": "1", "PGDATA": "/nowhere", "PGUSER": "none"}

    def start(_):
        return subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).strip()

    try:
        with ThreadPoolExecutor() as pool:
            (url,) = set(pool.map(start, range(3)))
        assert value(url, "SELECT 1") == 1
    finally:
        default_server().destroy()


def test_ctrl_c_during_initdb_leaves_nothing(tmp_path):
    code = "from retrieval.apps.local_postgres import *\nwith throwaway_server(): input()"
    with subprocess.Popen(
        [sys.executable, "-c", f"import signal; signal.signal(2, signal.default_int_handler)\n{code}"],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdin=subprocess.PIPE,
    ) as process:
        (stage,) = wait_until(lambda: list(tmp_path.glob("*/cluster/initdb-*/data")), timeout=120)
        cluster = stage.parent.parent.resolve()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) != 0
    assert not cluster.exists()
    assert not list(tmp_path.iterdir())


def test_tcp_needs_the_password_and_keeps_its_url(own_server):
    url = own_server.url
    assert own_server.restart() == url
    with pytest.raises(psycopg.OperationalError, match="password"):
        value(with_parts(url, password="wrong"), "SELECT 1")
    data = own_server.data
    own_server.destroy()
    assert not own_server.running
    assert not data.exists()


def test_a_clone_has_its_templates_tables_and_an_ordinary_owner(databases, dsn):
    value(dsn, "CREATE TABLE t AS SELECT 1")
    clone = databases.create(template=dsn)
    assert value(clone, "TABLE t") == 1
    assert value(clone, "SHOW is_superuser") == "off"
    assert value(databases.as_superuser(clone), "SHOW is_superuser") == "on"


def test_the_proxy_drops_holds_and_severs(server):
    with Proxy(server.url) as proxy, psycopg.connect(proxy.url, autocommit=True) as connection:
        connection.execute("LISTEN c")
        proxy.drop_notifications = True
        connection.execute("NOTIFY c, 'dropped'")
        proxy.drop_notifications = False
        proxy.hold_notifications()
        connection.execute("NOTIFY c, 'held'")
        assert heard(connection) == []
        proxy.release_notifications()
        assert heard(connection) == ["held"]
        assert proxy.queries == 5
        proxy.sever()
        with pytest.raises(psycopg.OperationalError):
            connection.execute("SELECT 1")


def test_the_proxy_freezes_old_and_new_connections(dsn):
    with ThreadPoolExecutor() as pool, Proxy(dsn) as proxy, psycopg.connect(proxy.url) as connection:
        proxy.freeze()
        old = pool.submit(lambda: connection.execute("SELECT 1").fetchone()[0])
        new = pool.submit(value, proxy.url, "SELECT 2")
        with pytest.raises(TimeoutError):
            new.result(0.2)
        assert not old.done()
        proxy.thaw()
        assert (old.result(10), new.result(10)) == (1, 2)


@pytest.mark.parametrize(("mode", "expected"), [("session", ["x"]), ("transaction", [])])
def test_pgbouncer_delivers_notifications_only_in_session_mode(dsn, db, mode, expected):
    with pgbouncer(dsn, mode) as url, psycopg.connect(url, autocommit=True) as connection:
        connection.execute("LISTEN c")
        db.execute("NOTIFY c, 'x'")
        assert [
            n.payload for n in connection.notifies(timeout=10 if expected else 0.2, stop_after=1)
        ] == expected


def test_a_paused_standby_lags(own_server):
    with standby(own_server) as replica:
        replica.pause()
        value(own_server.url, "CREATE TABLE late AS SELECT 1")
        assert value(replica.url, "SELECT to_regclass('late')") is None
        replica.resume()
        replica.catch_up()
        assert value(replica.url, "TABLE late") == 1
