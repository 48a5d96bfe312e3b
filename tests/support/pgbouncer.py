"""Run a real PgBouncer in front of a test database."""

import os
import shutil
import signal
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
    with PgBouncer(dsn, pool_mode=mode, **settings) as pooler:
        yield pooler.url


class PgBouncer:
    """A context manager. Connect to `url`."""

    def __init__(self, dsn, **settings):
        self._dsn = dsn
        self._settings = {"listen_port": free_port(), "pool_mode": "transaction", **settings}
        self._account = Account.for_server()
        self._process = None
        self.url = with_parts(dsn, host="127.0.0.1", port=self._settings["listen_port"])

    def __enter__(self):
        # Not TMPDIR, which `nobody` may be unable to enter.
        self._folder = Path(tempfile.mkdtemp(prefix="pgfresh-pgbouncer-", dir="/tmp"))
        try:
            self._configure()
            self.restart()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info):
        self._kill()
        shutil.rmtree(self._folder)

    def restart(self):
        program = shutil.which("pgbouncer", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
        assert program, "These tests need PgBouncer: apt-get install pgbouncer, or brew install pgbouncer."
        self._kill()
        command, log = [program, self._folder / "pgbouncer.ini"], self._folder / "log"
        with log.open("wb") as output:
            self._process = subprocess.Popen(command, stderr=output, **self._account.process_options())
        wait_until(lambda: self._process.poll() is not None or "process up" in log.read_text())
        assert self._process.poll() is None, log.read_text()

    def retarget(self, dsn):
        """Send its clients' next transactions to another server, as after a failover."""
        self._dsn = dsn
        self._configure()
        self._process.send_signal(signal.SIGHUP)

    @contextmanager
    def paused(self):
        """Closes its connections to the server, and has clients wait."""
        self._process.send_signal(signal.SIGUSR1)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGUSR2)

    def _kill(self):
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    def _configure(self):
        upstream = conninfo_to_dict(self._dsn)
        config, users = self._folder / "pgbouncer.ini", self._folder / "users.txt"
        settings = {
            "listen_addr": "127.0.0.1",
            "unix_socket_dir": "",
            "auth_type": "scram-sha-256" if "password" in upstream else "trust",
            "auth_file": users,
            **self._settings,
        }
        server = f"host={upstream['host']} port={upstream.get('port', 5432)}"
        lines = [
            "[databases]",
            f"{upstream['dbname']} = {server}",  # a reload may leave the pools of a "*" where they were
            "[pgbouncer]",
        ]
        config.write_text("\n".join([*lines, *(f"{key} = {value}" for key, value in settings.items()), ""]))
        users.write_text(f'"{upstream["user"]}" "{upstream.get("password", "")}"\n')
        for path in (config, users, self._folder):
            self._account.take(path)
