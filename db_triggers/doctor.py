"""Checks what the promise rests on, and says how to mend what fails."""

import asyncio
import statistics
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from db_triggers.dsn import Dsn
from db_triggers.errors import PgfreshError
from db_triggers.freshness.generations import SERVER_COLUMNS, Server
from db_triggers.listener.link import DirectLink
from db_triggers.listener.opening import open_link
from db_triggers.names import TableName
from db_triggers.watches import catalog, log_ddl, pausing
from db_triggers.watches.installation import Connection, Installer, inspect
from db_triggers.watches.watch import Watch, install_command

PROBES = 5
# The queue is all but empty while every listener keeps up.
QUEUE_WARNING = 0.001
QUEUE_FAILURE = 0.5
# The log keeps some 16,000 rows, and the dead ones of a minute or so.
LOG_ROWS_WARNING = 500_000
LOG_BYTES_WARNING = 1_000_000_000


class Check(NamedTuple):
    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    """For a warning or a failure, it ends with the remedy."""


POOLED = Check(
    "pooler", "ok", "The listener is behind a transaction pooler, so it serves only watches via the log."
)


def check_server(connection: Connection, listener: Dsn) -> Iterator[Check]:
    [(standby, usage, *identity)] = connection.execute(
        f"SELECT pg_is_in_recovery(), pg_notification_queue_usage(), {SERVER_COLUMNS}"
    )
    delivery = asyncio.run(_check_delivery(listener, None if standby else Server(*identity)))
    if not standby:
        yield Check("standby", "ok", "This is a primary.")
    elif delivery[0].status == "ok":
        yield Check("standby", "ok", "This is a standby. What it returns is cached once it has caught up.")
    else:
        yield Check("standby", "failed", "This is a standby. Set LISTENER_DATABASE_URL to its primary.")
    yield from delivery
    for role in pausing.paused_by(Installer.over_psycopg(connection)):
        yield Check("pause", "warning", f"The cache was paused by {role}. To end that, run: pgfresh resume")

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
            latencies = [await link.notify.probe(dsn) for _ in range(PROBES) if isinstance(link, DirectLink)]
    except PgfreshError as error:
        return [Check("delivery", "failed", str(error))]
    except TimeoutError:
        return [Check("delivery", "failed", "The listener's connection hung. Give it a direct URL.")]
    if reader is not None and reader != link.server:
        elsewhere = "The listener is on another server or database. Correct LISTENER_DATABASE_URL."
        return [Check("delivery", "failed", elsewhere)]
    if link.pooled:
        return [Check("delivery", "ok", "The change log is read with each heartbeat."), POOLED]
    latency = statistics.median(latencies)
    return [
        Check(
            "delivery", "ok", f"A notification from another connection arrives in {latency * 1000:.2f} ms."
        ),
        Check("pooler", "ok", "No transaction pooler stands between the listener and the server."),
    ]


def check_log(connection: Connection) -> Iterator[Check]:
    """Nothing, unless the database has a change log."""
    for size, owner, readable, used, exposed in connection.execute(log_ddl.statement("health").encode()):
        due = [statement for (statement,) in connection.execute(log_ddl.statement("due").encode())]
        detail = f"It takes {size / 1e6:.1f} MB."
        rows = 0
        if readable:
            [(rows,)] = connection.execute("SELECT count(*) FROM pgfresh_log.changes")
            detail = f"Rows: {rows:,}, in {size / 1e6:.1f} MB."
        if exposed:
            yield Check(
                "log", "failed", f"Other roles can write to it. As {owner}, run: {'; '.join(exposed)}"
            )
        elif not used:
            yield Check(
                "log", "warning", "No watch uses it. To remove it, run: DROP SCHEMA pgfresh_log CASCADE"
            )
        elif due:
            remedy = f"As {owner}, run: {'; '.join(due)}"
            yield Check("log", "warning", f"It has not kept up with your roles or your server. {remedy}")
        elif size > LOG_BYTES_WARNING:
            remedy = "End any old transaction in pg_stat_activity, then run: VACUUM FULL pgfresh_log.changes"
            yield Check("log", "warning", f"{detail} {remedy}")
        elif rows > LOG_ROWS_WARNING:
            remedy = f"SERIALIZABLE writers cannot prune it, so run a listener as {owner}."
            yield Check("log", "warning", f"{detail} {remedy}")
        else:
            yield Check("log", "ok", detail)


def check_watches(
    connection: Connection, names: Sequence[TableName], needed: Sequence[Watch], *, pooled: bool = False
) -> list[Check]:
    """Every installed watch, the tables in `names`, and that each of `needed` is covered."""
    expected = {TableName.parse(watch.table): watch for watch in needed}
    installed = [TableName(*row) for row in connection.execute(catalog.WATCHED.encode())]
    tables = [*expected, *names, *installed]
    checks: dict[TableName, Check] = {}
    for name, family in zip(tables, inspect(connection, tables), strict=True):
        table = family[0].table if family else name
        verdict = catalog.demanding(catalog.judge(name, family, pooled=pooled), expected.get(name))
        checks.setdefault(table, _check_watch(table, verdict))
    return list(checks.values())


def _check_watch(table: TableName, verdict: catalog.Verdict) -> Check:
    name, watch = f"watch {table}", verdict.watch
    if verdict.problem:
        return Check(name, "failed", verdict.problem)
    if 0 < verdict.log_version < log_ddl.VERSION and watch:
        remedy = install_command(watch)
        return Check(name, "warning", f"Its triggers are of pgfresh 0.2, and slow bulk writes. Run: {remedy}")
    if verdict.row_security:
        return Check(name, "warning", "It has row-level security. Give cached functions over it a vary=.")
    return Check(name, "ok", repr(watch) if watch else "It is a view, which is followed without a watch.")
