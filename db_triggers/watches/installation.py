"""Installs and removes watches on a live database, taking no lock that it does not need.

Every entry point comes here, with its own connection: that has the role, the `search_path` and the
transaction in which the tables were made.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Self

import psycopg

from db_triggers.errors import InputError, PgfreshError, first_line
from db_triggers.names import TableName
from db_triggers.watches import catalog, ddl, log_ddl
from db_triggers.watches.catalog import Relation
from db_triggers.watches.watch import Watch, covers, install_command, on_table, scope_columns

Connection = psycopg.Connection[tuple[Any, ...]]

LOCK_TIMEOUT = 3.0
_ADVISORY_LOCK = int.from_bytes(b"pgfreshW")


class UnwatchableError(InputError):
    """The name is not that of a table which can have a watch of its own."""


class ChangeError(PgfreshError):
    """The database refused a change. `cause` says why without naming the table or a command's option."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause


class Installer:
    """`execute` runs a statement that has no parameters, and gives its rows, if any.

    `atomic` opens a transaction, or a savepoint inside the caller's.
    """

    def __init__(
        self,
        execute: Callable[[str], Iterable[Any]],
        atomic: Callable[[], AbstractContextManager[object]],
        lock_timeout: float | None = None,
    ) -> None:
        self.execute = execute
        self._atomic = atomic
        self._lock_timeout = lock_timeout or LOCK_TIMEOUT
        self.script: list[str] | None = None
        """If set, each change is added to it as one statement, and is not made."""
        self._scripted: set[str] = set()

    @classmethod
    def over_psycopg(cls, connection: Connection, lock_timeout: float | None = None) -> Self:
        def execute(sql: str) -> Iterable[Any]:
            cursor = connection.execute(sql.encode())
            return cursor.fetchall() if cursor.description else ()

        return cls(execute, connection.transaction, lock_timeout)

    @classmethod
    def over_sqlalchemy(cls, connection: Any, *, committing: bool = False) -> Self:
        """With `committing`, each change is a transaction of its own. Otherwise the caller commits."""

        def execute(sql: str) -> Iterable[Any]:
            result = connection.exec_driver_sql(sql, execution_options={"no_parameters": True})
            return result.all() if result.returns_rows else ()

        if committing:
            return cls(execute, connection.begin)
        autocommit = connection.connection.dbapi_connection.autocommit  # where SAVEPOINT would fail
        return cls(execute, nullcontext if autocommit else connection.begin_nested)

    def inspect(self, names: Sequence[TableName]) -> list[list[Relation]]:
        with self._atomic():
            return catalog.families(len(names), self.execute(catalog.inspect_sql(names)))

    def install(self, watch: Watch, *, replace: bool = False, comment: str | None = None) -> bool:
        """Returns whether anything had to change. `comment` is left on one of the table's triggers."""
        name = TableName.parse(watch.table)
        with self._changing(name) as family:
            _check(watch, family)
            due = lacking(watch, family)
            for member in due:
                if member.watch and not replace and not covers(watch, member.watch):
                    raise InputError(
                        f"{member.table} has a wider watch ({install_command(member.watch)}), and functions "
                        "that rely on it would go stale. Add --replace if none does."
                    )
            statements = ddl.install_sql(*(on_table(watch, member.table) for member in due))
            if comment and family[0] in due:
                statements.append(ddl.comment_sql(family[0].table, comment))
            # A table that had a watch before it was attached would report each write twice.
            attached = [member for member in family if due and member.partition and member.has_own_triggers]
            self._run([*(ddl.drop_triggers_sql(member.table) for member in attached), *statements])
            return bool(due)

    def uninstall(self, table: str) -> bool:
        """Returns whether there was a watch to remove."""
        with self._changing(TableName.parse(table)) as family:
            watched = [member for member in family if member.role != "read" and member.has_own_triggers]
            self._run(each for member in watched for each in ddl.uninstall_sql(str(member.table)))
            return bool(watched)

    def renew(self, advise: Callable[[str], None]) -> None:
        """Moves each watch that uses an earlier version of the log to today's, a table at a time."""
        with self._atomic():
            names = [TableName(*row) for row in self.execute(catalog.WATCHED)]
        for table, *_ in filter(None, self.inspect(names)):
            if table.watch and not table.partition and table.log_versions - {log_ddl.VERSION}:
                try:
                    self.install(table.watch)
                except PgfreshError as error:
                    advise(f"The watch of {table.table} still works, but was not renewed. {error}")

    def tidy(self) -> None:
        """Does what every change ends with, such as letting a new backup role dump the log."""
        with self._alone(TableName("pgfresh_log", "changes")):
            self._run([log_ddl.tidy_sql()])

    def _run(self, statements: Iterable[str]) -> None:
        if self.script is None:
            self.execute(ddl.with_lock_timeout(statements, self._lock_timeout))
            return
        # Every watch needs the log's functions, which are long. A script that is run in order has them once.
        if due := [each for each in statements if each not in self._scripted]:
            self._scripted.update(due)
            self._scripted.discard(log_ddl.tidy_sql())
            self.script.append(ddl.with_lock_timeout(due, self._lock_timeout))

    @contextmanager
    def _changing(self, name: TableName) -> Iterator[list[Relation]]:
        """Gives the table and its descendants."""
        with self._alone(name):
            [family] = catalog.families(1, self.execute(catalog.inspect_sql([name])))
            if not family:
                raise InputError(
                    f"There is no table {name}. Name it as in SQL, with its schema if need be: "
                    'shop."Order Items".'
                )
            if family[0].partition:
                raise UnwatchableError(
                    f"{name} is a partition. Name its partitioned table, whose watch covers it."
                )
            yield family

    @contextmanager
    def _alone(self, name: TableName) -> Iterator[None]:
        """A transaction in which no other installer runs."""
        try:
            with self._atomic():
                self.execute(f"SELECT pg_catalog.pg_advisory_xact_lock({_ADVISORY_LOCK})::text")
                yield
        except Exception as error:
            # Django and SQLAlchemy wrap the driver's error.
            raised = error.__cause__ or error
            if code := getattr(raised, "sqlstate", None) or getattr(raised, "pgcode", None):
                raise self._explained(name, code, first_line(raised)) from None
            raise

    def _explained(self, name: TableName, code: str, said: str) -> PgfreshError:
        if code == "55P03":  # lock_not_available
            seconds = f"{self._lock_timeout:g} s"
            return ChangeError(
                f"Another transaction kept {name} locked for {seconds}, so nothing was changed. "
                "Try again when it has ended, or raise --lock-timeout.",
                f"another transaction held a lock for {seconds}",
            )
        if code.startswith("22") or code == "42883":  # a value or an operator that the column's type lacks
            return InputError(f"The filter does not suit {name}: {said}. Correct --where.")
        if code != "42501":  # insufficient_privilege
            remedy = "Nothing was changed."
        elif re.search("pgfresh_log|pgfresh_record_|for database|SET ROLE|member of role", said):
            remedy = (
                "The schema pgfresh_log belongs to one role. "
                "Connect as a member of it, or have an administrator make you its owner."
            )
        elif "for schema" in said:
            remedy = "The trigger function goes there, so this role and the log's owner need CREATE on it."
        else:
            remedy = "Connect as its owner, or give the owner the output of --sql."
        return ChangeError(f"Cannot change the watch of {name}: {said}. {remedy}", said)


def install(
    connection: Connection, watch: Watch, *, replace: bool = False, lock_timeout: float = LOCK_TIMEOUT
) -> bool:
    return Installer.over_psycopg(connection, lock_timeout).install(watch, replace=replace)


def uninstall(connection: Connection, table: str, *, lock_timeout: float = LOCK_TIMEOUT) -> bool:
    return Installer.over_psycopg(connection, lock_timeout).uninstall(table)


def inspect(connection: Connection, names: Sequence[TableName]) -> list[list[Relation]]:
    return Installer.over_psycopg(connection).inspect(names)


def lacking(watch: Watch, family: Sequence[Relation]) -> list[Relation]:
    """The tables of the family that need triggers, if the first is to have `watch`."""

    def is_served(owner: Relation) -> bool:
        own, inherited = owner.watch, family[0].watch and on_table(family[0].watch, owner.table)
        # A child may have been given a watch of its own, for instance with other scopes.
        wanted = own if own and own != inherited and own.via == watch.via and covers(own, watch) else watch
        members = catalog.lineage(owner, family) if owner.kind == "p" else [owner]
        return not any(catalog.trigger_fault(m, on_table(wanted, m.table), exactly=True) for m in members)

    # Partitions get their triggers from Postgres; INHERITS children need their own.
    return [member for member in family if not member.partition and not is_served(member)]


def _check(watch: Watch, family: Sequence[Relation]) -> None:
    if problem := catalog.unwatchable(family):
        raise UnwatchableError(problem)
    columns = family[0].columns or {}
    for column in (*watch.where, *watch.columns, *scope_columns(watch)):
        if column not in columns:
            raise InputError(f"{watch.table} has no column {column!r}. It has: {', '.join(columns)}.")
        if column in family[0].virtual and column in scope_columns(watch):
            raise InputError(
                f"{column!r} of {watch.table} is a virtual generated column, which a trigger cannot read. "
                "Choose another scope, or make the column STORED."
            )
