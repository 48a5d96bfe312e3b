"""The code whose reads of a request do not count, and the report's words for the things that are read.

It is code that is exempt, never a header: `CommonMiddleware` reads every User-Agent and keeps nothing of it,
but a view that reads the same header may show it.
"""

from typing import Any

from pgfresh.core.given import Name
from pgfresh.pages.watching import ALL

# Nothing that these read can reach the response.
_ANYWHERE = (
    *("logging.", "django.utils.log.", "flask.logging.", "sentry_sdk.", "ddtrace.", "opentelemetry."),
    *("newrelic.", "elasticapm.", "fastapi.telemetry.", "google.cloud.sqlcommenter."),
    # The token is a hole in the page.
    "django.middleware.csrf.",
    # It only passes the headers and cookies on, to what reads each parameter.
    "fastapi.dependencies.utils.solve_dependencies.",
    # These look through all headers for the host, which is always in the key.
    *("starlette.datastructures.URL.", "starlette.requests.HTTPConnection.base_url."),
)
# These either answer the request themselves, or leave only what is in the key anyway, such as the language.
# As a view's decorator they would shape its response, so there they count.
_BEFORE_THE_VIEW = (
    *("django.middleware.common.", "django.middleware.locale.", "django.middleware.security."),
    *("django.contrib.sessions.", "corsheaders.", "whitenoise.", "rest_framework.throttling."),
    "debug_toolbar.",
    *("starlette.middleware.cors.", "starlette.middleware.gzip.", "starlette.middleware.sessions."),
    *("starlette.middleware.trustedhost.", "starlette.middleware.httpsredirect."),
    *("flask.sessions.", "werkzeug.middleware.proxy_fix.", "werkzeug.routing.map."),
)

_WORDS = {
    "rows": "the rows that its request read before it",
    "cache": "an entry of Django's cache",
    "names": "the names of the request's attributes",
    "arguments": "its arguments",
    "address": "the visitor's address",
    "now": "the time that it shows",
    "vary": "the result of a vary=",
    "file": "a template",
    "template": "a template",
}


def is_within(name: str, prefixes: tuple[str, ...]) -> bool:
    """Each prefix ends with a dot."""
    return f"{name}.".startswith(prefixes)


def is_exempt(reader: str, exempt: tuple[str, ...], *, in_view: bool) -> bool:
    return (
        is_within(reader, _ANYWHERE)
        or is_within(reader, exempt)
        or (not in_view and is_within(reader, _BEFORE_THE_VIEW))
    )


def describe(name: Name) -> str:
    """With no value in it."""
    kind = name.kind
    key: Any = name.key
    if kind == "variable":
        return f"the context variable {key.name!r:.60}"
    if kind in _WORDS or kind.startswith("lazy "):
        return _WORDS.get(kind) or kind.removeprefix("lazy ")
    if key is ALL:
        return {"cookie": "all cookies", "header": "all headers"}.get(kind, f"the whole {kind}")
    if kind == "environ" and str(key).startswith("HTTP_"):
        kind, key = "header", str(key)[5:].replace("_", "-")
    if kind in ("header", "cookie"):
        return f"the {kind} {str(key).title() if kind == 'header' else key!s:.60}"
    return f"{kind}[{key!r:.60}]" if kind in ("environ", "scope") else f"{kind}.{key}"
