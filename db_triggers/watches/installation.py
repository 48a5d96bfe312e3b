"""Installs and removes watches on a live database, taking no lock that it does not need."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg

from db_triggers.errors import InputError, PgfreshError, first_line
from db_triggers.names import TableName, identifier
from db_triggers.watches import catalog, ddl, log_ddl
from db_triggers.watches.catalog import Relation
from db_triggers.watches.watch import Watch, covers, install_command, on_table, scope_columns

Connection = psycopg.Connection[tuple[Any, ...]]

LOCK_TIMEOUT = 3.0
_ADVISORY_LOCK = int.from_bytes(b"pgfreshW")


def install(
    connection: Connection, watch: Watch, *, replace: bool = False, lock_timeout: float = LOCK_TIMEOUT
) -> bool:
    """Returns whether anything had to change."""
    name = TableName.parse(watch.table)
    with _changing(connection, name, lock_timeout):
        family = _family(connection, name)
        _check(watch, family)
        if not any(catalog.trigger_fault(m, on_table(watch, m.table), exactly=True) for m in family):
            return False
        for member in _owners(family):
            installed = member.watch
            if installed and not replace and not covers(watch, installed):
                raise InputError(
                    f"{member.table} has a wider watch ({install_command(installed)}), and functions that "
                    "rely on it would go stale. Add --replace if none does."
                )
            if watch.via == "log":
                _run(connection, log_ddl.install_sql(member.table, scope_columns(watch)))
            elif not _has_function(connection, member.schema, watch):
                connection.execute(ddl.function_sql(member.schema).encode())
            _run(connection, ddl.trigger_sql(on_table(watch, member.table)))
        if any(member.watch and member.watch.via == "log" for member in family):
            _run(connection, [log_ddl.uninstall_sql()])
        return True


def uninstall(connection: Connection, table: str, *, lock_timeout: float = LOCK_TIMEOUT) -> bool:
    """Returns whether there was a watch to remove."""
    name = TableName.parse(table)
    with _changing(connection, name, lock_timeout):
        watched = [member for member in _owners(_family(connection, name)) if member.triggers]
        for member in watched:
            _run(connection, ddl.uninstall_sql(str(member.table)))
        return bool(watched)


def inspect(connection: Connection, names: Sequence[TableName]) -> list[list[Relation]]:
    return catalog.families(len(names), connection.execute(catalog.inspect_sql(names).encode()))


def _family(connection: Connection, name: TableName) -> list[Relation]:
    [family] = inspect(connection, [name])
    if not family:
        raise InputError(
            f'There is no table {name}. Name it as in SQL, with its schema if need be: shop."Order Items".'
        )
    if family[0].partition:
        raise InputError(f"{name} is a partition. Name its partitioned table, whose watch covers it.")
    return family


def _owners(family: Sequence[Relation]) -> list[Relation]:
    """Partitions get their triggers from Postgres; INHERITS children need their own."""
    return [member for member in family if not member.partition and member.role != "read"]


def _check(watch: Watch, family: Sequence[Relation]) -> None:
    if problem := catalog.unwatchable(family):
        raise InputError(problem)
    columns = family[0].columns or {}
    for column in (*watch.where, *watch.columns, *scope_columns(watch)):
        if column not in columns:
            raise InputError(f"{watch.table} has no column {column!r}. It has: {', '.join(columns)}.")


def _has_function(connection: Connection, schema: str, watch: Watch) -> bool:
    """Another role may own the schema's function, and then only a sound one can be used."""
    found = connection.execute(
        "SELECT prosrc FROM pg_catalog.pg_proc WHERE oid = to_regprocedure(%s)",
        [f"{identifier(schema)}.{ddl.FUNCTION}()"],
    ).fetchone()
    return found is not None and ddl.is_our_function(found[0], watch)


def _run(connection: Connection, statements: Sequence[str]) -> None:
    for statement in statements:
        connection.execute(statement.encode())


@contextmanager
def _changing(connection: Connection, name: TableName, lock_timeout: float) -> Iterator[None]:
    try:
        with connection.transaction():
            # While DDL waits for a lock, every other use of the table waits behind it.
            milliseconds = str(max(1, round(lock_timeout * 1000)))
            connection.execute("SELECT pg_advisory_xact_lock(%s)", [_ADVISORY_LOCK])
            connection.execute("SELECT set_config('lock_timeout', %s, true)", [milliseconds])
            yield
    except psycopg.errors.LockNotAvailable:
        raise PgfreshError(
            f"Another transaction kept {name} locked for {lock_timeout:g} s, so nothing was changed. "
            "Try again when it has ended, or raise --lock-timeout."
        ) from None
    except psycopg.errors.InsufficientPrivilege as error:
        if "pgfresh_log" in str(error) or "for database" in str(error):
            raise PgfreshError(
                f"Cannot watch {name} via the log: {first_line(error)}. The schema pgfresh_log belongs to "
                "one role. Connect as a member of it, or have an administrator make you its owner."
            ) from None
        raise PgfreshError(
            f"Cannot change the triggers of {name}: {first_line(error)}. "
            "Connect as its owner, or give the owner the output of --sql."
        ) from None
    except (psycopg.DataError, psycopg.errors.UndefinedFunction) as error:
        raise InputError(f"The filter does not suit {name}: {first_line(error)}. Correct --where.") from None
