"""Starts the demo's processes, talks to them, and makes sure that none is left behind."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from db_triggers.errors import PgfreshError
from retrieval.settings import Settings

_WORKER = "import asyncio, retrieval.apps.demo.worker as w; asyncio.run(w.main())"
_STOPPED = "A worker process stopped early. Its own message is above."


class Workers:
    def __init__(self, processes: list["subprocess.Popen[bytes]"]) -> None:
        self.processes = processes

    def send(self, message: Any) -> None:
        for process in self.processes:
            assert process.stdin is not None
            try:
                process.stdin.write(json.dumps(message).encode() + b"\n")
            except BrokenPipeError:
                raise PgfreshError(_STOPPED) from None

    def replies(self) -> list[dict[str, Any]]:
        lines = [process.stdout.readline() for process in self.processes if process.stdout]
        if not all(lines):
            raise PgfreshError(_STOPPED)
        return [json.loads(line) for line in lines]

    def call(self, *command: Any) -> list[dict[str, Any]]:
        self.send(command)
        return self.replies()


@contextmanager
def started(count: int, settings: Settings) -> Iterator[Workers]:
    with ExitStack() as stack:
        processes = []
        for _ in range(count):
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _WORKER],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                start_new_session=True,  # Ctrl-C is for the parent, which then ends them
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        workers = Workers(processes)
        workers.send(settings.model_dump())
        yield workers
