"""The site, with a header that tells which worker answered, and a way to have it write."""

import json
import os
import time
from typing import Any

from django.core.wsgi import get_wsgi_application
from django.db import close_old_connections

site = get_wsgi_application()


def _write(method: str, number: str, title: str) -> float:
    """Gives a page a new title, and returns the seconds.

    PATCH updates one row, POST saves a draft, and PUT publishes one.
    """
    from wagtail.models import Page

    began = time.perf_counter()
    if method == "PATCH":
        Page.objects.filter(id=number).update(title=title)
    else:
        page = Page.objects.get(id=number).specific
        page.title = title
        revision = page.save_revision()
        if method == "PUT":
            revision.publish()
    return time.perf_counter() - began


def application(environ: dict[str, Any], start_response: Any) -> Any:
    def start(status: str, headers: list[tuple[str, str]]) -> Any:
        return start_response(status, [*headers, ("Worker", str(os.getpid()))])

    if (method := environ["REQUEST_METHOD"]) == "GET":
        return site(environ, start)
    body = json.dumps(_write(method, *environ["PATH_INFO"].split("/")[1:])).encode()
    close_old_connections()
    start("200 OK", [("Content-Length", str(len(body)))])
    return [body]
