"""The account that runs PostgreSQL's programs: the user's own, or `nobody` in place of root."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from db_triggers.errors import PgfreshError


def require_supported_system() -> None:
    if sys.platform not in ("linux", "darwin"):
        raise PgfreshError("The local server needs Linux or macOS; set DATABASE_URL to a PostgreSQL server.")


@dataclass(frozen=True)
class Account:
    uid: int
    gid: int

    @classmethod
    def for_server(cls) -> "Account":
        require_supported_system()
        if os.geteuid() != 0:
            return cls(os.geteuid(), os.getegid())
        import pwd  # absent on Windows, where this module must still import

        try:
            nobody = pwd.getpwnam("nobody")
        except KeyError:
            raise PgfreshError(
                "PostgreSQL will not run as root and there is no user 'nobody'; run as an ordinary user."
            ) from None
        return cls(nobody.pw_uid, nobody.pw_gid)

    @property
    def borrowed(self) -> bool:
        return self.uid != os.geteuid()

    def process_options(self) -> dict[str, Any]:
        """Popen arguments that switch to this account and leave the user's PG* variables behind."""
        kept = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "TZ") if name in os.environ}
        options: dict[str, Any] = {"cwd": "/", "env": {**kept, "PATH": os.defpath, "LC_ALL": "C"}}
        if self.borrowed:
            options.update(user=self.uid, group=self.gid, extra_groups=[])
        return options

    def run(self, *command: str | Path, log: IO[bytes] | None = None) -> subprocess.CompletedProcess[str]:
        """Run a program to its end, even through Ctrl-C: half a start cannot be cleaned up reliably."""
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log or subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
            **self.process_options(),
        ) as process:
            try:
                output, _ = process.communicate()
            except KeyboardInterrupt:
                process.wait()
                raise
        return subprocess.CompletedProcess(command, process.returncode, output or "")

    def can_enter(self, folder: Path) -> bool:
        return not self.borrowed or self.run("test", "-x", folder).returncode == 0

    def take(self, path: Path) -> None:
        if self.borrowed:
            os.chown(path, self.uid, self.gid, follow_symlinks=False)
