"""Puts a database further away: a loopback relay that delays each request, and counts them."""

import multiprocessing
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from psycopg.conninfo import conninfo_to_dict

from tests.support.urls import with_parts

_processes = multiprocessing.get_context("spawn")


class Relay(NamedTuple):
    url: str
    counter: Any

    @property
    def round_trips(self) -> int:
        return self.counter.value


@contextmanager
def relay(url: str, seconds: float) -> Iterator[Relay]:
    """`url` must be a TCP one. The relay is a process of its own, so that it does not share the GIL."""
    parts, counter = conninfo_to_dict(url), _processes.Value("q", 0)
    with socket.create_server(("127.0.0.1", 0)) as server:
        upstream = parts["host"], int(parts["port"])
        process = _processes.Process(target=_serve, args=(server, upstream, seconds, counter), daemon=True)
        process.start()
        try:
            yield Relay(with_parts(url, host="127.0.0.1", port=server.getsockname()[1]), counter)
        finally:
            process.kill()
            process.join()


def _serve(server: socket.socket, upstream: tuple[str, int], seconds: float, counter: Any) -> None:
    def hold_back() -> None:
        with counter.get_lock():
            counter.value += 1
        time.sleep(seconds)

    def copy(source: socket.socket, target: socket.socket, *, requests: bool) -> None:
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while data := source.recv(2**16):
                if requests:
                    hold_back()
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    while True:
        client, database = server.accept()[0], socket.create_connection(upstream)
        threading.Thread(target=copy, args=(client, database), kwargs={"requests": True}).start()
        threading.Thread(target=copy, args=(database, client), kwargs={"requests": False}).start()
