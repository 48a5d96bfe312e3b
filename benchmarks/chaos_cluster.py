"""The servers of a chaos run: a primary, its standby, PgBouncer, and a proxy for each listener."""

from contextlib import ExitStack
from pathlib import Path

import psycopg

from benchmarks.common import execute
from retrieval.apps.local_postgres import LocalServer
from tests.support.pgbouncer import PgBouncer
from tests.support.proxy import Proxy
from tests.support.standby import Standby, standby
from tests.support.waiting import wait_until

# Each promotion adds this to every version, with no write. So what the old primary said is then stale,
# whether or not the new one lost it.
EPOCH = 1_000_000
VERSION = "version + current_setting('chaos.epoch')::bigint"


def address(folder: Path, name: str) -> str:
    """Today's URL of the "primary", the "standby" or the "pooler", as a name server would give it."""
    return (folder / f"{name}.url").read_text()


class Cluster:
    def __init__(self, server: LocalServer, folder: Path, stack: ExitStack) -> None:
        self.server, self.url, self.epoch = server, server.url, 0
        self.links: list[Proxy] = []
        self._direct_links: list[Proxy] = []
        self._folder, self._stack = folder, stack
        # A standby inherits these, and so finds its restarted primary again at once.
        quick = {"wal_retrieve_retry_interval": "100ms", "wal_keep_size": "128MB"}
        _configure(server, self.url, {**quick, "chaos.epoch": "0"})
        self.pooler = stack.enter_context(PgBouncer(self.url, server_login_retry=0, server_round_robin=1))
        self._publish("primary", self.url)
        self._publish("pooler", self.pooler.url)
        self._add_standby(server)

    def link(self, *, pooled: bool) -> str:
        """A URL for one listener."""
        self.links.append(link := self._stack.enter_context(Proxy(self.pooler.url if pooled else self.url)))
        if not pooled:
            self._direct_links.append(link)
        return link.url

    def cut_off_standby(self) -> None:
        _configure(self.standby.server, self.standby.url, {"primary_conninfo": ""})

    def promote(self) -> None:
        """The primary dies. PgBouncer keeps its clients, who see no new connection."""
        self.server.stop("immediate")
        self._retired = self.server
        self.server, self.url, self.epoch = self.standby.server, self.standby.url, self.epoch + EPOCH
        _configure(self.server, self.url, {"chaos.epoch": str(self.epoch)})
        execute(self.url, "SELECT pg_promote(wait => false)")
        wait_until(lambda: not _ask(self.url, "SELECT pg_is_in_recovery()"))
        self._publish("primary", self.url)
        self.pooler.retarget(self.url)
        for link in self._direct_links:
            link.retarget(self.url)

    def replace_standby(self) -> None:
        self._retired.destroy()
        self._add_standby(self.standby)

    def _add_standby(self, primary: LocalServer | Standby) -> None:
        self.standby = self._stack.enter_context(standby(primary))
        self._publish("standby", self.standby.url)

    def _publish(self, name: str, url: str) -> None:
        (draft := self._folder / "draft").write_text(url)
        draft.replace(self._folder / f"{name}.url")


def _configure(server: LocalServer, url: str, settings: dict[str, str]) -> None:
    # ALTER SYSTEM takes no made-up setting before PostgreSQL 17.
    with (server.data / "postgresql.auto.conf").open("a") as file:
        file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())
    execute(url, "SELECT pg_reload_conf()")
    name, value = list(settings.items())[-1]
    wait_until(lambda: _ask(url, f"SELECT current_setting('{name}', true)") == value)


def _ask(url: str, query: str) -> object:
    with psycopg.connect(url) as connection:
        return connection.execute(query.encode()).fetchone()[0]
