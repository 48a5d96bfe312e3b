"""Create, start and stop the private server."""

import os
import re
import secrets
import shlex
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Literal

from db_triggers.errors import InputError, PgfreshError, first_line
from retrieval.apps.local_postgres import folders
from retrieval.apps.local_postgres.account import Account, require_supported_system
from retrieval.apps.local_postgres.binaries import find_binaries, silent
from retrieval.apps.local_postgres.endpoint import Endpoint, free_port
from retrieval.apps.local_postgres.postmaster import find_postmaster, remove_stale_pid_file

StopMode = Literal["smart", "fast", "immediate"]

_STOP_SIGNALS = {"smart": "SIGTERM", "fast": "SIGINT", "immediate": "SIGQUIT"}
_PATIENCE_SECONDS = 60
_LOCALE = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"  # older macOS lacks C.UTF-8


class LocalServer:
    """A server that lives in `folder` and outlives this process.

    `tcp` and `settings` take effect when the server starts; one that already runs is used as it is.
    """

    def __init__(
        self,
        folder: Path,
        *,
        version: int | None = None,
        tcp: bool = False,
        settings: Mapping[str, str] | None = None,
        report: Callable[[str], None] = silent,
    ) -> None:
        self.folder = folder.absolute()
        self._version = version
        self._tcp = tcp
        self._settings = dict(settings or {})
        self._report = report
        self._cluster = self.folder / "cluster"  # the only part that the server's account may write
        self._endpoint_file = self.folder / "endpoint.json"
        self._log = self.folder / "server.log"

    @property
    def data(self) -> Path:
        return self._cluster.resolve() / "data"

    @property
    def running(self) -> bool:
        with self._explained():
            return find_postmaster(self.data) is not None

    @property
    def url(self) -> str:
        if endpoint := Endpoint.load(self._endpoint_file):
            return endpoint.url
        raise PgfreshError(f"The local server in {self.folder} has no URL yet; start it first.")

    @cached_property
    def bin(self) -> Path:
        """The programs of the major version that made the data, since no other can read it."""
        version = self._version
        with suppress(FileNotFoundError):
            version = int((self.data / "PG_VERSION").read_text())
        if self._version not in (None, version):
            raise InputError(
                f"{self.folder} holds data of PostgreSQL {version}, not {self._version}; use another folder."
            )
        return find_binaries(version=version, report=self._report)

    def start(self) -> str:
        """Start the server unless it runs, and return its URL."""
        with self._exclusive():
            if not self._serving():
                self._stop("fast")  # it may still be running, after its socket was deleted
                endpoint = self._choose_endpoint()
                if not self.data.exists():
                    self._create(endpoint.password)
                self._launch(endpoint)
            return self.url

    def stop(self, mode: StopMode = "fast") -> None:
        if mode not in _STOP_SIGNALS:
            raise InputError(f"{mode!r} is not a way to stop; use one of {', '.join(_STOP_SIGNALS)}.")
        if self.folder.exists():
            with self._exclusive():
                self._stop(mode)

    def restart(self) -> str:
        self.stop()
        return self.start()

    def destroy(self) -> None:
        """Stop the server and delete its data, wherever that lies."""
        if not self.folder.exists():
            return
        with self._exclusive():
            self._stop("immediate")
            endpoint = Endpoint.load(self._endpoint_file)
            if endpoint and folders.is_private(Path(endpoint.socket_folder), self._account):
                shutil.rmtree(endpoint.socket_folder)
            if self._cluster.exists():
                shutil.rmtree(self._cluster.resolve())
            for path in (self._cluster, self._endpoint_file, self._log):
                path.unlink(missing_ok=True)

    @cached_property
    def _account(self) -> Account:
        return Account.for_server()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise PgfreshError(
                f"Cannot keep a local server in {self.folder} ({first_line(error)}); "
                "set PGFRESH_HOME to a folder of your own, or set DATABASE_URL."
            ) from error

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        with self._explained():
            folders.make_folder(self.folder, self._account)
            with folders.locked(self.folder / "lock"):
                yield

    def _serving(self) -> bool:
        self._wait(lambda: not (found := find_postmaster(self.data)) or found.ready, "is not ready")
        endpoint = Endpoint.load(self._endpoint_file)
        return (
            self.running
            and endpoint is not None
            and folders.is_private(Path(endpoint.socket_folder), self._account)
            and endpoint.socket.exists()
        )

    def _choose_endpoint(self) -> Endpoint:
        old = Endpoint.load(self._endpoint_file)
        endpoint = Endpoint(
            socket_folder=str(folders.socket_folder(Path(old.socket_folder) if old else None, self._account)),
            tcp_port=((old.tcp_port if old else None) or free_port()) if self._tcp else None,
            password=old.password if old else secrets.token_hex(16),
        )
        endpoint.save(self._endpoint_file)
        return endpoint

    def _make_cluster_folder(self) -> Path:
        if not self._cluster.exists():
            self._cluster.unlink(missing_ok=True)  # a link whose target is gone
            if self._account.can_enter(self.folder):
                self._cluster.mkdir(0o700)
            else:
                folders.make_folder(folders.SYSTEM_DATA, self._account)
                elsewhere = tempfile.mkdtemp(prefix="cluster-", dir=folders.SYSTEM_DATA)
                self._cluster.symlink_to(elsewhere)
                self._report(f"The server runs as 'nobody', so its data is kept in {elsewhere}.")
        cluster = self._cluster.resolve()
        self._account.take(cluster)
        return cluster

    def _create(self, password: str) -> None:
        """Run initdb in another folder and rename it, so that a half-made data folder is never seen."""
        initdb = self.bin / "initdb"
        cluster = self._make_cluster_folder()
        for leftover in cluster.glob("initdb-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        stage = Path(tempfile.mkdtemp(prefix="initdb-", dir=cluster))
        with (stage / "password").open("x") as file:  # "x" follows no link that `nobody` may have put here
            file.write(password)
            os.fchown(file.fileno(), self._account.uid, -1)
        self._account.take(stage)
        result = self._account.run(
            initdb,
            f"--pgdata={stage / 'data'}",
            f"--pwfile={stage / 'password'}",
            "--username=postgres",
            "--encoding=UTF8",
            f"--locale={_LOCALE}",
            "--auth-local=trust",  # the socket's folder is private
            "--auth-host=scram-sha-256",
            *(["--no-sync"] if self._settings.get("fsync") == "off" else []),
        )
        if result.returncode == 0:
            (stage / "data").rename(self.data)
        shutil.rmtree(stage)
        if result.returncode != 0:
            raise PgfreshError(
                f"Cannot create the local server ({_cause(result.stdout)}); fix that, or set DATABASE_URL."
            )

    def _launch(self, endpoint: Endpoint) -> None:
        settings = {**self._settings, **endpoint.settings}
        options = shlex.join(f"--{name}={value}" for name, value in settings.items())
        command = (self.bin / "pg_ctl", "start", "-s", "-t", str(_PATIENCE_SECONDS), "-D", self.data)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            remove_stale_pid_file(self.data)
            Path(f"{endpoint.socket}.lock").unlink(missing_ok=True)
            with open(self._log, "ab", opener=folders.open_private) as log:
                begins = log.tell()
                if self._account.run(*command, "-o", options, log=log).returncode == 0:
                    return
            output = self._log.read_bytes()[begins:].decode(errors="replace")
            # The backends of a killed server take a moment to notice and leave.
            if "is still in use" not in output or time.monotonic() > deadline:
                raise PgfreshError(f"The local server did not start ({_cause(output)}); see {self._log}.")
            time.sleep(0.1)

    def _stop(self, mode: StopMode) -> None:
        if postmaster := find_postmaster(self.data):
            with suppress(ProcessLookupError):
                os.kill(postmaster.pid, signal.Signals[_STOP_SIGNALS[mode]])
            self._wait(lambda: not self.running, "has not stopped")

    def _wait(self, done: Callable[[], bool], problem: str) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not done():
            if time.monotonic() > deadline:
                raise PgfreshError(
                    f"The local server {problem} after {_PATIENCE_SECONDS} s; see {self._log}."
                )
            time.sleep(0.01)


def _cause(output: str) -> str:
    found = re.search(r"(?:FATAL|PANIC|error): +(.+)", output)
    return found[1] if found else output.strip().rpartition("\n")[2] or "no message"


def default_server(*, report: Callable[[str], None] = silent) -> LocalServer:
    """The user's persistent server, under PGFRESH_HOME or else XDG_DATA_HOME. It is not started."""
    return LocalServer(folders.home_folder() / "postgres", report=report)


@contextmanager
def throwaway_server(
    *,
    version: int | None = None,
    tcp: bool = False,
    settings: Mapping[str, str] | None = None,
    report: Callable[[str], None] = silent,
) -> Iterator[LocalServer]:
    """A started server, with fsync off, of which nothing remains afterwards."""
    require_supported_system()
    with tempfile.TemporaryDirectory(prefix="pgfresh-server-") as name:
        folder = Path(name)
        folder.chmod(0o711)  # lets `nobody` through; everything inside is private
        settings = {"fsync": "off", **(settings or {})}
        server = LocalServer(folder, version=version, tcp=tcp, settings=settings, report=report)
        try:
            server.start()
            yield server
        finally:
            server.destroy()
