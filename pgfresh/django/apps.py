"""Connects the app to Django as it starts. Nothing here reaches a database."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.core.handlers.base import BaseHandler
from django.core.signals import setting_changed
from django.db import connections
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate, pre_migrate
from django.utils import timezone, translation

from pgfresh.connections.usage import ambient
from pgfresh.django import connecting, databases, hooks, iterators, migrating
from pgfresh.django.checks import check_deployment, check_project
from pgfresh.django.pages import handlers
from pgfresh.django.pages.caches import watch_caches
from pgfresh.django.pages.exchange import validate


class PgfreshConfig(AppConfig):  # type: ignore[misc]
    name = "pgfresh.django"
    label = "pgfresh"
    verbose_name = "pgfresh"

    def ready(self) -> None:
        checks.register(check_project, self.label)
        checks.register(check_deployment, self.label, deploy=True)
        setting_changed.connect(databases.on_setting_changed)
        setting_changed.connect(handlers.forget_views)
        pre_migrate.connect(migrating.before, sender=self)
        post_migrate.connect(migrating.after, sender=self)
        connection_created.connect(hooks.on_connection)
        for connection in connections.all(initialized_only=True):
            if connection.connection is not None:  # an earlier app has run a query already
                hooks.on_connection(connection)
        _wrap_django()


@cache  # tests that change INSTALLED_APPS run `ready` again
def _wrap_django() -> None:
    ambient.extend([translation.get_language, timezone.get_current_timezone])
    connecting.note_set_up()
    connecting.observe_psycopg2()
    _make_requests_units()
    hooks.note_routes()
    watch_caches()
    iterators.mark_their_queries()


def _make_requests_units() -> None:
    """Wraps the handler, as under ASGI what a receiver of `request_started` sets never reaches the view."""
    respond: Callable[..., Any] = BaseHandler.get_response
    respond_async: Callable[..., Any] = BaseHandler.get_response_async

    @wraps(respond)
    def get_response(handler: object, request: object) -> Any:
        with handlers.unit_for(handler, request) as inputs:
            return validate(inputs, respond(handler, request))

    @wraps(respond_async)
    async def get_response_async(handler: object, request: object) -> Any:
        with handlers.unit_for(handler, request) as inputs:
            return validate(inputs, await respond_async(handler, request))

    BaseHandler.get_response, BaseHandler.get_response_async = get_response, get_response_async
