"""`manage.py pgfresh`."""

from argparse import ArgumentParser
from collections.abc import Sequence
from typing import Any

from django.core.management import BaseCommand, CommandError
from django.db import DatabaseError, connections

from db_triggers.errors import first_line
from pgfresh.django import diagnosis, migrating, watches
from pgfresh.django.databases import current_options, database_named

_ACTIONS = {
    "status": "show which models are cached, and why the others are not",
    "doctor": "check the connection, the listener and every watch",
    "install": "install and mend the watches, as migrate does",
    "uninstall": "remove every watch that the app installed",
}


class Command(BaseCommand):  # type: ignore[misc]
    help = "Inspects and maintains the triggers that keep cached queries fresh."
    requires_system_checks = ("pgfresh",)

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("action", choices=_ACTIONS, help="; ".join(map(": ".join, _ACTIONS.items())))
        parser.add_argument("--database", choices=tuple(connections), help="one alias, instead of all")

    def handle(self, *, action: str, database: str | None, **_: object) -> None:
        troubled = []
        for alias in [database] if database else connections:
            self.stdout.write(self.style.MIGRATE_HEADING(f"Database {alias!r}:"))
            try:
                sound = self._act(action, connections[alias])
            except DatabaseError as error:
                self._show([("failed", f"{first_line(error)}. Check DATABASES[{alias!r}].")])
                sound = False
            if not sound:
                troubled.append(alias)
        if troubled:
            raise CommandError(f"Something failed for {', '.join(map(repr, troubled))}; see above.")

    def _act(self, action: str, connection: Any) -> bool:
        """Returns whether all went well."""
        if connection.vendor != "postgresql":
            self._show([("It is not PostgreSQL, and is left alone.",)])
        elif action != "uninstall" and not database_named(connection.alias).enabled:
            self._show([("PGFRESH['DATABASES'] leaves it out.",)])
        elif diagnosis.is_replica(connection):
            self._show([("It is a replica, whose queries run uncached.",)])
        elif action == "status":
            self._show(
                [(each.state, each.label, each.detail) for each in diagnosis.model_statuses(connection)]
            )
        elif action == "doctor":
            checks = list(diagnosis.examine(connection))
            self._show([(check.status, check.name, check.detail) for check in checks])
            return all(check.status != "failed" for check in checks)
        else:
            installing = action == "install"
            outcome = (
                watches.install(connection, current_options())
                if installing
                else watches.uninstall(connection)
            )
            lines = [*migrating.changes(outcome), *outcome.failure_lines()]
            self._show([(line,) for line in lines or ["Nothing had to change."]])
            return not outcome.failures
        return True

    def _show(self, rows: Sequence[Sequence[str]]) -> None:
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            self.stdout.write("  " + "  ".join(map(str.ljust, row, widths)).rstrip())
