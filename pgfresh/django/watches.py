"""Brings the tables' watches into line with the models, over Django's own connection."""

from collections.abc import Iterable
from typing import Any

from django.db import transaction

from db_triggers.names import TableName
from db_triggers.watches import catalog, models
from db_triggers.watches.installation import Installer
from pgfresh.django.options import Options
from pgfresh.django.tables import model_tables

# Stands in a comment on each watch that the app installed.
MARK = "Installed by pgfresh.django: "


def installer(connection: Any, script: list[str] | None = None) -> Installer:
    """With a `script`, it adds its statements to that, and changes nothing."""

    def execute(sql: str) -> Iterable[Any]:
        with connection.cursor() as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall()) if cursor.description else ()

    made = Installer(execute, lambda: transaction.atomic(using=connection.alias))
    made.script = script
    return made


def install(connection: Any, options: Options, script: list[str] | None = None) -> models.Outcome:
    """Installs, mends and removes the app's own watches."""
    keys = {table.name: table.keys for table in model_tables(connection.alias, options)}
    return models.follow(installer(connection, script), keys, MARK)


def uninstall(connection: Any, script: list[str] | None = None) -> models.Outcome:
    """Removes every watch that the app installed, in any schema, whether or not its model still exists."""
    own = installer(connection, script)
    return models.follow(own, {TableName(*row): None for row in own.execute(catalog.WATCHED)}, MARK)
