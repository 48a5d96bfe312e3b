"""`manage.py pgfresh`."""

from argparse import ArgumentParser
from collections.abc import Sequence
from typing import Any

from django.core.management import BaseCommand, CommandError
from django.db import DEFAULT_DB_ALIAS, DatabaseError, connections

from db_triggers.connect import open_psycopg
from db_triggers.errors import PgfreshError, first_line
from db_triggers.watches import models, pausing
from pgfresh.django import diagnosis, migrating, watches
from pgfresh.django.databases import current_options, database_named, dsn_of

_ACTIONS = {
    "status": "show which models are cached, and why the others are not",
    "doctor": "check the connection, the listener and every watch",
    "install": "install or repair the triggers on the models' tables, as migrate does",
    "uninstall": "remove every watch that the app installed",
    "pause": "stop every process from serving cached results",
    "resume": "end a pause",
}


class Command(BaseCommand):  # type: ignore[misc]
    help = "Inspects and maintains the triggers that keep cached queries fresh."
    requires_system_checks = ("pgfresh",)

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("action", choices=_ACTIONS, help="; ".join(map(": ".join, _ACTIONS.items())))
        parser.add_argument("--database", choices=tuple(connections), help="one alias, instead of all")
        parser.add_argument(
            "--sql",
            action="store_true",
            help="print the SQL of install or uninstall for one database, instead of running it",
        )

    def handle(self, *, action: str, database: str | None, sql: bool, **_: object) -> None:
        if sql:
            self._print_sql(action, connections[database or DEFAULT_DB_ALIAS])
            return
        troubled = []
        for alias in [database] if database else connections:
            self.stdout.write(self.style.MIGRATE_HEADING(f"Database {alias!r}:"))
            try:
                sound = self._act(action, connections[alias])
            except DatabaseError as error:
                self._show([("failed", f"{first_line(error)}. Check DATABASES[{alias!r}].")])
                sound = False
            except PgfreshError as error:
                self._show([("failed", str(error))])
                sound = False
            if not sound:
                troubled.append(alias)
        if troubled:
            raise CommandError(f"Something failed for {', '.join(map(repr, troubled))}; see above.")

    def _act(self, action: str, connection: Any) -> bool:
        """Returns whether all went well."""
        if reason := _reason_to_skip(action, connection):
            self._show([(reason,)])
        elif action in ("pause", "resume"):
            with open_psycopg(dsn_of(connection)) as own:
                self._show([((pausing.pause if action == "pause" else pausing.resume)(own).message,)])
        elif action == "status":
            if pausing.paused_by(watches.installer(connection)):
                self._show([("The cache is paused. To end that, run: manage.py pgfresh resume",)])
            self._show(
                [(each.state, each.label, each.detail) for each in diagnosis.model_statuses(connection)]
            )
        elif action == "doctor":
            checks = list(diagnosis.examine(connection))
            self._show([(check.status, check.name, check.detail) for check in checks])
            return all(check.status != "failed" for check in checks)
        else:
            outcome = _change(action, connection)
            lines = [*migrating.changes(outcome), *outcome.failure_lines()]
            self._show([(line,) for line in lines or ["Nothing had to change."]])
            return not outcome.failures
        return True

    def _print_sql(self, action: str, connection: Any) -> None:
        """Only SQL goes to stdout, so that it can be piped to psql."""
        if action not in ("install", "uninstall"):
            raise CommandError("--sql goes only with install and uninstall.")
        script: list[str] = []
        try:
            if reason := _reason_to_skip(action, connection):
                raise CommandError(f"Database {connection.alias!r}: {reason}")
            outcome = _change(action, connection, script)
        except DatabaseError as error:
            raise CommandError(f"{first_line(error)}. Check DATABASES[{connection.alias!r}].") from None
        is_due = outcome.installed or outcome.removed
        self.stdout.write(";\n\n".join(script) + ";" if is_due else "-- No watch has to change.")
        for line in outcome.skipped:
            self.stderr.write(line)
        if outcome.failures:
            raise CommandError(" ".join(outcome.failure_lines()))

    def _show(self, rows: Sequence[Sequence[str]]) -> None:
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            self.stdout.write("  " + "  ".join(map(str.ljust, row, widths)).rstrip())


def _reason_to_skip(action: str, connection: Any) -> str | None:
    if connection.vendor != "postgresql":
        return "It is not PostgreSQL, and is left alone."
    if action != "uninstall" and not database_named(connection.alias).enabled:
        return "PGFRESH['DATABASES'] leaves it out."
    if diagnosis.is_replica(connection):
        return diagnosis.describe_replica(connection.alias)
    return None


def _change(action: str, connection: Any, script: list[str] | None = None) -> models.Outcome:
    if action == "install":
        return watches.install(connection, current_options(), script)
    return watches.uninstall(connection, script)
