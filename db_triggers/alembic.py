"""Watches in Alembic: reversible operations, and autogenerate for the watches that you declare.

Importing this module adds `op.install_watch` and `op.uninstall_watch`.
"""

import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from alembic import util
from alembic.autogenerate import comparators, renderers
from alembic.autogenerate.api import AutogenContext
from alembic.operations import MigrateOperation, Operations
from alembic.operations.ops import DropTableOp, UpgradeOps
from sqlalchemy import MetaData

from db_triggers.errors import InputError
from db_triggers.names import TableName
from db_triggers.watches import catalog, ddl
from db_triggers.watches.installation import LOCK_TIMEOUT, Installer, UnwatchableError, lacking
from db_triggers.watches.models import Keys
from db_triggers.watches.watch import Value, Via, Watch, on_table, source_arguments

__all__ = ["declare"]

logger = logging.getLogger("alembic.pgfresh")

_DECLARED = "pgfresh.watches"
# From Alembic 1.18 on, a comparator of ours would otherwise run before the tables have been compared.
_AFTER_TABLES: dict[str, Any] = (
    {"priority": util.DispatchPriority.LAST} if hasattr(util, "DispatchPriority") else {}
)


def declare(metadata: MetaData, *watches: Watch) -> None:
    """Makes autogenerate keep these watches installed, and no other on the tables of `metadata`."""
    metadata.info.setdefault(_DECLARED, {}).update({watch.table: watch for watch in watches})


def declare_keys(metadata: MetaData, keys: Mapping[TableName, Keys]) -> None:
    """Declares the watch that each table's keys imply. Autogenerate works it out once it sees the table."""
    metadata.info.setdefault(_DECLARED, {}).update({str(table): each for table, each in keys.items()})


@Operations.register_operation("install_watch")
class InstallWatchOp(MigrateOperation):
    def __init__(self, watch: Watch) -> None:
        self.watch = watch

    @classmethod
    def install_watch(
        cls,
        operations: Operations,
        table: str,
        *,
        where: Mapping[str, Value | Iterable[Value]] | None = None,
        columns: Iterable[str] | None = None,
        scope: str | Iterable[str] | None = None,
        via: Via = "notify",
    ) -> None:
        """Installs a watch, replacing any other on the table. The arguments are those of `Watch`."""
        operations.invoke(cls(Watch(table, where=where, columns=columns, scope=scope, via=via)))

    def reverse(self) -> MigrateOperation:
        return UninstallWatchOp(self.watch)

    def to_diff_tuple(self) -> tuple[Any, ...]:
        return "install_watch", self.watch


class _MendWatchOp(InstallWatchOp):
    """Installs the watch that the table has already, so going back leaves it there."""

    def reverse(self) -> MigrateOperation:
        return self


@Operations.register_operation("uninstall_watch")
class UninstallWatchOp(MigrateOperation):
    def __init__(self, watch: Watch) -> None:
        self.watch = watch

    @classmethod
    def uninstall_watch(cls, operations: Operations, table: str) -> None:
        """Removes the table's watch."""
        operations.invoke(cls(Watch(table)))

    def reverse(self) -> MigrateOperation:
        return InstallWatchOp(self.watch)

    def to_diff_tuple(self) -> tuple[Any, ...]:
        return "uninstall_watch", self.watch


@Operations.implementation_for(InstallWatchOp)
def _install(operations: Operations, operation: InstallWatchOp) -> None:
    watch = operation.watch
    _change(operations, lambda installer: installer.install(watch, replace=True), ddl.install_sql(watch))


@Operations.implementation_for(UninstallWatchOp)
def _uninstall(operations: Operations, operation: UninstallWatchOp) -> None:
    table = operation.watch.table
    _change(operations, lambda installer: installer.uninstall(table), ddl.uninstall_sql(table))


def _change(operations: Operations, online: Callable[[Installer], object], offline: list[str]) -> None:
    if operations.get_context().as_sql:
        operations.execute(ddl.with_lock_timeout(offline, LOCK_TIMEOUT).replace(":", r"\:"))
        return
    try:
        online(Installer.over_sqlalchemy(operations.get_bind()))
    except UnwatchableError as error:  # it may have become a partition or a hypertable since autogenerate
        logger.warning("%s", error)


@renderers.dispatch_for(InstallWatchOp)
def _render_install(context: AutogenContext, operation: InstallWatchOp) -> str:
    return f"{_prefix(context)}install_watch({source_arguments(operation.watch)})"


@renderers.dispatch_for(UninstallWatchOp)
def _render_uninstall(context: AutogenContext, operation: UninstallWatchOp) -> str:
    return f"{_prefix(context)}uninstall_watch({operation.watch.table!r})"


def _prefix(context: AutogenContext) -> str:
    context.imports.add("import db_triggers.alembic  # noqa: F401")
    return str(context.opts.get("alembic_module_prefix") or "")


@comparators.dispatch_for("schema", **_AFTER_TABLES)
def _compare(context: AutogenContext, upgrade: UpgradeOps, _schemas: object) -> None:
    given = context.metadata
    metadatas = [given] if isinstance(given, MetaData) else list(given or ())
    if context.connection is None or not any(_DECLARED in metadata.info for metadata in metadatas):
        return
    declared = {
        TableName.parse(table): watch
        for metadata in metadatas
        for table, watch in metadata.info.get(_DECLARED, {}).items()
    }
    # A table that this migration drops loses its watch first, so that the downgrade brings both back.
    dropped = [TableName(op.schema, op.table_name) for op in upgrade.ops if isinstance(op, DropTableOp)]
    modelled = [TableName(table.schema, table.name) for table in context.sorted_tables]

    names = list(dict.fromkeys([*declared, *modelled, *dropped]))
    seen, inheriting = set(), set()
    for name, family in zip(names, Installer.over_sqlalchemy(context.connection).inspect(names), strict=True):
        wanted, relation = declared.get(name), family[0] if family else None
        if isinstance(wanted, Keys):
            wanted = wanted.watch(name, family)
        if relation is not None:
            # It may be the same table under another spelling, or have the watch of a declared parent.
            if relation.oid in seen or relation.partition or (relation.oid in inheriting and not wanted):
                continue
            seen.add(relation.oid)
            if wanted and (problem := catalog.unwatchable(family)):
                if not any(member.extension for member in family):
                    raise InputError(problem)
                logger.warning("%s", problem)
                wanted = None
            if wanted:
                inheriting |= {member.oid for member in family}
                if not lacking(wanted, family):
                    continue
                if relation.watch == on_table(wanted, relation.table):
                    upgrade.ops.append(_MendWatchOp(wanted))
                    continue
            # Out before other changes and in after them, as WHEN pins the columns that it names.
            if relation.watch:
                upgrade.ops.insert(0, UninstallWatchOp(on_table(relation.watch, name)))
        if wanted:
            upgrade.ops.append(InstallWatchOp(wanted))
