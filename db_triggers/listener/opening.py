"""Connects, and finds out which kind of link the connection can be."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from db_triggers import routes
from db_triggers.connect import AsyncpgConnection
from db_triggers.dsn import Dsn
from db_triggers.errors import MisconfiguredError
from db_triggers.freshness.changes import Change
from db_triggers.freshness.generations import SERVER_COLUMNS, Server
from db_triggers.listener import log
from db_triggers.listener.connection import bare_connection
from db_triggers.listener.link import PLANNER_SETTINGS, RECOVERED, DirectLink, Link
from db_triggers.listener.notify import UNDELIVERED, DeliveryError, NotifyTransport, Report, UndeliveredError
from db_triggers.listener.pooled import PooledLink

STANDBY = (
    "The listener is connected to a standby, which delivers no notifications. Give it the primary's URL."
)
_SESSION_SETTINGS = PLANNER_SETTINGS | {
    "default_transaction_isolation": "read committed",
    # The server then evicts a stopped listener before it fills the notification queue.
    "tcp_user_timeout": "60s",
}
SET_UP_SESSION = "; ".join(f"SET {name} = '{value}'" for name, value in _SESSION_SETTINGS.items())
_BACKEND = "SELECT pg_catalog.pg_backend_pid()"
_EXISTS = "SELECT EXISTS (SELECT FROM pg_catalog.pg_stat_get_activity($1))"
# Seconds to wait, in turn, for a backend to end after its client has left.
_PAUSES = (0.0, 0.01, 0.04, 0.15)
_SERIALIZABLE = "pg_catalog.current_setting('transaction_isolation') = 'serializable'"


@asynccontextmanager
async def open_link(dsn: Dsn, report: Report, ring: Callable[[], None] = lambda: None) -> AsyncIterator[Link]:
    """`report` gets each notified change, and `ring` is called when the log has news."""

    def heard(change: Change | None) -> None:
        if change == log.BELL:
            ring()
        else:
            report(change)

    async with bare_connection(dsn, "pgfresh listener") as connection:
        [(backend, standby, serializable, recovered, *identity)] = await connection.fetch(
            f"{_BACKEND}, pg_catalog.pg_is_in_recovery(), {_SERIALIZABLE}, {RECOVERED}, {SERVER_COLUMNS}",
            timeout=dsn.timeout,
        )
        if standby:
            raise MisconfiguredError(STANDBY)
        # A pooler makes up the process id that it gives its client.
        proxied, route = backend != connection.get_server_pid(), routes.Route.of_asyncpg(connection)
        shared = proxied and await _shares_backends(connection, backend, dsn)
        notify = None if shared else NotifyTransport(connection, heard)
        listens = notify is not None and await notify.listen(dsn)
        is_unpooled = proxied and listens and await _backend_ends_with_client(connection, dsn)
        (routes.unpooled.add if is_unpooled else routes.unpooled.discard)(route)
        if notify and listens:
            # Only now that a pooler is ruled out, or the settings would stay behind on its shared backend.
            await connection.execute(dsn.set_role() + SET_UP_SESSION, timeout=dsn.timeout)
            yield DirectLink(connection, Server(*identity), recovered, notify)
        elif await connection.fetchval(f"SELECT {log.IN_USE}", timeout=dsn.timeout):
            server, set_role = Server(*identity), dsn.set_role(local=True)
            yield PooledLink(
                connection, server, recovered, notify, serializable=serializable, set_role=set_role
            )
        else:
            raise UndeliveredError(UNDELIVERED)


async def require_same_server(link: Link, dsn: Dsn) -> None:
    """After a failover, an old primary may go on answering the connections that it has."""
    async with bare_connection(dsn, "pgfresh probe") as other:
        [identity] = await other.fetch(f"SELECT {SERVER_COLUMNS}", timeout=dsn.timeout)
    if Server(*identity) != link.server:
        raise DeliveryError("The listener's URL now leads to another server. It is starting afresh.")


async def _shares_backends(connection: AsyncpgConnection, backend: int, dsn: Dsn) -> bool:
    """Finds most transaction poolers out at once, and before a LISTEN is left on one of their backends."""
    async with bare_connection(dsn, "pgfresh probe") as other:
        for _ in range(3):
            theirs = await other.fetchval(_BACKEND, timeout=dsn.timeout)
            if theirs == backend or await connection.fetchval(_BACKEND, timeout=dsn.timeout) != backend:
                return True
    return False


async def _backend_ends_with_client(connection: AsyncpgConnection, dsn: Dsn) -> bool:
    """A pooler would keep it for the next client, however seldom it shares one."""
    async with bare_connection(dsn, "pgfresh probe") as other:
        theirs = await other.fetchval(_BACKEND, timeout=dsn.timeout)
        if not await connection.fetchval(_EXISTS, theirs, timeout=dsn.timeout):
            return False  # it has ended already, or is on another server
        await other.close(timeout=dsn.timeout)
    for pause in _PAUSES:
        await asyncio.sleep(pause)
        if not await connection.fetchval(_EXISTS, theirs, timeout=dsn.timeout):
            return True
    return False
