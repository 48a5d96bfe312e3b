"""The app's part in `migrate`: it caches nothing meanwhile, and installs the watches at the end."""

import sys
from collections.abc import Iterator
from typing import Any

from django.db import connections

from db_triggers.watches.models import Outcome
from pgfresh.django import watches
from pgfresh.django.databases import current_options, database_named
from pgfresh.django.sessions import MIGRATING, session_of


def before(using: str, **_: object) -> None:
    if session := session_of(connections[using]):
        session.never = session.never or MIGRATING
        database_named(using).disconnect()  # or it would warn of each table that is yet to get its watch


def after(using: str, verbosity: int = 1, stdout: Any = None, **details: object) -> None:
    """A table that cannot be watched is only left uncached, so it never fails the migration."""
    if "plan" not in details or not database_named(using).enabled:  # `flush` sends the signal with no plan
        return
    try:
        outcome = watches.install(connections[using], current_options())
    finally:
        if (session := session_of(connections[using])) and session.never is MIGRATING:
            session.never = None
    if verbosity:
        for line in changes(outcome):
            (stdout or sys.stdout).write(f"  pgfresh: {line}\n")
    for line in outcome.failure_lines():
        sys.stderr.write(
            f"  pgfresh: {line} Mend that, and run: manage.py pgfresh install --database {using}\n"
        )


def changes(outcome: Outcome) -> Iterator[str]:
    installed = [watch.table for watch in outcome.installed]
    for verb, tables in (("Installed", installed), ("Removed", outcome.removed)):
        if tables:
            yield (
                f"{verb} the watch of {tables[0]}." if len(tables) == 1 else f"{verb} {len(tables)} watches."
            )
    yield from outcome.skipped
