"""The mark in a database that stops every process from serving cached results.

It is an empty function. Making one locks no table, every role can see it, and it outlasts a crash.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psycopg

from db_triggers.errors import PgfreshError, first_line
from db_triggers.names import TableName, literal
from db_triggers.watches import catalog
from db_triggers.watches.installation import Connection, Installer

_NAME = "pgfresh_paused"
_COMMENT = "While this function exists, pgfresh serves no cached result. To end that, run: pgfresh resume"
_ADVISORY_LOCK = int.from_bytes(b"pgfreshP")
# What a writer sends to have the log read at once. A listener that hears it sends its next heartbeat early.
_BELL = """NOTIFY kb_published, '{"v": 1, "table": "pgfresh_log.changes"}'"""

# An idle listener may sleep through a whole pause. This notice tells it that it has missed rows of the log.
_OWNS_LOG = """SELECT FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = 'pgfresh_log' AND c.relname = 'changes'
      AND pg_catalog.pg_has_role(c.relowner, 'USAGE')"""
_ALL_CHANGED = """INSERT INTO pgfresh_log.changes
    SELECT own, 0, ARRAY[own::text] FROM pg_catalog.pg_current_xact_id() AS own"""

# Two cheap tests for a mark. Every heartbeat makes the first, and the second needs no planning.
ANY_MARK = f"EXISTS (SELECT FROM pg_catalog.pg_proc WHERE proname = '{_NAME}')"
MARK_IN_LOG = f"pg_catalog.to_regprocedure('pgfresh_log.{_NAME}()')::text"

# Anyone can make a function of that name somewhere. It counts only in the log's schema, which is closed to
# all but its owner, or if its maker owns one of the given relations.
_MARKS = f"""
    SELECT n.nspname::text, pg_catalog.pg_get_userbyid(p.proowner)::text,
           pg_catalog.pg_has_role(p.proowner, 'USAGE') OR pg_catalog.pg_has_role(n.nspowner, 'USAGE')
    FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = p.pronamespace
    WHERE p.proname = '{_NAME}' AND p.pronargs = 0 AND n.nspname !~ '^pg_'
      AND (n.nspname = 'pgfresh_log' OR EXISTS (
          SELECT FROM pg_catalog.pg_class c
          WHERE c.oid = ANY ({{relations}}) AND pg_catalog.pg_has_role(p.proowner, c.relowner, 'USAGE')))
"""
MARKS_OVER = _MARKS.format(relations="$1::oid[]")

_WATCHED = f"""
    SELECT c.oid, c.relowner, n.oid AS namespace, n.nspname FROM ({catalog.WATCHED}) AS watched (schema, name)
    JOIN pg_catalog.pg_namespace n ON n.nspname = watched.schema
    JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = watched.name
    WHERE c.relpersistence <> 't'
"""
_MARKS_OVER_WATCHES = _MARKS.format(relations=f"ARRAY(SELECT oid FROM ({_WATCHED}) AS watched)")
# The schemas in which the mark could stand, the log's first: each with its owner and this role's rights.
_PLACES = f"""
    SELECT nspname::text, pg_catalog.pg_get_userbyid(owner)::text, pg_catalog.pg_has_role(owner, 'USAGE'),
           pg_catalog.has_schema_privilege(namespace, 'CREATE')
    FROM (SELECT oid, nspname, nspowner FROM pg_catalog.pg_namespace WHERE nspname = 'pgfresh_log'
          UNION SELECT namespace, nspname, relowner FROM ({_WATCHED}) AS watched
    ) AS place (namespace, nspname, owner)
    ORDER BY nspname <> 'pgfresh_log', 1, 2
"""


class Outcome(NamedTuple):
    changed: bool
    message: str


def paused_by(installer: Installer) -> list[str]:
    """The roles whose pauses are in force."""
    return sorted({role for _, role, _ in installer.execute(_MARKS_OVER_WATCHES)})


def pause(connection: Connection) -> Outcome:
    with _as_owner(connection, "pause") as (schema, others):
        limit = f" A process that caches only tables of {' or '.join(others)} goes on." if others else ""
        marks = connection.execute(_MARKS_OVER_WATCHES.encode())
        if any(place in (schema, "pgfresh_log") for place, _, _ in marks):
            return Outcome(False, f"The cache is already paused.{limit}")
        mark = f"{TableName(schema, _NAME).sql}()"
        connection.execute(f"CREATE FUNCTION {mark} RETURNS void LANGUAGE sql AS ''".encode())
        connection.execute(f"COMMENT ON FUNCTION {mark} IS {literal(_COMMENT)}".encode())
    when = "at its next request, or within its max_staleness"
    return Outcome(True, f"Paused. Each process stops serving cached results {when}.{limit}")


def resume(connection: Connection) -> Outcome:
    with _as_owner(connection, "resume"):
        marks = connection.execute(_MARKS_OVER_WATCHES.encode()).fetchall()
        for schema, _, may_drop in marks:
            if may_drop:
                connection.execute(f"DROP FUNCTION {TableName(schema, _NAME).sql}()".encode())
        if marks and connection.execute(_OWNS_LOG).fetchall():
            connection.execute(_ALL_CHANGED)
    if left := [role for _, role, may_drop in marks if not may_drop]:
        raise PgfreshError(f"The cache is still paused by {left[0]}. Run this again as that role.")
    if not marks:
        return Outcome(False, "The cache was not paused.")
    with suppress(PgfreshError):  # the mark may have kept the log from going with its last watch
        Installer.over_psycopg(connection).tidy()
    return Outcome(True, "Resumed. Each process starts again with an empty cache.")


@contextmanager
def _as_owner(connection: Connection, action: str) -> Iterator[tuple[str, list[str]]]:
    """A transaction. Gives the schema for this role's mark, and the owners that it cannot act for."""
    try:
        with connection.transaction():
            connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            connection.execute(f"SELECT pg_catalog.pg_advisory_xact_lock({_ADVISORY_LOCK})".encode())
            places = connection.execute(_PLACES.encode()).fetchall()
            if not places:
                raise PgfreshError(
                    f"No table of this database has a watch, so there is nothing to {action}. "
                    "Check that it is the right database."
                )
            own = sorted((place for place in places if place[2]), key=lambda place: not place[3])
            if not own:
                raise PgfreshError(
                    f"Only the owner of the watches may {action} the cache. Connect as {places[0][1]}."
                )
            schema = own[0][0]
            others = sorted({owner for _, owner, is_ours, _ in places if not is_ours})
            yield schema, [] if schema == "pgfresh_log" else others
            connection.execute(_BELL)
    except psycopg.errors.ReadOnlySqlTransaction:
        raise PgfreshError(f"Cannot {action} over a read-only connection. Connect to the primary.") from None
    except psycopg.errors.InsufficientPrivilege as error:
        raise PgfreshError(
            f"Cannot {action} the cache: {first_line(error)}. Have that granted, or connect as a superuser."
        ) from None
