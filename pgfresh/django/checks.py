"""Django's system checks. They read only the settings; `manage.py pgfresh doctor` asks the database."""

from collections.abc import Iterator, Sequence
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core import checks
from django.db import connections
from django.utils.module_loading import import_string

from db_triggers.errors import InputError
from pgfresh.django.options import Options, read_options
from pgfresh.django.tables import scope_mistakes, unknown_labels

_OTHER_CACHES = ("cachalot", "cacheops")
_PAGE_CACHE = "pgfresh.django.PageCacheMiddleware"
_OTHER_PAGE_CACHES = (
    "django.middleware.cache.FetchFromCacheMiddleware",
    "wagtailcache.cache.FetchFromCacheMiddleware",
)
MISPLACED = f"{_PAGE_CACHE} must come last in MIDDLEWARE, and only once. A hit would skip what follows it."


def is_misplaced(middleware: Sequence[str]) -> bool:
    return _PAGE_CACHE in middleware[:-1]


def check_project(**_: object) -> list[Any]:
    try:
        return list(_problems(read_options()))
    except InputError as error:
        return [checks.Error(str(error), id="pgfresh.E001")]


def _problems(options: Options) -> Iterator[Any]:
    for label in unknown_labels(options):
        yield checks.Error(
            f"PGFRESH names {label!r}, which is no installed app or model.",
            hint='Write an app as "shop", and a model as "shop.Product".',
            id="pgfresh.E002",
        )
    for mistake in scope_mistakes(options, next(iter(_followed(options)), None)):
        yield checks.Error(f"PGFRESH['SCOPES'] {mistake}", id="pgfresh.E003")
    yield from _page_problems(options, list(settings.MIDDLEWARE))
    for alias in options.databases or ():
        if connections[alias].vendor != "postgresql":
            yield checks.Warning(
                f"The database {alias!r} is not PostgreSQL, so its queries are not cached.",
                hint="Take it out of PGFRESH['DATABASES'].",
                id="pgfresh.W001",
            )
    for name in filter(apps.is_installed, _OTHER_CACHES):
        yield checks.Warning(
            f"{name} answers queries before pgfresh sees them, so they can still be stale.",
            hint=f"Take {name} out of INSTALLED_APPS.",
            id="pgfresh.W002",
        )
    for connection in _followed(options):
        if hasattr(connection, "schema_name") and not getattr(settings, "TENANT_LIMIT_SET_CALLS", False):
            yield checks.Warning(
                f"The database {connection.alias!r} sets its search_path before each query, "
                "which makes a hit slower than the query.",
                hint="Set TENANT_LIMIT_SET_CALLS = True.",
                id="pgfresh.W003",
            )


def _page_problems(options: Options, middleware: Sequence[str]) -> Iterator[Any]:
    if is_misplaced(middleware):
        yield checks.Error(MISPLACED, hint="Move it to the end.", id="pgfresh.E004")
    for other in _OTHER_PAGE_CACHES if _PAGE_CACHE in middleware else ():
        if other in middleware:
            yield checks.Warning(
                f"{other} answers requests before pgfresh sees them, so pages can still be stale.",
                hint="Take it and its UpdateCacheMiddleware out of MIDDLEWARE.",
                id="pgfresh.W006",
            )
    if isinstance(options.page_vary, str):
        try:
            import_string(options.page_vary)
        except ImportError as error:
            yield checks.Error(f"PGFRESH['PAGE_VARY'] cannot be imported: {error}", id="pgfresh.E005")


def check_deployment(**_: object) -> list[Any]:
    try:
        return list(_deployment_problems(read_options()))
    except InputError:
        return []  # `check_project` reports it


def _deployment_problems(options: Options) -> Iterator[Any]:
    followed = _followed(options)
    if not followed and options.databases is None:
        yield checks.Warning(
            "No database is PostgreSQL, so no query is cached.",
            hint="Take pgfresh.django out of INSTALLED_APPS.",
            id="pgfresh.W004",
        )
    for connection in followed:
        configured = connection.settings_dict
        if configured["CONN_MAX_AGE"] == 0 and not configured["OPTIONS"].get("pool"):
            yield checks.Warning(
                f"Each request connects to {connection.alias!r} anew, even if all its queries hit.",
                hint="Set CONN_MAX_AGE, or turn on Django's pool.",
                id="pgfresh.W005",
            )


def _followed(options: Options) -> list[Any]:
    aliases = connections if options.databases is None else options.databases
    return [connections[alias] for alias in aliases if connections[alias].vendor == "postgresql"]
