"""What tells one run of one database from any other."""

from typing import NamedTuple


class Server(NamedTuple):
    """One database on one run of one server."""

    database: str
    instance: str
    """The server's start time, which a standby does not share with its primary, and the database's oid."""


SERVER_COLUMNS = """pg_catalog.current_database()::text,
    pg_catalog.concat(extract(epoch FROM pg_catalog.pg_postmaster_start_time()), ' ', (
        SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database()))"""
