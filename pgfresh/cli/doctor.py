"""The command that checks a database. Search adds its own checks where there is a knowledge base."""

from collections.abc import Iterator

import click

from db_triggers import doctor as checks
from db_triggers.connect import MIN_SERVER_VERSION, open_psycopg
from db_triggers.doctor import Check
from db_triggers.dsn import Dsn
from db_triggers.errors import PgfreshError
from db_triggers.names import TableName
from db_triggers.watches.installation import Connection
from pgfresh.cli.catalog import import_search
from pgfresh.cli.output import one_line, result
from pgfresh.cli.running import Invocation, command
from pgfresh.queries.doctor import check_server_log

_HAS_KNOWLEDGE_BASE = (
    "SELECT to_regclass('pgfresh_version') IS NOT NULL AND to_regclass('kb_entity') IS NOT NULL"
)


@command()
@click.argument("tables", nargs=-1)
def doctor(call: Invocation, tables: tuple[str, ...]) -> bool:
    """Check the connection, notifications, every watch, and the knowledge base if there is one.

    Name TABLES to check that they, too, can be cached.
    """
    found = list(_examine(call, [TableName.parse(table) for table in tables]))
    healthy = all(check.status != "failed" for check in found)
    width = max(len(check.name) for check in found)
    result(
        call.as_json,
        {"ok": healthy, "checks": [check._asdict() for check in found]},
        "\n".join(f"{c.status:<8} {c.name:<{width}}  {one_line(c.detail)}" for c in found),
    )
    return healthy


def _examine(call: Invocation, tables: list[TableName]) -> Iterator[Check]:
    try:
        dsn, listener = Dsn.parse(call.url), Dsn.parse(call.listener_url)
        connection = open_psycopg(dsn)
    except PgfreshError as error:
        yield Check("connection", "failed", str(error))
        return
    with connection:
        version = connection.info.server_version // 10_000
        if version < MIN_SERVER_VERSION:
            advice = f"PostgreSQL {version} is too old. Upgrade to {MIN_SERVER_VERSION} or later."
            yield Check("connection", "failed", advice)
            return
        yield Check("connection", "ok", f"PostgreSQL {version}, {dsn}.")
        server = list(checks.check_server(connection, listener))
        yield from server
        yield from checks.check_log(connection)
        yield from check_server_log(connection)
        yield from _check_contents(call, connection, tables, server)


def _check_contents(
    call: Invocation, connection: Connection, tables: list[TableName], server: list[Check]
) -> Iterator[Check]:
    search, pooled = None, checks.POOLED in server
    if connection.execute(_HAS_KNOWLEDGE_BASE).fetchone() == (True,):
        try:
            search = import_search("doctor", "Checking this database's knowledge base")
        except PgfreshError as error:
            yield Check("search", "warning", str(error))
    watches = checks.check_watches(connection, tables, search.WATCHES if search else (), pooled=pooled)
    yield from watches
    if search:
        is_delivered = any((check.name, check.status) == ("delivery", "ok") for check in server)
        yield from search.check_knowledge_base(call.url, connection, is_notified=is_delivered and not pooled)
    elif not watches:
        advice = "Nothing is watched. Run `pgfresh install TABLE` to cache, or `pgfresh migrate` for search."
        yield Check("watches", "failed", advice)


COMMANDS = [doctor]
