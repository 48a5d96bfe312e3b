"""One connection that LISTENs, with proof that notifications reach it."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from db_triggers.connect import AsyncpgConnection, open_asyncpg
from db_triggers.dsn import Dsn
from db_triggers.errors import MisconfiguredError
from db_triggers.state.freshness import SERVER_COLUMNS, Server
from db_triggers.transports.payload import CHANNEL

DELIVERY_TIMEOUT = 2.0
# Up to 18, a query on a listening connection returns only after the notifications of earlier commits.
# Later servers may let it overtake them, so there we wait for a notification of our own.
FIRST_VERSION_WITHOUT_BARRIER = 19

STANDBY = (
    "The listener is connected to a standby, which delivers no notifications. Give it the primary's URL."
)
UNDELIVERED = (
    "Notifications do not reach the listener: a pooler in transaction mode, such as PgBouncer, or a proxy "
    "drops them. Give the listener a direct URL (LISTENER_DATABASE_URL)."
)
_SESSION_SETTINGS = """
    SET jit = off;
    SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off;
    SET tcp_user_timeout = '60s'
"""


class UndeliveredError(MisconfiguredError):
    """A notification was committed and did not arrive."""


class Subscription:
    def __init__(self, connection: AsyncpgConnection) -> None:
        self.connection = connection
        self.server: Server
        self._private = f"pgfresh_probe_{secrets.token_hex(8)}"
        self._expected: dict[str, asyncio.Event] = {}

    async def _listen(self, on_payload: Callable[[str], None]) -> None:
        [(standby, *server)] = await self.connection.fetch(
            f"SELECT pg_catalog.pg_is_in_recovery(), {SERVER_COLUMNS}"
        )
        if standby:
            raise MisconfiguredError(STANDBY)
        self.server = Server(*server)

        # These run before the query that follows them returns. A hop through a queue would not.
        def notified(_connection: Any, _pid: int, _channel: str, payload: Any) -> None:
            on_payload(payload)

        def echoed(_connection: Any, _pid: int, _channel: str, token: Any) -> None:
            if event := self._expected.get(token):
                event.set()

        await self.connection.add_listener(CHANNEL, notified)
        await self.connection.add_listener(self._private, echoed)

    async def _echo(self, sender: AsyncpgConnection, timeout: float | None) -> bool:
        token = secrets.token_hex(8)
        arrived = self._expected[token] = asyncio.Event()
        try:
            await sender.execute(f"NOTIFY {self._private}, '{token}'")
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await arrived.wait()
            return arrived.is_set()
        finally:
            del self._expected[token]

    async def probe(self, dsn: Dsn) -> float:
        """Sends a notification from a second connection, and returns how long it took to arrive.

        Behind a transaction pooler, every test that uses one connection alone passes falsely.
        """
        async with _opened(dsn, "pgfresh probe") as sender, asyncio.timeout(dsn.timeout + DELIVERY_TIMEOUT):
            began = time.perf_counter()
            if not await self._echo(sender, DELIVERY_TIMEOUT):
                raise UndeliveredError(UNDELIVERED)
            return time.perf_counter() - began

    async def barrier(self) -> None:
        """Call before a query that must follow the notifications of all earlier commits."""
        if self.connection.get_server_version().major >= FIRST_VERSION_WITHOUT_BARRIER:
            await self._echo(self.connection, None)


@asynccontextmanager
async def subscribe(dsn: Dsn, on_payload: Callable[[str], None]) -> AsyncIterator[Subscription]:
    async with _opened(dsn, "pgfresh listener") as connection:
        subscription = Subscription(connection)
        async with asyncio.timeout(dsn.timeout):
            await subscription._listen(on_payload)
        await subscription.probe(dsn)
        # Only now, or the settings would stay behind on a pooler's shared connection. With
        # tcp_user_timeout, the server evicts a stopped listener before it fills the notification queue.
        await connection.execute(_SESSION_SETTINGS, timeout=dsn.timeout)
        yield subscription


@asynccontextmanager
async def _opened(dsn: Dsn, name: str) -> AsyncIterator[AsyncpgConnection]:
    # Cached statements would fail behind a pooler, and hide the real cause.
    connection = await open_asyncpg(dsn, application_name=name, statement_cache_size=0)
    try:
        yield connection
    finally:
        connection.terminate()  # a polite close would hang on a frozen link
