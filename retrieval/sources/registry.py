"""Adds and removes sources, and compares one with its table. All of this blocks."""

import shlex
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import psycopg

from db_triggers.errors import InputError, PgfreshError, first_line
from db_triggers.watches import installation
from db_triggers.watches.installation import LOCK_TIMEOUT, Connection
from db_triggers.watches.watch import Watch
from retrieval.schema import QUEUE, content_hash
from retrieval.sources import rows, trigger
from retrieval.sources.catalog import Table
from retrieval.sources.definition import Definition

_LOGGED_QUEUE = Watch(QUEUE.table, scope=QUEUE.scope, via="log")
# With a source's name, this is the lock that workers share and that all here takes alone.
LOCK_SPACE = int.from_bytes(b"pgfS")
# Nobody asked for the mending of a trigger, and writers queue behind it. So it gives up soon, and before
# PostgreSQL would choose between it and a writer in a deadlock.
MENDING_TIMEOUT = 0.3
# A role's limits are meant for its requests. Under them, one large row would fail its batch for ever.
NO_TIME_LIMITS = """
    SELECT set_config(name, '0', true)
    FROM unnest(ARRAY['statement_timeout', 'idle_in_transaction_session_timeout', 'transaction_timeout']) name
    WHERE current_setting(name, true) <> '0'
"""
# Of the source `s`: whether its table may have changed in a way that the queue does not show row by row.
NEEDS_COMPARING = """(s.facts IS DISTINCT FROM kb_source_facts(s)
    OR s.name IN (SELECT source FROM kb_source_queue WHERE entity_id IS NULL OFFSET 0))"""
_BODIES = "SELECT definition, prosrc FROM kb_source JOIN pg_proc ON oid = to_regproc(trigger_name)"


def add(connection: Connection, source: Definition, *, replacing: bool, lock_timeout: float) -> bool:
    """Returns whether anything had to change. Nothing is read from the table yet."""
    with _alone(connection, source.name, lock_timeout):
        name = _trigger_of(connection, source.name)[1]
        table = Table(connection, source.table, name)
        source = replace(source, table=table.name, key=source.key or table.primary_key)
        table.require_suitable(source)
        earlier = _definition(connection, source.name)
        if earlier == source and table.is_followed(source):
            return False
        if earlier and earlier != source and not replacing:
            raise InputError(
                f"A source of that name is already there ({earlier.command()}). "
                "Add --replace to change it, or give this one another --name."
            )
        with connection.transaction(force_rollback=True):
            connection.execute(rows.SETTINGS)
            _limit_waits(connection, lock_timeout)
            connection.execute(f"{rows.published(source)} LIMIT 0".encode())
        installation.install(connection, _LOGGED_QUEUE, lock_timeout=lock_timeout)
        connection.execute(
            "INSERT INTO kb_source (name, definition, schema_name, table_name, columns, trigger_name) "
            "VALUES (%s, %s, %s, %s, %s, %s) ON CONFLICT (name) DO UPDATE "
            "SET (definition, schema_name, table_name, columns, facts, problem) = "
            "(excluded.definition, excluded.schema_name, excluded.table_name, excluded.columns, NULL, NULL)",
            [source.name, source.to_json(), *source.table, source.columns, name],
        )
        # Last, as writers wait from here until the commit.
        if earlier and earlier.table != source.table:
            connection.execute(trigger.uninstall_sql(name).encode())
        _install_trigger(connection, source, table)
    return True


def remove(connection: Connection, name: str, *, lock_timeout: float) -> int:
    """Returns how many documents went with it."""
    # In two steps, so that writers do not wait while a large mirror is deleted. Between them it is withheld.
    with _alone(connection, name, lock_timeout):
        source = require(connection, name)
        connection.execute(trigger.uninstall_sql(_trigger_of(connection, name)[1]).encode())
    with _alone(connection, name, lock_timeout):
        removed = connection.execute("DELETE FROM kb_entity WHERE source = %s", [source.label]).rowcount
        connection.execute("DELETE FROM kb_source_queue WHERE source = %s", [name])
        connection.execute("DELETE FROM kb_source_seal WHERE source = %s", [name])
        connection.execute("DELETE FROM kb_source WHERE name = %s", [name])
        # Again, in case a worker has mended the trigger meanwhile.
        connection.execute(trigger.uninstall_sql(_trigger_of(connection, name)[1]).encode())
    return removed


def require(connection: Connection, name: str) -> Definition:
    if source := _definition(connection, name):
        return source
    known = [each for (each,) in connection.execute("SELECT name FROM kb_source ORDER BY name")]
    raise InputError(f"There is no source {name!r}. There are: {', '.join(known) or 'none'}.")


def compare(connection: Connection, name: str) -> None:
    """Queues what differs, which ends the withholding of a source.

    Raises `PgfreshError`, and notes it for `doctor`, if the source cannot be followed.
    """
    try:
        # A transaction of its own, so that the table's writers do not wait for the comparison.
        with _alone(connection, name, MENDING_TIMEOUT):
            _mend_trigger(connection, name)
        with _alone(connection, name, LOCK_TIMEOUT):
            _compare(connection, name)
    except PgfreshError as error:
        connection.execute(
            "UPDATE kb_source SET problem = %s WHERE name = %s AND problem IS DISTINCT FROM %s",
            [str(error), name, str(error)],
        )
        raise


def renew_triggers(connection: Connection, names: Collection[str]) -> None:
    """Replaces the trigger functions that another release wrote, for these sources or all.

    That locks no table, but calls for a comparison. If it fails, the old function goes on working.
    """
    for definition, body in connection.execute(_BODIES).fetchall():
        source = Definition.from_json(definition)
        if body != trigger.function_body(source) and (not names or source.name in names):
            with suppress(PgfreshError), _alone(connection, source.name, MENDING_TIMEOUT):
                source = require(connection, source.name)  # as it is now that nobody can change it
                connection.execute(
                    trigger.function_sql(source, *_trigger_of(connection, source.name)).encode()
                )


def examine(connection: Connection, source: Definition) -> Table:
    """Raises `InputError` for what only the user can put right."""
    name = _trigger_of(connection, source.name)[1]
    try:
        table = Table(connection, source.table, name)
        table.require_suitable(source)
    except InputError as error:
        anew = f"pgfresh source add --replace --name {shlex.quote(source.name)} TABLE ..."
        raise InputError(f"{error} To define the source anew, run: {anew}") from None
    if disabled := table.disabled():
        raise InputError(f"Its trigger is disabled. Run: ALTER TABLE {disabled} ENABLE ALWAYS TRIGGER {name}")
    return table


def _mend_trigger(connection: Connection, name: str) -> None:
    """After DISABLE and ENABLE it no longer fires ALWAYS, and a table that was swapped in has none."""
    source = _definition(connection, name)
    if source and not (table := examine(connection, source)).is_followed(source):
        _install_trigger(connection, source, table)


def _compare(connection: Connection, name: str) -> None:
    # The facts come first. Whatever changes after this makes them untrue, and calls for another comparison.
    due = connection.execute(
        "SELECT definition, kb_source_facts(s), kb_source_seal(s) FROM kb_source s "
        f"WHERE name = %s AND {NEEDS_COMPARING}",
        [name],
    ).fetchone()
    if due is None:  # another worker has done it
        return
    source, facts, seal = Definition.from_json(due[0]), due[1], due[2]
    if not examine(connection, source).is_followed(source):
        raise PgfreshError(
            f"Its trigger is missing or altered. As the table's owner, run: {source.command()}"
        )

    # The comparison covers what was queued before it. Later rows stay.
    connection.execute("DELETE FROM kb_source_queue WHERE source = %s", [name])
    connection.execute(rows.SETTINGS)
    # The user's migrations wait from here until the commit, so all else is left to the batches.
    connection.execute(rows.comparison_sql(source).encode())
    _limit_waits(connection, LOCK_TIMEOUT)
    connection.execute("UPDATE kb_source SET facts = %s, problem = NULL WHERE name = %s", [facts, name])
    connection.execute("DELETE FROM kb_source_seal WHERE source = %s", [name])
    if seal:
        connection.execute("INSERT INTO kb_source_seal VALUES (%s, %s)", [name, seal])


def _definition(connection: Connection, name: str) -> Definition | None:
    found = connection.execute("SELECT definition FROM kb_source WHERE name = %s", [name]).fetchone()
    return Definition.from_json(found[0]) if found else None


def _trigger_of(connection: Connection, source: str) -> tuple[str, str]:
    """The knowledge base's schema, and a trigger's name that no other knowledge base would choose."""
    [(schema, name)] = connection.execute(
        "SELECT nspname, (SELECT trigger_name FROM kb_source WHERE name = %s) "
        "FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = 'kb_source'::regclass",
        [source],
    )
    return schema, name or f"kb_source_{content_hash(f'{schema}/{source}').hex[:12]}"


def _install_trigger(connection: Connection, source: Definition, table: Table) -> None:
    schema, name = _trigger_of(connection, source.name)
    if table.family[0].trigger_state is None:
        # The table that this one replaced may still have it, and could then not become its partition.
        connection.execute(trigger.uninstall_sql(name).encode())
    for statement in trigger.install_sql(source, schema, name):
        connection.execute(statement.encode())


def _limit_waits(connection: Connection, seconds: float) -> None:
    """While DDL waits for a lock, every other use of the table waits behind it."""
    connection.execute("SELECT set_config('lock_timeout', %s, true)", [str(max(1, round(seconds * 1000)))])


@contextmanager
def _alone(connection: Connection, name: str, lock_timeout: float) -> Iterator[None]:
    """A transaction during which no worker touches the source."""
    try:
        with connection.transaction():
            connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            connection.execute(NO_TIME_LIMITS)
            connection.execute("SELECT pg_advisory_xact_lock(%s, hashtext(%s))", [LOCK_SPACE, name])
            _limit_waits(connection, lock_timeout)
            yield
    except psycopg.errors.LockNotAvailable:
        raise PgfreshError(
            "Another transaction kept the source's table locked, so nothing was changed. "
            "Try again when it has ended."
        ) from None
    except psycopg.errors.InsufficientPrivilege as error:
        raise PgfreshError(
            f"The database refused: {first_line(error)}. Connect as a role that owns both the table and the "
            "knowledge base, and that row-level security does not restrict."
        ) from None
    except (psycopg.DataError, psycopg.errors.UndefinedFunction) as error:
        raise InputError(f"The source does not suit its table: {first_line(error)}. Check --where.") from None
