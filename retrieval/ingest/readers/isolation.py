"""Runs the readers of complex formats in a second process, so that a bad file costs that file alone.

A few kilobytes of PDF or Word can unpack to gigabytes, loop for hours, or crash a library written in C.
"""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

from db_triggers.errors import InputError, first_line

BASE_SECONDS = 10.0
SECONDS_PER_MB = 20.0
MAX_SECONDS = 600.0
BASE_MEMORY = 1_000_000_000
MEMORY_PER_BYTE = 5


class _Job(NamedTuple):
    reader: str
    arguments: tuple[object, ...]
    seconds: float
    memory: int


class ReaderProcess:
    """Starts when it is first needed, and again after a file has ended it. For one thread at a time."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, reader: str, content: bytes | str, *options: object) -> Any:
        """`reader` is `module:function`, so that only the other process imports its libraries."""
        seconds = min(BASE_SECONDS + SECONDS_PER_MB * len(content) / 1e6, MAX_SECONDS)
        job = _Job(reader, (content, *options), seconds, BASE_MEMORY + MEMORY_PER_BYTE * len(content))
        process = self._process = self._process or _start()
        assert process.stdin
        assert process.stdout
        try:
            pickle.dump(job, process.stdin)
            process.stdin.flush()
            result, refusal = pickle.load(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self.close()
            if sys.platform != "win32" and process.returncode == -signal.SIGPROF:
                raise InputError(
                    f"Reading it took over {seconds:.0f} s; export it again, or split it."
                ) from None
            refusal = _out_of_memory(job, "Its reader crashed, or needed")
        if refusal:
            raise InputError(refusal)
        return result

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            with suppress(OSError), process:  # Leaving the block closes its pipes and waits for it.
                pass


def _start() -> "subprocess.Popen[bytes]":
    # openpyxl imports numpy, which would reserve memory for a thread on every core.
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
    try:
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=env
        )
    except OSError as error:
        raise InputError(f"No process could be started to read it ({error}); try again.") from None


def serve() -> None:
    """The other process. It ends when its input does, so it cannot outlive the ingest."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not pass for a reply.
    with suppress(EOFError):
        while True:
            replies.write(_reply(pickle.load(sys.stdin.buffer)))
            replies.flush()
            _limit(0, None)


def _reply(job: _Job) -> bytes:
    module, _, function = job.reader.partition(":")
    try:
        reader = getattr(import_module(module), function)
        _limit(job.seconds, job.memory)
        return pickle.dumps((reader(*job.arguments), None))
    except InputError as error:
        refusal = str(error)
    except ImportError as error:
        refusal = f"Its reader cannot be loaded ({first_line(error)}); reinstall 'pgfresh[documents]'."
    except MemoryError:
        refusal = _out_of_memory(job, "Reading it needs")
    except Exception as error:  # A damaged file makes these libraries raise nearly anything.
        refusal = f"The file is damaged ({first_line(error)[:200]}); export it again."
    return pickle.dumps((None, refusal))


def _out_of_memory(job: _Job, subject: str) -> str:
    return f"{subject} over {job.memory / 1e9:.1f} GB of memory; export it again, or split it."


def _limit(seconds: float, memory: int | None) -> None:
    """Processor time rather than the clock's, so that a busy machine does not fail a good file."""
    if sys.platform != "win32":
        import resource

        signal.setitimer(signal.ITIMER_PROF, seconds)  # Its signal ends the process, even inside C code.
        _, ceiling = resource.getrlimit(resource.RLIMIT_AS)
        with suppress(ValueError, OSError):  # The system has a lower limit already, or keeps none.
            resource.setrlimit(resource.RLIMIT_AS, (memory or ceiling, ceiling))
