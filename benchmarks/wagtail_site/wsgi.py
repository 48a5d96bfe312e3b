"""The site, with headers that tell which worker answered and what it sent, and a way to have it write."""

import json
import os
import time
from typing import Any

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import close_old_connections, connection

import pgfresh.django
from pgfresh.queries import statements

site = get_wsgi_application()
if os.environ.get("NEVER_REST"):
    # With a write after every hit, pgfresh would soon stop caching the page, which then could not be stale.
    statements.REST_SECONDS = 0


def _hits() -> int:
    return pgfresh.django.stats()["hits"] if "pgfresh.django" in settings.INSTALLED_APPS else 0


def _write(method: str, number: str, title: str) -> float:
    """Gives a page a new title: PATCH updates one row, and PUT publishes a revision. Returns the seconds."""
    from wagtail.models import Page

    began = time.perf_counter()
    if method == "PATCH":
        Page.objects.filter(id=number).update(title=title)
    else:
        page = Page.objects.get(id=number).specific
        page.title = title
        page.save_revision().publish()
    return time.perf_counter() - began


def application(environ: dict[str, Any], start_response: Any) -> Any:
    method, executed, hits = environ["REQUEST_METHOD"], [], _hits()

    def count(execute: Any, *arguments: Any) -> Any:
        executed.append(arguments[0])
        return execute(*arguments)

    def start(status: str, headers: list[tuple[str, str]]) -> Any:
        sent = len(executed) - (_hits() - hits)
        return start_response(status, [*headers, ("Worker", str(os.getpid())), ("Sent", str(sent))])

    if method == "GET":
        with connection.execute_wrapper(count):
            return site(environ, start)
    body = json.dumps(_write(method, *environ["PATH_INFO"].split("/")[1:])).encode()
    close_old_connections()
    start("200 OK", [("Content-Length", str(len(body)))])
    return [body]
