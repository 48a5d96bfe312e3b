"""Shows every change as it comes, whichever way it is reported."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from db_triggers.dsn import Dsn
from db_triggers.errors import PgfreshError, UnavailableError
from db_triggers.freshness.changes import Change
from db_triggers.listener import log, payload
from db_triggers.listener.link import Link
from db_triggers.listener.opening import open_link
from db_triggers.listener.tripwire import Coverage

INTERVAL = 0.25
_NAMES = """
    SELECT c.oid::text, n.nspname || '.' || c.relname
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    WHERE c.oid = ANY ($1::oid[])
"""

# Takes a change, or `None` for everything, and the payload if it was notified.
Show = Callable[[Change | None, str | None], None]


async def tail(dsn: Dsn, show: Show, ready: Callable[[Link], None]) -> None:
    """Runs until it is cancelled or the connection is lost."""

    def notified(_connection: object, _pid: int, _channel: str, message: Any) -> None:
        if (change := payload.parse(message)) != log.BELL:
            show(change, message)

    rung = asyncio.Event()
    async with open_link(dsn, lambda _: None, rung.set) as link:
        if not link.pooled:
            await link.connection.add_listener(
                payload.CHANNEL, notified
            )  # for the payloads as they were sent
        snapshot = await _read(link, None, show, dsn.timeout)
        ready(link)
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(INTERVAL):
                    await rung.wait()
            rung.clear()
            snapshot = await _read(link, snapshot, show, dsn.timeout)


async def _read(link: Link, since: str | None, show: Show, timeout: float) -> str:
    try:
        async with asyncio.timeout(timeout):
            [[version]] = await link.fetch(log.VERSION)
            pulse = await link.pulse(Coverage(log_version=version), since)
            changes = json.loads(pulse.changes or "{}")
            names = dict(map(tuple, await link.fetch(_NAMES, list(map(int, changes))))) if changes else {}
    except PgfreshError:
        raise
    except Exception:  # the driver has a different error for each way to lose a connection
        raise UnavailableError("The connection was lost. Run this again once the server is up.") from None
    for relation, scopes in changes.items():
        if relation == "0":
            show(None, None)
            continue
        for scope in scopes:
            column, _, value = scope.rpartition("=")
            table = names.get(relation, f"the dropped table {relation}")
            show(Change(table, column, value or "NULL") if column else Change(table), None)
    return pulse.snapshot
