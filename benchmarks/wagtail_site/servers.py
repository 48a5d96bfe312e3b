"""Makes the site, and runs it under gunicorn."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import ROOT
from tests.support.waiting import wait_until

WORKERS = 2


class Reply(NamedTuple):
    text: str
    seconds: float
    is_hit: bool
    worker: str


class Worker(HTTPConnection):
    """A connection that is kept alive, and so stays with one worker."""

    def ask(self, path: str, method: str = "GET") -> Reply:
        began = time.perf_counter()
        self.request(method, path)
        response = self.getresponse()
        text, seconds = response.read().decode(), time.perf_counter() - began
        assert response.status == 200, text
        is_hit = "hit" in response.headers.get("Cache-Status", response.headers.get("X-Wagtail-Cache", ""))
        return Reply(text, seconds, is_hit, response.headers["Worker"])


class Site:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        subprocess.run(
            [Path(sys.executable).with_name("wagtail"), "start", "mysite", folder],
            check=True,
            stdout=subprocess.PIPE,
        )
        shutil.copy(Path(__file__).with_name("home_page.html"), folder / "home" / "templates" / "home")

    def _options(self, variables: dict[str, str]) -> dict[str, object]:
        ours = {"DJANGO_SETTINGS_MODULE": f"{__package__}.settings", "PYTHONPATH": str(ROOT)}
        return {"cwd": self._folder, "env": os.environ | ours | variables}

    def python(self, *arguments: str, **variables: str) -> str:
        return subprocess.check_output([sys.executable, *arguments], text=True, **self._options(variables))

    def fill(self, url: str) -> list[tuple[int, str]]:
        self.python("manage.py", "migrate", DATABASE_URL=url)
        return json.loads(self.python("-m", f"{__package__}.fill", DATABASE_URL=url))

    @contextmanager
    def served(self, **variables: str) -> Iterator[list[Worker]]:
        with socket.create_server(("127.0.0.1", 0)) as port, ExitStack() as stack:
            port.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # as on gunicorn's own sockets
            options = (
                f"--workers {WORKERS} --worker-class gthread --keep-alive 900 --preload --log-level error"
            )
            command = [sys.executable, "-m", "gunicorn", *options.split(), "--bind", f"fd://{port.fileno()}"]
            server = subprocess.Popen(
                [*command, f"{__package__}.wsgi"], pass_fds=[port.fileno()], **self._options(variables)
            )
            stack.enter_context(server)
            stack.callback(server.terminate)
            workers: dict[str, Worker] = {}

            def reach_each() -> bool:
                worker = stack.enter_context(closing(Worker(*port.getsockname(), timeout=60)))
                if workers.setdefault(worker.ask("/").worker, worker) is not worker:
                    worker.close()
                return len(workers) == WORKERS

            wait_until(reach_each, 60)
            yield list(workers.values())
