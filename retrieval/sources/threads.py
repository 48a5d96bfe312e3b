"""Runs the blocking parts of sources from asyncio."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Concatenate, ParamSpec, TypeVar

import psycopg

from db_triggers.connect import open_psycopg
from db_triggers.dsn import Dsn
from db_triggers.watches.installation import Connection
from retrieval.repo.errors import translated
from retrieval.runtime import Runtime
from retrieval.settings import require_url

P = ParamSpec("P")
T = TypeVar("T")

# A request to cancel is lost if it arrives between two statements, so it is repeated this often.
CANCEL_SECONDS = 0.2


async def in_thread(
    runtime: Runtime, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
) -> T:
    """On a connection of its own. Cancelling this cancels its statement, since an exit waits for threads."""
    abandoned, finished = threading.Event(), threading.Event()

    def cancel_if_abandoned(connection: Connection) -> None:
        while not finished.wait(CANCEL_SECONDS):
            if abandoned.is_set():
                with suppress(psycopg.Error):
                    connection.cancel_safe(timeout=5)

    def run() -> T:
        with translated(), open_psycopg(Dsn.parse(require_url(runtime.settings))) as connection:
            canceller = threading.Thread(target=cancel_if_abandoned, args=[connection], daemon=True)
            canceller.start()
            try:
                return work(connection, *args, **kwargs)
            finally:
                finished.set()
                canceller.join()  # before the connection is closed

    try:
        return await asyncio.to_thread(run)
    finally:
        abandoned.set()
