"""Checks what the promise rests on, and says how to mend what fails."""

import asyncio
import statistics
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from db_triggers.dsn import Dsn
from db_triggers.errors import PgfreshError
from db_triggers.listening.link import open_link
from db_triggers.names import TableName
from db_triggers.state.freshness import SERVER_COLUMNS, Server
from db_triggers.watches import catalog
from db_triggers.watches.installation import Connection, inspect
from db_triggers.watches.watch import Watch

PROBES = 5
# The queue is all but empty while every listener keeps up.
QUEUE_WARNING = 0.001
QUEUE_FAILURE = 0.5


class Check(NamedTuple):
    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    """For a warning or a failure, it ends with the remedy."""


def check_server(connection: Connection, listener: Dsn) -> Iterator[Check]:
    [(standby, usage, *identity)] = connection.execute(
        f"SELECT pg_is_in_recovery(), pg_notification_queue_usage(), {SERVER_COLUMNS}"
    )
    if standby:
        yield Check(
            "standby", "failed", "What is read from a standby is never cached. Use the primary's URL."
        )
    else:
        yield Check("standby", "ok", "This is a primary.")
    yield from asyncio.run(_check_delivery(listener, None if standby else Server(*identity)))

    queue = f"The notification queue is {usage:.2%} full."
    if usage < QUEUE_WARNING:
        yield Check("queue", "ok", queue)
    else:
        yield Check(
            "queue",
            "failed" if usage >= QUEUE_FAILURE else "warning",
            f"{queue} Writes fail once it is full. Find the listening session that is stopped or idle in a "
            "transaction in pg_stat_activity, and end it with pg_terminate_backend.",
        )


async def _check_delivery(dsn: Dsn, reader: Server | None) -> list[Check]:
    try:
        async with open_link(dsn, lambda _: None) as link:
            latency = statistics.median([await link.notify.probe(dsn) for _ in range(PROBES)])
    except PgfreshError as error:
        return [Check("delivery", "failed", str(error))]
    except TimeoutError:
        return [Check("delivery", "failed", "The listener's connection hung. Give it a direct URL.")]
    if reader is not None and reader != link.server:
        elsewhere = "The listener is on another server or database. Correct LISTENER_DATABASE_URL."
        return [Check("delivery", "failed", elsewhere)]
    return [
        Check(
            "delivery", "ok", f"A notification from another connection arrives in {latency * 1000:.2f} ms."
        ),
        Check("pooler", "ok", "No transaction pooler stands between the listener and the server."),
    ]


def check_watches(connection: Connection, names: Sequence[TableName], needed: Sequence[Watch]) -> list[Check]:
    """Every installed watch, the tables in `names`, and that each of `needed` is covered."""
    expected = {TableName.parse(watch.table): watch for watch in needed}
    installed = [TableName(*row) for row in connection.execute(catalog.WATCHED.encode())]
    tables = [*expected, *names, *installed]
    checks: dict[TableName, Check] = {}
    for name, family in zip(tables, inspect(connection, tables), strict=True):
        table = family[0].table if family else name
        verdict = catalog.demanding(catalog.judge(name, family), expected.get(name))
        checks.setdefault(table, _check_watch(table, verdict))
    return list(checks.values())


def _check_watch(table: TableName, verdict: catalog.Verdict) -> Check:
    name, watch = f"watch {table}", verdict.watch
    if verdict.problem:
        return Check(name, "failed", verdict.problem)
    if verdict.row_security:
        return Check(name, "warning", "It has row-level security. Give cached functions over it a vary=.")
    return Check(name, "ok", repr(watch) if watch else "REFRESH is noticed without a watch.")
