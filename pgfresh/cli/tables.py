"""Commands for watching your own tables."""

from datetime import datetime

import click

from db_triggers.connect import open_psycopg
from db_triggers.dsn import Dsn
from db_triggers.freshness.changes import Change
from db_triggers.listener.link import Link
from db_triggers.listener.payload import CHANNEL
from db_triggers.listener.tail import tail
from db_triggers.names import TableName
from db_triggers.watches import installation
from db_triggers.watches.ddl import install_sql, uninstall_sql
from db_triggers.watches.watch import Via, Watch, scope_columns
from pgfresh.cli.output import one_line, result, tell
from pgfresh.cli.running import Invocation, command
from pgfresh.cli.table_options import column_name, column_names, lock_timeout_option, parse_where

_tables = click.argument("table", nargs=-1, required=True)
_sql = click.option("--sql", is_flag=True, help="Print the SQL instead of running it.")


@command()
@_tables
@click.option(
    "--where",
    metavar="COLUMN=VALUE",
    multiple=True,
    help="Report only rows that match; also 'COLUMN IS NULL'. Repeat for more columns or values.",
)
@click.option(
    "--columns", metavar="A,B", multiple=True, help="Report an UPDATE only if it changes one of these."
)
@click.option(
    "--scope",
    metavar="COLUMN",
    multiple=True,
    help="Report this column's value too, so that a write invalidates only the results for that value. "
    "With --via log, repeat it for more columns. Default: the scopes that the table's watch has now. "
    "Give '' for none.",
)
@click.option(
    "--via",
    type=click.Choice(["notify", "log"], case_sensitive=False),
    help="How writes are reported. Choose log for cached queries, for busy tables, and behind a pooler. "
    "Default: as the table's watch does now, or else notify.",
)
@click.option("--replace", is_flag=True, help="Allow a watch that reports less than the installed one.")
@_sql
@lock_timeout_option
def install(
    call: Invocation,
    table: tuple[str, ...],
    where: tuple[str, ...],
    columns: tuple[str, ...],
    scope: tuple[str, ...],
    via: Via | None,
    replace: bool,
    sql: bool,
    lock_timeout: float,
) -> None:
    """Give each table a watch: triggers that report its writes, so that reads of it can be cached.

    @cached functions work with any watch. Cached queries need --via log, and no --where or
    --columns. Connect as the owner of the tables.
    """
    tests, compared = parse_where(where), column_names(columns)
    tables = list(dict.fromkeys(map(TableName.parse, table)))

    def asked(name: TableName, installed: Watch | None) -> Watch:
        """What is not given stays as it is installed."""
        way = via or (installed.via if installed else "notify")
        scopes = [column_name(column) for group in scope for column in _split_scope(group, way)]
        if installed and not scope:
            scopes = list(scope_columns(installed)[: None if way == "log" else 1])
        return Watch(str(name), where=tests, columns=compared, scope=scopes, via=way)

    if sql:
        _print_sql(call, install_sql(*(asked(name, None) for name in tables)), lock_timeout)
        return
    with open_psycopg(Dsn.parse(call.url)) as connection, connection.transaction():
        installer = installation.Installer.over_psycopg(connection, lock_timeout)
        changed = {
            str(name): installer.install(asked(name, family[0].watch if family else None), replace=replace)
            for name, family in zip(tables, installer.inspect(tables), strict=True)
        }
    _print_outcome(call, changed, "is now watched", "is already watched")


@command()
@_tables
@_sql
@lock_timeout_option
def uninstall(call: Invocation, table: tuple[str, ...], sql: bool, lock_timeout: float) -> None:
    """Remove each table's watch. Reads of the table then go to the database."""
    if sql:
        _print_sql(call, [statement for each in table for statement in uninstall_sql(each)], lock_timeout)
        return
    with open_psycopg(Dsn.parse(call.url)) as connection, connection.transaction():
        changed = {
            each: installation.uninstall(connection, each, lock_timeout=lock_timeout)
            for each in dict.fromkeys(table)
        }
    _print_outcome(call, changed, "is no longer watched", "was not watched")


def _print_outcome(call: Invocation, changed: dict[str, bool], yes: str, no: str) -> None:
    each = [{"table": table, "changed": did} for table, did in changed.items()]
    document = each[0] if len(each) == 1 else {"tables": each, "changed": any(changed.values())}
    result(call.as_json, document, "\n".join(f"{t} {yes if did else no}." for t, did in changed.items()))


def _split_scope(given: str, via: Via) -> list[str]:
    """The log takes `--scope a,b` as `--columns` does. A quoted name may hold a comma."""
    if not given:
        return []
    return given.split(",") if via == "log" and '"' not in given else [given]


def _print_sql(call: Invocation, statements: list[str], lock_timeout: float) -> None:
    script = ["BEGIN", f"SET LOCAL lock_timeout = '{round(lock_timeout * 1000)}ms'", *statements, "COMMIT"]
    result(call.as_json, {"statements": statements}, ";\n\n".join(script) + ";")


@command()
async def watch(call: Invocation) -> None:
    """Print the writes to watched tables as they happen. With --json, print one object a line."""
    dsn = Dsn.parse(call.listener_url)

    def show(change: Change | None, payload: str | None) -> None:
        now = datetime.now().astimezone()
        what = "everything" if change is None else change.table
        if change and change.column:
            what += f" {change.column}={change.value}"
        fields = change._asdict() if change else dict.fromkeys(Change._fields)
        via = "log" if payload is None else "notify"
        document = {"time": now.isoformat(), **fields, "payload": payload, "via": via}
        result(call.as_json, document, f"{now:%H:%M:%S.%f}"[:-3] + f"  {one_line(what)}")

    def ready(link: Link) -> None:
        ways = "to the change log alone, through a pooler," if link.pooled else f"on {CHANNEL} and to any log"
        tell(f"Listening {ways} in {dsn}. Ctrl-C stops.")

    await tail(dsn, show, ready)


COMMANDS = [install, uninstall, watch]
