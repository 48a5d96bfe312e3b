"""`PageCacheMiddleware`."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

from asgiref.sync import async_to_sync, iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured, MiddlewareNotUsed
from django.utils.module_loading import import_string

from pgfresh.core.refusals import warn_once
from pgfresh.django.checks import MISPLACED, is_misplaced
from pgfresh.django.databases import current_options
from pgfresh.django.pages import handlers
from pgfresh.django.pages.exchange import DjangoExchange
from pgfresh.django.pages.requests import DjangoInputs
from pgfresh.django.pages.serving import DECORATED, awaiting_view, is_rest, serve, want_rest
from pgfresh.pages.page import NOT_A_GET, cache_status


class _Reached(NamedTuple):
    """Comes back in place of a response, once every `process_view` has let the request pass."""

    inputs: DjangoInputs
    view: Callable[..., Any]
    args: Any
    kwargs: Any


class PageCacheMiddleware:
    """Caches each GET whose view proves safe. It goes last in `MIDDLEWARE`, so that all others still run."""

    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[Any], Any]) -> None:
        if not apps.is_installed("pgfresh.django"):
            raise ImproperlyConfigured('PageCacheMiddleware needs "pgfresh.django" in INSTALLED_APPS.')
        # Servers do not run the system checks, and no other middleware may be handed a `_Reached`.
        last = [import_string(path) for path in settings.MIDDLEWARE[-1:]]
        if is_misplaced(settings.MIDDLEWARE) or last != [type(self)]:
            warn_once(f"Not caching any page: {MISPLACED}")
            raise MiddlewareNotUsed(MISPLACED)
        handlers.watch_requests()
        self._get_response = get_response
        self._is_async = iscoroutinefunction(get_response)
        if self._is_async:
            markcoroutinefunction(self)

    def __call__(self, request: Any) -> Any:
        if self._is_async:
            return self._call_async(request)
        response = self._get_response(request)
        return self._serve(response) if type(response) is _Reached else _passed_on(request, response)

    async def _call_async(self, request: Any) -> Any:
        response = await self._get_response(request)
        if type(response) is _Reached:
            return await sync_to_async(self._serve)(response)
        return _passed_on(request, response)

    def process_view(self, request: Any, view: Callable[..., Any], args: Any, kwargs: Any) -> _Reached | None:
        method = getattr(getattr(view, "view_class", None), "get", None)
        if (
            (inputs := awaiting_view(request)) is None
            or hasattr(view, DECORATED)
            or hasattr(method, DECORATED)
        ):
            return None
        if is_rest(getattr(view, "cls", None)):
            want_rest(inputs, current_options().pages)
            return None
        return _Reached(inputs, view, args, kwargs)

    def _serve(self, reached: _Reached) -> Any:
        inputs, view, args, kwargs = reached

        def run() -> Any:
            """The rest of what the handler does: the transaction, the view, its errors and its template."""
            rest = copy.copy(inputs.handler)
            vars(rest).update(_view_middleware=[], resolve_request=lambda _: (view, args, kwargs))
            if self._is_async:
                return async_to_sync(rest._get_response_async)(inputs.request)  # noqa: SLF001
            return rest._get_response(inputs.request)  # noqa: SLF001

        return serve(inputs, DjangoExchange(inputs, run, (id(view), args, kwargs)), current_options().pages)


def _passed_on(request: Any, response: Any) -> Any:
    if request.method != "GET":
        response.setdefault("Cache-Status", cache_status(NOT_A_GET))
    return response
