"""Run a real PgBouncer in front of a test database."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict

from retrieval.apps.local_postgres.account import Account
from retrieval.apps.local_postgres.endpoint import free_port
from tests.support.urls import with_parts
from tests.support.waiting import wait_until


@contextmanager
def pgbouncer(dsn, mode="transaction", **settings):
    """Yield the URL of `dsn` through a pool in "transaction" or "session" mode."""
    program = shutil.which("pgbouncer", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    assert program, "These tests need PgBouncer: apt-get install pgbouncer, or brew install pgbouncer."
    upstream = conninfo_to_dict(dsn)
    account = Account.for_server()
    port = free_port()
    # Not TMPDIR, which `nobody` may be unable to enter.
    with tempfile.TemporaryDirectory(prefix="pgfresh-pgbouncer-", dir="/tmp") as name:
        config, users, log = (Path(name, file) for file in ("pgbouncer.ini", "users.txt", "log"))
        settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": port,
            "unix_socket_dir": "",
            "auth_type": "scram-sha-256" if "password" in upstream else "trust",
            "auth_file": users,
            "pool_mode": mode,
            **settings,
        }
        lines = [
            "[databases]",
            f"* = host={upstream['host']} port={upstream.get('port', 5432)}",
            "[pgbouncer]",
        ]
        config.write_text("\n".join([*lines, *(f"{key} = {value}" for key, value in settings.items()), ""]))
        users.write_text(f'"{upstream["user"]}" "{upstream.get("password", "")}"\n')
        with log.open("wb") as output:
            for path in (config, users, Path(name)):
                account.take(path)
            process = subprocess.Popen([program, config], stderr=output, **account.process_options())
        try:
            wait_until(lambda: process.poll() is not None or "process up" in log.read_text())
            assert process.poll() is None, log.read_text()
            yield with_parts(dsn, host="127.0.0.1", port=port)
        finally:
            process.kill()
            process.wait()
