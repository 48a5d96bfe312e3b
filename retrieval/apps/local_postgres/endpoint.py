"""How a local server is reached, kept in a file so that every process and every restart agree."""

import json
import os
import socket
from dataclasses import asdict, dataclass, field
from pathlib import Path

from retrieval.apps.local_postgres.folders import open_private

SOCKET_PORT = 5432


@dataclass(frozen=True)
class Endpoint:
    socket_folder: str
    tcp_port: int | None
    password: str = field(repr=False)

    @classmethod
    def load(cls, path: Path) -> "Endpoint | None":
        try:
            return cls(**json.loads(path.read_bytes()))
        except (FileNotFoundError, TypeError, ValueError):
            return None

    def save(self, path: Path) -> None:
        draft = path.with_suffix(".new")
        with open(draft, "w", opener=open_private) as file:
            json.dump(asdict(self), file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)

    @property
    def port(self) -> int:
        return self.tcp_port or SOCKET_PORT

    @property
    def socket(self) -> Path:
        return Path(self.socket_folder, f".s.PGSQL.{self.port}")

    @property
    def url(self) -> str:
        if self.tcp_port:
            return f"postgresql://postgres:{self.password}@127.0.0.1:{self.port}/postgres"
        # The port is spelled out, or clients would take it from PGPORT.
        return f"postgresql://postgres@/postgres?host={self.socket_folder}&port={self.port}"

    @property
    def settings(self) -> dict[str, str]:
        return {
            "listen_addresses": "127.0.0.1" if self.tcp_port else "",
            "port": str(self.port),
            "unix_socket_directories": self.socket_folder,
        }


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
