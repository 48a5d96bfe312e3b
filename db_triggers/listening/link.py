"""One connection to the primary, with every transport open on it."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from db_triggers.connect import AsyncpgConnection
from db_triggers.dsn import Dsn
from db_triggers.errors import MisconfiguredError
from db_triggers.state.freshness import SERVER_COLUMNS, Server
from db_triggers.transports.connection import bare_connection
from db_triggers.transports.notify import NotifyTransport
from db_triggers.transports.protocol import OpenTransport, Report, Transport

TRANSPORTS: Sequence[OpenTransport] = [NotifyTransport.open]

STANDBY = (
    "The listener is connected to a standby, which delivers no notifications. Give it the primary's URL."
)
# With tcp_user_timeout, the server evicts a stopped listener before it fills the notification queue.
_SESSION_SETTINGS = """
    SET jit = off;
    SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off;
    SET tcp_user_timeout = '60s'
"""


class Link(NamedTuple):
    connection: AsyncpgConnection
    server: Server
    transports: Sequence[Transport]


@asynccontextmanager
async def open_link(dsn: Dsn, report: Report) -> AsyncIterator[Link]:
    async with bare_connection(dsn, "pgfresh listener") as connection:
        [(standby, *server)] = await connection.fetch(
            f"SELECT pg_catalog.pg_is_in_recovery(), {SERVER_COLUMNS}", timeout=dsn.timeout
        )
        if standby:
            raise MisconfiguredError(STANDBY)
        transports = [await open_transport(connection, dsn, report) for open_transport in TRANSPORTS]
        # Only now that a pooler is ruled out, or the settings would stay behind on its shared connection.
        await connection.execute(_SESSION_SETTINGS, timeout=dsn.timeout)
        yield Link(connection, Server(*server), transports)
