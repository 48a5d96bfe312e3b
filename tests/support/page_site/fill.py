"""Creates the site's tables and rows, and prints what its visitors need to know."""

import json

import django
from django.core import signing
from django.core.management import call_command
from django.db import connection

from db_triggers.watches import installation
from pgfresh import Watch

ROWS = """
    INSERT INTO news_story VALUES (1, 'first', false), (2, 'draft', true);
    INSERT INTO news_banner VALUES (1, 'sale');
    CREATE SCHEMA acme; CREATE TABLE acme.news_story AS SELECT 1 AS id, 'own' AS headline, false AS is_draft
"""


def fill():
    from django.contrib.auth.models import User
    from django.contrib.messages.storage.base import Message
    from django.contrib.messages.storage.cookie import CookieStorage
    from news import views

    call_command("migrate", run_syncdb=True, verbosity=0)
    connection.cursor().execute(ROWS)
    installation.install(connection.connection, Watch("acme.news_story", via="log"))
    for name in ("editor", "reader"):
        User.objects.create(username=name)
    message = CookieStorage(None)._encode([Message(20, "Saved")])  # noqa: SLF001
    return {
        "cached": list(views.CACHED),
        "uncached": list(views.UNCACHED),
        "signed": signing.dumps("signed"),
        "message": message,
    }


if __name__ == "__main__":
    django.setup()
    print(json.dumps(fill()))
