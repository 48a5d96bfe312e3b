"""The NOTIFY transport: LISTEN, with proof that notifications arrive."""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from db_triggers.connect import AsyncpgConnection
from db_triggers.dsn import Dsn
from db_triggers.errors import MisconfiguredError
from db_triggers.freshness.changes import Change
from db_triggers.listener import payload
from db_triggers.listener.connection import bare_connection

# Takes each change as it is heard. `None` means that anything may have changed.
Report = Callable[[Change | None], None]

DELIVERY_TIMEOUT = 2.0
# Up to 18, a query on a listening connection returns only after the notifications of earlier commits.
# Later servers may let it overtake them, so there we wait for a notification of our own.
FIRST_VERSION_WITHOUT_BARRIER = 19

UNDELIVERED = (
    "Notifications do not reach the listener: a pooler in transaction mode, such as PgBouncer, or a proxy "
    "drops them. Give the listener a direct URL (LISTENER_DATABASE_URL), or watch with --via log."
)


class DeliveryError(MisconfiguredError):
    """A link does not deliver notifications as it was taken to."""


class UndeliveredError(DeliveryError):
    """A notification was committed and did not arrive."""


class NotifyTransport:
    def __init__(self, connection: AsyncpgConnection, report: Report) -> None:
        self._connection = connection
        self._report = report
        self._probe_channel = f"pgfresh_probe_{secrets.token_hex(8)}"
        self._expected: dict[str, asyncio.Event] = {}

    async def listen(self, dsn: Dsn) -> bool:
        """Whether notifications arrive. If so, those of all later commits are reported."""
        # asyncpg calls these before the query that follows them returns. A hop through a queue would not.
        async with asyncio.timeout(dsn.timeout):
            await self._connection.add_listener(self._probe_channel, self._echoed)
        try:
            await self.probe(dsn)
        except UndeliveredError:
            return False  # a pooler's backend would pass the real channel's messages to its other clients
        async with asyncio.timeout(dsn.timeout):
            await self._connection.add_listener(payload.CHANNEL, self._notified)
        return True

    async def subscribe(self, *, on: bool) -> None:
        """Both channels, since before PostgreSQL 19 every NOTIFY wakes a backend that listens on any."""
        await self._connection.execute(
            f"LISTEN {payload.CHANNEL}; LISTEN {self._probe_channel}" if on else "UNLISTEN *"
        )

    async def drain(self) -> None:
        if self._connection.get_server_version().major >= FIRST_VERSION_WITHOUT_BARRIER:
            await self._echo(self._connection, None)

    async def probe(self, dsn: Dsn) -> float:
        """Sends a notification from a second connection, and returns how long it took to arrive.

        Behind a transaction pooler, every test that uses one connection alone passes falsely.
        """
        async with (
            bare_connection(dsn, "pgfresh probe") as sender,
            asyncio.timeout(dsn.timeout + DELIVERY_TIMEOUT),
        ):
            began = time.perf_counter()
            if not await self._echo(sender, DELIVERY_TIMEOUT):
                raise UndeliveredError(UNDELIVERED)
            return time.perf_counter() - began

    def _notified(self, _connection: Any, _pid: int, _channel: str, message: Any) -> None:
        self._report(payload.parse(message))

    def _echoed(self, _connection: Any, _pid: int, _channel: str, token: Any) -> None:
        if event := self._expected.get(token):
            event.set()

    async def _echo(self, sender: AsyncpgConnection, timeout: float | None) -> bool:
        token = secrets.token_hex(8)
        arrived = self._expected[token] = asyncio.Event()
        try:
            await sender.execute(f"NOTIFY {self._probe_channel}, '{token}'")
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await arrived.wait()
            return arrived.is_set()
        finally:
            del self._expected[token]
