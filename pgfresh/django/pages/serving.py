"""Serves a request from the cache, in the place of a Django view or of a DRF view's handler."""

from collections.abc import Callable
from functools import cache, partial, wraps
from types import MethodType
from typing import Any

from django.db import DEFAULT_DB_ALIAS

from db_triggers.freshness import waiting
from pgfresh.connections.session import complete
from pgfresh.core import hit
from pgfresh.django.databases import current_options, database_named
from pgfresh.django.pages import handlers
from pgfresh.django.pages.exchange import DjangoExchange
from pgfresh.django.pages.permissions import follow_object_permissions
from pgfresh.django.pages.requests import DjangoInputs
from pgfresh.pages import serving
from pgfresh.pages.inputs import current_inputs
from pgfresh.pages.libraries import patch
from pgfresh.pages.views import PageOptions, View
from pgfresh.values.kinds import ancestry

# Set on a view that has a decorator of ours, which then decides.
DECORATED = "pgfresh_decorated"


def awaiting_view(request: object) -> DjangoInputs | None:
    """The inputs of that request, if it has yet to reach a cached view."""
    inputs = current_inputs()
    if not isinstance(inputs, DjangoInputs) or inputs.phase != "before" or hit.enclosing_load():
        return None
    return inputs if inputs.request is getattr(request, "_request", request) else None


def serve(inputs: DjangoInputs, exchange: DjangoExchange, options: PageOptions, function: str = "") -> Any:
    """`function` tells apart the decorated functions that one route may lead to."""
    match = inputs.request.resolver_match
    key = (match._func_path, match.route, function) if match else (function, "", function)  # noqa: SLF001
    if (view := handlers.views.get(key)) is None:
        name = f"{key[0]} ({match.view_name})" if match and match.url_name else key[0]
        view = View(name, warns=options is not current_options().pages)
        database = database_named(DEFAULT_DB_ALIAS)
        view.cache = database.cache.pages if database.enabled else None
        view = handlers.views.setdefault(key, view)
    inputs.start(view, options)
    response, status = complete(serving.serve(view, inputs, exchange, waiting.THREAD))
    if hasattr(response, "headers"):  # if not, Django will say what is wrong with it
        response["Cache-Status"] = status
    return response


def state_of(owner: object) -> object:
    """What a class-based view has noted on itself so far."""
    held = getattr(owner, "__dict__", {})
    return type(owner), {name: value for name, value in held.items() if type(value) is not MethodType}


# Django REST framework


def is_rest(kind: object) -> bool:
    return isinstance(kind, type) and "rest_framework.APIView" in ancestry(kind)


def want_rest(inputs: DjangoInputs, options: PageOptions) -> None:
    """Has the view's `get` cached, which DRF calls only once it has checked the request."""
    _hook_rest()
    inputs.wanted = options


@cache
def _hook_rest() -> None:
    from rest_framework.views import APIView

    patch(APIView, "dispatch", _dispatch)


def _dispatch(dispatch: Callable[..., Any], view: Any, request: Any, /, *args: Any, **kwargs: Any) -> Any:
    inputs, handle = awaiting_view(request), getattr(view, "get", None)
    if inputs and (options := inputs.wanted) and handle and not hasattr(handle, DECORATED):

        def get(_view: object, request: Any, /, *args: Any, **kwargs: Any) -> Any:
            run = partial(handle, request, *args, **kwargs)
            if awaiting_view(request) is None:
                return run()
            return serve_rest(inputs, options, run, request, (args, kwargs))

        view.get = MethodType(wraps(handle)(get), view)
    return dispatch(view, request, *args, **kwargs)


def serve_rest(
    inputs: DjangoInputs,
    options: PageOptions,
    handle: Callable[[], Any],
    request: Any,
    arguments: object,
    function: str = "",
) -> Any:
    """The page is what `finalize_response` makes of the handler's response, so that is not done twice."""
    view = request.parser_context["view"]
    finalize = view.finalize_response

    def run() -> Any:
        response = handle()
        if inputs.refusal:  # code above may yet change the response, as it could without the cache
            unfinished.append(response)
            return response
        headers = view.headers.copy()
        response, view.headers = finalize(request, response, *view.args, **view.kwargs), headers
        return response

    def finalize_others(request: Any, response: Any, /, *args: Any, **kwargs: Any) -> Any:
        if response is page and not unfinished:
            return response
        return finalize(request, response, *args, **kwargs)

    unfinished: list[object] = []
    follow_object_permissions(inputs, view, request)
    page = serve(inputs, DjangoExchange(inputs, run, (arguments, state_of(view)), request), options, function)
    view.finalize_response = finalize_others
    return page
