"""Tell from a data folder's pid file whether its server runs. A pid alone may have been reused."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Postmaster:
    pid: int
    ready: bool


def find_postmaster(data: Path) -> Postmaster | None:
    pid, lines = _read_pid_file(data)
    if pid is None or len(lines) < 2 or f"-D {lines[1]} " not in _command_line(pid):
        return None
    # A copy of a running server's folder has the original's pid file.
    started_in = Path(lines[1])
    if started_in.exists() and not started_in.samefile(data):
        return None
    return Postmaster(pid, ready=len(lines) > 7 and lines[7].strip() in ("ready", "standby"))


def remove_stale_pid_file(data: Path) -> None:
    """Removes the file, or PostgreSQL would take any process with that pid for a running server."""
    pid, _ = _read_pid_file(data)
    program = Path(_command_line(pid).partition(" -")[0].strip()).name if pid else ""
    if program not in ("postgres", "postmaster"):
        (data / "postmaster.pid").unlink(missing_ok=True)


def _read_pid_file(data: Path) -> tuple[int | None, list[str]]:
    try:
        lines = (data / "postmaster.pid").read_text(errors="surrogateescape").splitlines()
        return abs(int(lines[0])), lines  # negative in single-user mode
    except (FileNotFoundError, IndexError, ValueError):
        return None, []


def _command_line(pid: int) -> str:
    if sys.platform == "linux":
        try:
            return Path(f"/proc/{pid}/cmdline").read_text(errors="surrogateescape").replace("\0", " ")
        except OSError:
            return ""
    command = ["/bin/ps", "-ww", "-o", "command=", "-p", str(pid)]
    return subprocess.run(command, capture_output=True, errors="surrogateescape").stdout
