"""Checks whether examining statements writes to the server's log."""

from collections.abc import Iterator

from db_triggers.doctor import Check
from db_triggers.watches.installation import Connection
from pgfresh.queries.discovery.channel import SILENCE, SILENT_LEVELS

_NAME = "server log"
_ROLE = """SELECT quote_ident(current_user), has_language_privilege('plpgsql', 'USAGE')
    WHERE to_regnamespace('pgfresh_log') IS NOT NULL"""


def check_server_log(connection: Connection) -> Iterator[Check]:
    """Nothing, unless the database has a change log, without which no query is cached."""
    for role, runs_plpgsql in connection.execute(_ROLE).fetchall():
        with connection.transaction(force_rollback=True):
            if runs_plpgsql:
                connection.execute(SILENCE)
            [(level,)] = connection.execute("SHOW log_min_messages")
        if level in SILENT_LEVELS:
            yield Check(_NAME, "ok", f"Examining the queries of {role} writes nothing to it.")
            continue
        if connection.info.server_version < 150_000:
            cost = "That also keeps the role's errors out of the log."
            command = f"ALTER ROLE {role} SET log_min_messages = fatal"
        else:
            cost = "The grant also lets the role keep its own errors and statements out of the log."
            command = f"GRANT SET ON PARAMETER log_min_messages TO {role}"
            command += "" if runs_plpgsql else f"; GRANT USAGE ON LANGUAGE plpgsql TO {role}"
        yield Check(
            _NAME,
            "warning",
            f"Each process that caches queries as {role} writes some 10 kB to it for each statement. "
            f"A superuser can stop this. {cost} Run: {command}",
        )
