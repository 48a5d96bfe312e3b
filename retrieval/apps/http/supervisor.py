"""Uvicorn's supervisor of workers, with the hooks that the metrics and the token file need.

`uvicorn.run` would not supervise a single worker. Gunicorn has such hooks, but on SIGHUP it stops the old
workers before the new ones are ready, and on Ctrl-C it does not wait for requests.
"""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable

import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from db_triggers.errors import PgfreshError

logger = logging.getLogger("pgfresh")


class Supervisor(Multiprocess):
    """`on_death` gets the process id of each worker that has died or was killed for being frozen.

    `on_reload` is called on SIGHUP. If it raises a `PgfreshError`, the workers stay as they are.
    """

    def __init__(
        self,
        config: uvicorn.Config,
        listening: socket.socket,
        on_death: Callable[[int], object],
        on_reload: Callable[[], object],
    ) -> None:
        super().__init__(config, [listening])
        self._on_death, self._on_reload = on_death, on_reload

    def run(self) -> None:
        super().run()
        if any(worker.exitcode == STARTUP_FAILURE for worker in self.processes):
            raise PgfreshError("A worker could not start. Correct the error above.")

    def handle_hup(self) -> None:
        try:
            self._on_reload()
        except PgfreshError as error:
            logger.error("%s The workers stay as they are.", error)
        else:
            super().handle_hup()

    def keep_subprocess_alive(self) -> None:
        before = list(self.processes)
        for worker in before:
            # With this copy of its end open, a worker that dies during a ping would seem merely frozen.
            worker.child_conn.close()
        super().keep_subprocess_alive()
        for worker in before:
            if worker.pid and worker not in self.processes:
                self._on_death(worker.pid)


def load_app(factory: Callable[[], object]) -> object:
    """Runs in each worker."""
    threading.Thread(target=_stop_with_the_supervisor, daemon=True).start()
    try:
        return factory()
    except Exception:
        logger.exception("The application could not be made.")
        sys.exit(STARTUP_FAILURE)  # after any other status, the worker would be started again and again


def _stop_with_the_supervisor() -> None:
    """A supervisor that is killed outright cannot stop its workers, which would keep the port."""
    supervisor = multiprocessing.parent_process()
    assert supervisor is not None
    supervisor.join()
    os.kill(os.getpid(), signal.SIGTERM)
