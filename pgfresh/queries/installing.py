"""Installs the watches that an ORM's models imply, on tables that have none."""

import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from db_triggers.names import TableName
from db_triggers.watches import catalog
from db_triggers.watches.ddl import install_sql
from db_triggers.watches.watch import Watch, install_command, scope_columns

logger = logging.getLogger("pgfresh")

# Each scope column makes every write dearer, and few queries pin a table by more than its first few keys.
MAX_SCOPES = 6

# Runs a statement that has no parameters, and gives its rows, if any.
Execute = Callable[[str], Iterable[Any]]


def log_watch(table: TableName, keys: Iterable[str]) -> Watch:
    return Watch(str(table), via="log", scope=list(dict.fromkeys(keys))[:MAX_SCOPES])


def install_missing(execute: Execute, watches: Sequence[Watch]) -> list[Watch]:
    """Returns those that it installed. Call it inside a transaction.

    A watch that is already there was chosen by someone, so it is reported and never replaced.
    """
    names = [TableName.parse(watch.table) for watch in watches]
    families = catalog.families(len(names), execute(catalog.inspect_sql(names))) if names else []
    installed: dict[int, Watch] = {}
    for watch, family in zip(watches, families, strict=True):
        # A view is followed through its tables, and a partition through its parent.
        if not family or family[0].partition or catalog.unwatchable(family) or family[0].oid in installed:
            continue
        table, present = family[0], family[0].watch
        if present is None:
            columns = [column for column in scope_columns(watch) if column in (table.columns or {})]
            installed[table.oid] = log_watch(table.table, columns)
        elif present.via != "log" or present.where or present.columns:
            logger.warning(
                "Queries over %s are not cached, as its watch is %r. To change that, run: %s --replace",
                table.table,
                present,
                install_command(watch),
            )
    # Many watches share the statements that make the log and the trigger functions.
    for statement in dict.fromkeys(each for watch in installed.values() for each in install_sql(watch)):
        execute(statement)
    return list(installed.values())
