"""Binds the port, and configures the workers that serve on it."""

import os
import socket
import tempfile
from collections.abc import Callable
from functools import partial

import uvicorn
from fastapi import FastAPI
from prometheus_client.multiprocess import mark_process_dead

from db_triggers.errors import InputError, first_line
from retrieval.apps.http.access import TOKEN_VARIABLE
from retrieval.apps.http.protocol import BoundedProtocol
from retrieval.apps.http.routes import make_app
from retrieval.apps.http.supervisor import Supervisor, load_app
from retrieval.apps.http.tokens import TokenFile
from retrieval.apps.http.worker import TIME_LIMIT, Worker
from retrieval.settings import Settings

# A worker is killed once it has been frozen this long. On SIGHUP, a new one has as long to get ready.
FROZEN_SECONDS = 30

_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"stderr": {"class": "logging.StreamHandler"}},
    "loggers": {
        "pgfresh": {"handlers": ["stderr"], "level": "INFO"},
        "uvicorn": {"handlers": ["stderr"], "level": "WARNING"},
    },
}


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


def supervise(
    app_factory: Callable[[], FastAPI],
    listening: socket.socket,
    workers: int,
    on_death: Callable[[int], object] = lambda pid: None,
    on_reload: Callable[[], object] = lambda: None,
) -> None:
    """Runs until SIGINT or SIGTERM. `app_factory` is pickled anew for each worker, and called there."""
    config = uvicorn.Config(
        partial(load_app, app_factory),
        factory=True,
        workers=workers,
        timeout_worker_healthcheck=FROZEN_SECONDS,
        http=BoundedProtocol,
        lifespan="on",
        ws="none",
        log_config=_LOGGING,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=int(TIME_LIMIT) + 1,
    )
    Supervisor(config, listening, on_death, on_reload).run()


def serve(
    settings: Settings,
    listening: socket.socket,
    workers: int,
    *,
    sync: bool = False,
    tokens: TokenFile | None = None,
) -> None:
    with tempfile.TemporaryDirectory(prefix="pgfresh-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        app_factory = partial(_worker_app, settings, sync, tokens)
        supervise(app_factory, listening, workers, mark_process_dead, tokens.read if tokens else lambda: None)


def _worker_app(settings: Settings, sync: bool, tokens: TokenFile | None) -> FastAPI:
    """Reads no file, so that a worker can be replaced while .env or the token file is being edited."""
    pinned = tokens.pins if tokens else None
    return make_app(Worker(settings, syncs=sync), os.environ.get(TOKEN_VARIABLE), pinned)
