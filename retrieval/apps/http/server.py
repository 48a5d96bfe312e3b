"""Binds the port, starts the workers, and replaces any that die."""

import json
import os
import socket
import tempfile
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from db_triggers.errors import InputError, PgfreshError, first_line
from retrieval.apps.http.access import TOKEN_VARIABLE
from retrieval.apps.http.protocol import BoundedProtocol
from retrieval.apps.http.routes import make_app
from retrieval.apps.http.worker import TIME_LIMIT, Worker
from retrieval.settings import Settings

# In the environment, since any user can read a process's arguments.
_ORDERS = "_PGFRESH_WORKER"
# The path of a Unix socket has about 100 bytes.
_MAX_TMPDIR = 55

_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"stderr": {"class": "logging.StreamHandler"}},
    "loggers": {
        "pgfresh": {"handlers": ["stderr"], "level": "INFO"},
        "uvicorn": {"handlers": ["stderr"], "level": "WARNING"},
    },
}


class _Supervisor(Multiprocess):
    def keep_subprocess_alive(self) -> None:
        # While we hold a worker's end of its pipe, its death during a ping shows only at the timeout.
        for process in self.processes:
            process.child_conn.close()
        super().keep_subprocess_alive()


def bind(host: str, port: int) -> socket.socket:
    address = "127.0.0.1" if host.lower() == "localhost" else host
    try:
        listening = socket.create_server(
            (address, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except (OSError, TypeError) as error:  # the second, for a name that cannot be encoded
        cause = first_line(error).partition(" (while")[0].rpartition("] ")[2]
        raise InputError(f"Cannot listen on {host}, port {port}: {cause}. Change --port or --host.") from None
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listening


def supervise(app_factory: str, listening: socket.socket, workers: int) -> None:
    """Runs until SIGINT or SIGTERM."""
    config = uvicorn.Config(
        app_factory,
        factory=True,
        workers=workers,
        http=BoundedProtocol,
        lifespan="on",
        ws="none",
        log_config=_LOGGING,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=int(TIME_LIMIT) + 1,
        timeout_worker_healthcheck=30,  # a busy machine takes its time over the imports
    )
    supervisor = _Supervisor(config, [listening])
    supervisor.run()
    if any(process.exitcode == STARTUP_FAILURE for process in supervisor.processes):
        raise PgfreshError("A worker could not start. Correct the error above.")


def serve(settings: Settings, listening: socket.socket, workers: int) -> None:
    short = len(os.fsencode(tempfile.gettempdir())) <= _MAX_TMPDIR
    with tempfile.TemporaryDirectory(prefix="pgfresh-", dir=None if short else "/tmp") as folder:
        os.environ[_ORDERS] = json.dumps({"settings": settings.model_dump(), "folder": folder})
        supervise(f"{__name__}:worker_app", listening, workers)


def worker_app() -> FastAPI:
    orders = json.loads(os.environ[_ORDERS])
    # Not read again, so that a worker's replacement is like it even if .env has changed.
    worker = Worker(Settings.model_construct(**orders["settings"]), Path(orders["folder"]))
    return make_app(worker, os.environ.get(TOKEN_VARIABLE))
