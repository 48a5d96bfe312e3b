"""The ways to the database that lead through a proxy which gives each client a backend of its own.

Such a proxy may make up the process id that it announces, as a transaction pooler does. One connection
cannot tell the two apart, so the listener finds out with several, and notes the answer here.
"""

from typing import Any, NamedTuple


class Route(NamedTuple):
    """All by which a proxy may choose between pooling and not. Neon's goes by the host's name."""

    host: str
    port: int
    user: str
    database: str
    options: str

    @classmethod
    def of_libpq(cls, info: Any) -> "Route":
        """`info` is that of a connection of psycopg's or psycopg2's."""
        return cls(info.host, info.port, info.user, info.dbname, info.options)

    @classmethod
    def of_asyncpg(cls, connection: Any) -> "Route":
        address, login = connection._addr, connection._params  # noqa: SLF001 - nothing public has them
        host, port = address if isinstance(address, tuple) else (address, 0)
        return cls(host, port, login.user, login.database, (login.server_settings or {}).get("options", ""))


unpooled: set[Route] = set()
