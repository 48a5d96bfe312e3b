"""Where the local server keeps things, and how those folders are made and locked."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from db_triggers.errors import PgfreshError
from retrieval.apps.local_postgres.account import Account

# Root's server runs as `nobody`, who cannot enter root's home. Unlike /var/tmp, these are never swept.
SYSTEM_DATA = Path("/var/lib/pgfresh")
SYSTEM_CACHE = Path("/var/cache/pgfresh")

# TMPDIR may be too long: a socket's whole path must fit in about 100 bytes.
_SOCKETS = Path("/tmp")


def home_folder() -> Path:
    if home := os.environ.get("PGFRESH_HOME"):
        return Path(home).expanduser()
    return _xdg("XDG_DATA_HOME", ".local/share")


def cache_folder(account: Account) -> Path:
    folder = _xdg("XDG_CACHE_HOME", ".cache").resolve()
    if account.borrowed and not account.can_enter(next(p for p in (folder, *folder.parents) if p.exists())):
        return SYSTEM_CACHE
    return folder


def _xdg(variable: str, default: str) -> Path:
    base = Path(os.environ.get(variable, ""))
    return (base if base.is_absolute() else Path.home() / default) / "pgfresh"


def make_folder(folder: Path, account: Account) -> None:
    """Create what is missing of a path. Folders that exist keep their permissions."""
    for step in (*reversed(folder.parents), folder):
        if not step.exists():
            with suppress(FileExistsError):
                step.mkdir(0o700)
                if account.borrowed:
                    step.chmod(0o755)
    refuse_planted(folder)


def refuse_planted(folder: Path) -> None:
    """Refuses a path with a stranger's part in a shared folder: its owner could swap what is below it."""
    for step in (folder, *folder.parents):
        with suppress(FileNotFoundError):
            if step.parent.stat().st_mode & stat.S_IWOTH and step.lstat().st_uid not in (0, os.geteuid()):
                raise PgfreshError(f"{step} belongs to another user; remove it or choose another folder.")


def is_private(folder: Path, account: Account) -> bool:
    try:
        found = folder.lstat()
    except FileNotFoundError:
        return False
    return stat.S_ISDIR(found.st_mode) and found.st_uid == account.uid and not found.st_mode & 0o077


def socket_folder(previous: Path | None, account: Account) -> Path:
    """A short private folder: the previous one, so that the URL lasts, unless someone took its name."""
    if previous:
        with suppress(FileExistsError):
            previous.mkdir(0o700)
            account.take(previous)
        if is_private(previous, account):
            return previous
    folder = Path(tempfile.mkdtemp(prefix="pgfresh-socket-", dir=_SOCKETS))
    account.take(folder)
    return folder


def open_private(path: str, flags: int) -> int:
    """An `opener` for files that only their owner may read."""
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


@contextmanager
def locked(path: Path) -> Iterator[int]:
    """Exclude other threads and processes. Yields the descriptor that holds the lock."""
    import fcntl  # absent on Windows, where this module must still import

    with open(path, "ab", opener=open_private) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield file.fileno()
        finally:
            # Closing would not release it if another thread has forked meanwhile.
            fcntl.flock(file, fcntl.LOCK_UN)
