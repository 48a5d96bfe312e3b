"""Find PostgreSQL's programs on this machine, or fetch them."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from db_triggers.errors import InputError, PgfreshError, first_line
from retrieval.apps.local_postgres.account import Account
from retrieval.apps.local_postgres.folders import cache_folder, locked, make_folder, refuse_planted

OLDEST = 14
DOWNLOADED_BY_DEFAULT = 18

_USUAL_PLACES = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "usr/local/pgsql/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
)
_COMPLETE = ".complete"


@dataclass(frozen=True)
class _Installation:
    bin: Path
    version: int
    has_pgvector: bool


def silent(message: str) -> None:
    """The default `report`."""


def find_binaries(*, version: int | None = None, report: Callable[[str], None] = silent) -> Path:
    """The bin folder of a PostgreSQL, of major `version` if given, with pgvector if that can be had."""
    account = Account.for_server()
    if version is not None and version < OLDEST:
        raise InputError(f"PostgreSQL {version} is too old; use {OLDEST} or later.")
    installed = _usable(_installed_folders(), version, account)
    if installed and installed[0].has_pgvector:
        return installed[0].bin

    cache = cache_folder(account)
    refuse_planted(cache)
    try:
        return _download(version or DOWNLOADED_BY_DEFAULT, cache, account, report)
    except (PgfreshError, OSError) as error:
        obstacle = first_line(error)

    earlier = (marker.parent / "bin" for marker in cache.glob(f"postgresql-*/{_COMPLETE}"))
    for found in _usable(earlier, version, account) + installed:
        if not found.has_pgvector:
            report(f"Search will be lexical: PostgreSQL {found.version} here lacks pgvector, and {obstacle}.")
        return found.bin
    raise PgfreshError(
        f"PostgreSQL {version or f'{OLDEST}+'} is not installed, and {obstacle}; "
        "install PostgreSQL with pgvector, or set DATABASE_URL."
    )


def _installed_folders() -> Iterator[Path]:
    for folder in os.get_exec_path():
        if Path(folder).is_absolute() and (initdb := shutil.which("initdb", path=folder)):
            yield Path(initdb).resolve().parent
    for pattern in _USUAL_PLACES:
        yield from (folder.resolve() for folder in Path("/").glob(pattern))


def _usable(folders: Iterator[Path], version: int | None, account: Account) -> list[_Installation]:
    """Best first: with pgvector, then newest."""
    inspected = (_inspect(folder, account) for folder in dict.fromkeys(folders))
    usable = [i for i in inspected if i and i.version >= OLDEST and version in (None, i.version)]
    return sorted(usable, key=lambda i: (i.has_pgvector, i.version), reverse=True)


def _inspect(folder: Path, account: Account) -> _Installation | None:
    try:
        if not all((folder / program).exists() for program in ("initdb", "pg_ctl")):
            return None
        version = re.search(r"\(PostgreSQL\) (\d+)", account.run(folder / "postgres", "--version").stdout)
        if not version:
            return None
        # Distributions put pg_config in a package of its own, so their layouts are tried as well.
        shares = [folder.parent / "share", folder.parent / "share/postgresql"]
        if (folder / "pg_config").exists():
            shares = [Path(account.run(folder / "pg_config", "--sharedir").stdout.strip())]
        elif folder.is_relative_to("/usr/lib/postgresql"):
            shares = [Path("/usr/share/postgresql", version[1])]
        has_pgvector = any((share / "extension/vector.control").exists() for share in shares)
    except OSError:
        return None
    return _Installation(folder, int(version[1]), has_pgvector)


def _download(version: int, cache: Path, account: Account, report: Callable[[str], None]) -> Path:
    # Conda packages have their prefix written into them, so they cannot be staged and renamed.
    prefix, scratch = cache / f"postgresql-{version}", cache / f"download-{version}"
    if _is_complete(prefix):
        return prefix / "bin"
    if find_spec("rattler") is None:
        raise PgfreshError("downloading a server needs `pip install 'pgfresh[local]'`")
    make_folder(cache, account)
    with locked(cache / f"postgresql-{version}.lock") as lock:
        if _is_complete(prefix):
            return prefix / "bin"
        report(f"Downloading PostgreSQL {version} and pgvector from conda-forge into {prefix} (once).")
        for leftover in (prefix, scratch):
            shutil.rmtree(leftover, ignore_errors=True)
        try:
            result = subprocess.run(
                [
                    sys.executable,
                    "-P",
                    Path(__file__).with_name("download.py"),
                    str(version),
                    prefix,
                    scratch,
                ],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                umask=0o022,
                pass_fds=[lock],  # the download keeps the lock, even if this process is killed
            )
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        if result.returncode != 0:
            cause = result.stdout.strip().partition("\n")[0] or f"exit status {result.returncode}"
            raise PgfreshError(f"the download from conda-forge failed ({cause[:200]})")
        if _inspect(prefix / "bin", account) is None:
            raise PgfreshError(f"the programs downloaded into {prefix} do not run")
        (prefix / _COMPLETE).touch()
    return prefix / "bin"


def _is_complete(prefix: Path) -> bool:
    return (prefix / _COMPLETE).exists() and (prefix / "bin/postgres").exists()
