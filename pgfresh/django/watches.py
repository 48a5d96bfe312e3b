"""Brings the tables' watches into line with the models, over Django's own connection.

That connection has the role, the `search_path` and the transaction in which the tables were made.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.db import DatabaseError, transaction

from db_triggers.errors import first_line
from db_triggers.names import TableName, literal
from db_triggers.watches import catalog, ddl, log_ddl
from db_triggers.watches.catalog import Relation
from db_triggers.watches.installation import LOCK_TIMEOUT
from db_triggers.watches.watch import Watch, encode_filter
from pgfresh.django.options import Options
from pgfresh.django.tables import ModelTable, model_tables

# A comment on one trigger says that the app installed the watch. It repeats the watch, so it no longer fits
# once someone has put another in its place.
_MARKED = ddl.TRIGGERS["INSERT"]
_MARK = "Installed by pgfresh.django: "
_MARKS = f"""
    SELECT c.oid::int8, n.nspname::text, c.relname::text, d.description
    FROM pg_catalog.pg_trigger t
    JOIN pg_catalog.pg_description d ON d.classoid = t.tableoid AND d.objoid = t.oid
    JOIN pg_catalog.pg_class c ON c.oid = t.tgrelid
    JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    WHERE t.tgname = {literal(_MARKED)} AND starts_with(d.description, {literal(_MARK)})
"""
_LOCK_NOT_AVAILABLE = "55P03"


class Found(NamedTuple):
    """A model's table, as the database has it."""

    model: ModelTable
    family: list[Relation]
    ours: bool
    """Whether it has a watch that the app installed."""

    def wanted(self) -> Watch | None:
        # A view is followed through its tables, and a partition through its parent.
        if (
            self.model.left_out
            or not self.family
            or self.family[0].partition
            or catalog.unwatchable(self.family)
        ):
            return None
        return self.model.watch(self.family[0].table, self.family[0].columns or {})

    def needs_installing(self) -> bool:
        """A watch that someone else chose is never replaced."""
        watch = self.wanted()
        if watch is None or (self.family[0].triggers and not self.ours):
            return False
        return catalog.trigger_fault(self.family[0], watch, exactly=True) is not None


@dataclass
class Outcome:
    installed: list[TableName] = field(default_factory=list)
    removed: list[TableName] = field(default_factory=list)
    failures: dict[str, list[TableName]] = field(default_factory=dict)
    """The tables that each cause kept from changing."""


def survey(connection: Any, options: Options) -> list[Found]:
    models = model_tables(connection.alias, options)
    marks = {oid: text for oid, _, _, text in _rows(connection, _MARKS)}
    families = _inspect(connection, [model.name for model in models])
    return [
        Found(model, family, bool(family) and _is_ours(family[0], marks))
        for model, family in zip(models, families, strict=True)
    ]


def install(connection: Any, options: Options) -> Outcome:
    """Installs, mends and removes the app's own watches. With nothing to do, it locks no table."""
    changer = _Changer(connection)
    for found in survey(connection, options):
        if found.ours and found.model.left_out:
            changer.remove(found.family[0].table)
        elif found.needs_installing() and (watch := found.wanted()):
            changer.install(watch)
    return changer.finish()


def uninstall(connection: Any) -> Outcome:
    """Removes every watch that the app installed, in any schema, whether or not its model still exists."""
    marked = _rows(connection, _MARKS)
    marks, changer = {oid: text for oid, _, _, text in marked}, _Changer(connection)
    for family in _inspect(connection, [TableName(schema, name) for _, schema, name, _ in marked]):
        if family and _is_ours(family[0], marks):
            changer.remove(family[0].table)
    return changer.finish()


class _Changer:
    """Changes each table in a transaction of its own, as holding many locks could deadlock a live site."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._outcome = Outcome()
        self._done: set[str] = set()

    def install(self, watch: Watch) -> None:
        table = TableName.parse(watch.table)
        mark = f"COMMENT ON TRIGGER {_MARKED} ON {table.sql} IS {literal(_MARK + encode_filter(watch))}"
        # Watches share the statements that make the log and the trigger functions.
        statements = [each for each in (*ddl.install_sql(watch), mark) if each not in self._done]
        if self._change(table, statements):
            self._done.update(statements)
            self._outcome.installed.append(table)

    def remove(self, table: TableName) -> None:
        if self._change(
            table, [f"DROP TRIGGER IF EXISTS {name} ON {table.sql}" for name in ddl.TRIGGERS.values()]
        ):
            self._outcome.removed.append(table)

    def finish(self) -> Outcome:
        if self._outcome.installed or self._outcome.removed:
            self._change(
                TableName(log_ddl.SCHEMA, "changes"), [log_ddl.uninstall_sql()]
            )  # whatever is now unused
        return self._outcome

    def _change(self, table: TableName, statements: Iterable[str]) -> bool:
        connection = self._connection
        try:
            with transaction.atomic(using=connection.alias), connection.cursor() as cursor:
                # While DDL waits for a lock, every other writer waits behind it.
                cursor.execute("SHOW lock_timeout")
                [theirs] = cursor.fetchone()
                ours, restore = (
                    f"SET LOCAL lock_timeout = {literal(t)}" for t in (f"{LOCK_TIMEOUT}s", theirs)
                )
                cursor.execute(";\n".join([ours, *statements, restore]))
        except DatabaseError as error:
            code = getattr(error.__cause__, "sqlstate", None) or getattr(error.__cause__, "pgcode", None)
            locked = f"another transaction held a lock for {LOCK_TIMEOUT:g} s"
            cause = locked if code == _LOCK_NOT_AVAILABLE else first_line(error)
            self._outcome.failures.setdefault(cause, []).append(table)
            return False
        return True


def _is_ours(table: Relation, marks: dict[int, str]) -> bool:
    return table.watch is not None and marks.get(table.oid) == _MARK + encode_filter(table.watch)


def _inspect(connection: Any, names: list[TableName]) -> list[list[Relation]]:
    return catalog.families(len(names), _rows(connection, catalog.inspect_sql(names))) if names else []


def _rows(connection: Any, sql: str) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return list(cursor.fetchall())
