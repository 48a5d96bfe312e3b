"""Keeps a number of worker processes running, each with a uvicorn server on one shared socket.

`uvicorn.run` does not supervise a single worker, and does not tell when a worker has died, which the
metrics must know. Its supervisor's class is not a documented interface.
"""

import ctypes
import logging
import multiprocessing
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.sharedctypes import RawValue

import uvicorn

from db_triggers.errors import PgfreshError

logger = logging.getLogger("pgfresh")

TICK = 0.2
# A worker that gives no sign of life for this long is killed. A busy machine is slow over the imports.
MAX_SILENT_TICKS = round(30 / TICK)


class _Pulse(ctypes.Structure):
    """Memory that a worker shares with the supervisor. The worker keeps resetting `silent_ticks`."""

    _fields_ = (("started", ctypes.c_bool), ("silent_ticks", ctypes.c_int))


class _Child:
    def __init__(self, config: uvicorn.Config, listening: socket.socket) -> None:
        self.outdated = self.stopping = False
        self.pulse = RawValue(_Pulse)
        spawn = multiprocessing.get_context("spawn")
        self.process = spawn.Process(target=_work, args=(config, listening, self.pulse))
        self.process.start()


class Supervisor:
    """`on_exit` gets the process id of each worker that ends while the server goes on.

    `on_reload` is called on SIGHUP. If it raises a `PgfreshError`, the workers stay as they are.
    """

    def __init__(
        self,
        config: uvicorn.Config,
        listening: socket.socket,
        workers: int,
        on_exit: Callable[[int], object],
        on_reload: Callable[[], object],
    ) -> None:
        self._config, self._listening, self._wanted, self._on_exit = config, listening, workers, on_exit
        self._on_reload = on_reload
        self._children: list[_Child] = []

    def run(self) -> None:
        """Runs until SIGINT or SIGTERM."""
        received: list[str] = []
        for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGTTIN", "SIGTTOU", "SIGQUIT", "SIGUSR1", "SIGUSR2"):
            signal.signal(signal.Signals[name], lambda got, _: received.append(signal.Signals(got).name))
        try:
            while True:
                while received:
                    match received.pop(0):
                        case "SIGINT" | "SIGTERM":
                            return
                        case "SIGHUP":
                            self._reload()
                        case "SIGTTIN":
                            self._wanted += 1
                        case "SIGTTOU":
                            self._wanted = max(self._wanted - 1, 1)
                self._remove_the_dead()
                self._start_or_stop()
                time.sleep(TICK)
        finally:
            for child in self._children:
                child.process.terminate()
            for child in self._children:
                child.process.join()

    def _reload(self) -> None:
        try:
            self._on_reload()
        except PgfreshError as error:
            logger.error("%s The workers stay as they are.", error)
        else:
            self._mark(outdated=True)

    def _mark(self, *, outdated: bool) -> None:
        for child in self._children:
            child.outdated = outdated

    def _remove_the_dead(self) -> None:
        for child in list(self._children):
            if (status := child.process.exitcode) is None:
                child.pulse.silent_ticks += 1
                if child.pulse.silent_ticks > MAX_SILENT_TICKS:
                    child.process.kill()
                continue
            self._children.remove(child)
            assert child.process.pid is not None
            self._on_exit(child.process.pid)
            # A worker that fails by itself, not by a signal, before it serves would fail again.
            if status > 0 and not child.pulse.started:
                if not any(other.outdated for other in self._children):
                    raise PgfreshError("A worker could not start. Correct the error above.")
                logger.error("A new worker could not start, so the old ones stay.")
                self._mark(outdated=False)

    def _start_or_stop(self) -> None:
        """An outdated worker is stopped only once an extra one serves, so that no request has to wait."""
        active = [child for child in self._children if not child.stopping]
        missing = self._wanted + any(child.outdated for child in active) - len(active)
        self._children += [_Child(self._config, self._listening) for _ in range(missing)]
        if len(active) > self._wanted and all(child.pulse.started for child in active):
            oldest = active[0]
            oldest.stopping = True
            oldest.process.terminate()


def _work(config: uvicorn.Config, listening: socket.socket, pulse: _Pulse) -> None:
    config.configure_logging()
    server = uvicorn.Server(config)
    threading.Thread(target=_report, args=(server, pulse), daemon=True).start()
    with suppress(KeyboardInterrupt):  # Ctrl-C reaches the supervisor too
        server.run([listening])


def _report(server: uvicorn.Server, pulse: _Pulse) -> None:
    supervisor = multiprocessing.parent_process()
    assert supervisor is not None
    while supervisor.is_alive():
        pulse.started, pulse.silent_ticks = server.started, 0
        supervisor.join(TICK)
    # A supervisor that was killed outright cannot stop its workers, which would keep the port.
    os.kill(os.getpid(), signal.SIGTERM)
