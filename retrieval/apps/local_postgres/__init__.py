"""A private PostgreSQL server, for people who have none."""

from retrieval.apps.local_postgres.binaries import find_binaries
from retrieval.apps.local_postgres.server import LocalServer, default_server, throwaway_server

__all__ = ["LocalServer", "default_server", "find_binaries", "throwaway_server"]
