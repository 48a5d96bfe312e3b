"""Make a real streaming standby of a local server."""

import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import psycopg
from psycopg.conninfo import conninfo_to_dict

from retrieval.apps.local_postgres import LocalServer
from retrieval.apps.local_postgres.account import Account
from tests.support.urls import with_parts
from tests.support.waiting import wait_until


@dataclass
class Standby:
    """Once promoted, it can be the primary of another."""

    primary: "LocalServer | Standby"
    server: LocalServer

    @cached_property
    def url(self):
        return self.url_for(self.primary.url)

    @property
    def bin(self):
        return self.server.bin

    def url_for(self, dsn):
        """The same database and role as the primary's `dsn`, on the standby."""
        address = conninfo_to_dict(self.server.url)
        return with_parts(dsn, host=address["host"], port=address["port"])

    def pause(self):
        _value(self.url, "SELECT pg_wal_replay_pause()")
        wait_until(lambda: _value(self.url, "SELECT pg_get_wal_replay_pause_state()") == "paused")

    def resume(self):
        _value(self.url, "SELECT pg_wal_replay_resume()")

    def catch_up(self):
        """Wait until all that the primary has committed is visible here."""
        # This commit flushes the asynchronous ones before it, such as that of a listener's probe.
        _value(self.primary.url, "SELECT pg_logical_emit_message(true, 'flush', '')")
        position = _value(self.primary.url, "SELECT pg_current_wal_flush_lsn()")
        wait_until(lambda: _value(self.url, "SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", [position]))


@contextmanager
def standby(primary):
    account = Account.for_server()
    # Not TMPDIR, which `nobody` may be unable to enter.
    with tempfile.TemporaryDirectory(prefix="pgfresh-standby-", dir="/tmp") as name:
        Path(name).chmod(0o711)
        connections = _value(primary.url, "SHOW max_connections")  # a standby may not have fewer
        server = LocalServer(Path(name), tcp=True, settings={"fsync": "off", "max_connections": connections})
        server.data.parent.mkdir(0o700)
        account.take(server.data.parent)
        try:
            options = ("--write-recovery-conf", "--checkpoint=fast", "--no-sync")
            copy = account.run(primary.bin / "pg_basebackup", "-d", primary.url, "-D", server.data, *options)
            assert copy.returncode == 0, copy.stdout
            server.start()
            yield Standby(primary, server)
        finally:
            server.destroy()


def _value(url, query, parameters=None):
    with psycopg.connect(url, autocommit=True) as connection:
        return connection.execute(query, parameters).fetchone()[0]
