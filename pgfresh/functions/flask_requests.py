"""Keeps what a function makes of Flask's request out of its cache, whose key has only the arguments."""

import logging
import traceback
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import flask

from pgfresh.core.hit import enclosing_load
from pgfresh.core.refusals import Refusal

_READS_REQUEST = Refusal(
    "it can see Flask's request, which is no part of its key",
    "To cache a view, use pgfresh.flask.cached_view. To cache a function, pass it what it needs.",
)

_METHODS = ("get", "head", "post", "put", "patch", "delete")

_request = flask.request._get_current_object  # type: ignore[attr-defined]  # noqa: SLF001 - Werkzeug documents it


@cache
def notice_requests() -> None:
    # Any function may keep its connection in `g`, or render a template, so those count only for a view.
    proxies: list[tuple[Any, bool]] = [(flask.request, False), (flask.session, False), (flask.g, True)]
    for proxy, views_only in proxies:
        look_up = partial(_look_up, proxy._get_current_object, views_only)  # noqa: SLF001
        object.__setattr__(proxy, "_get_current_object", look_up)
    flask.before_render_template.connect(lambda *_, **__: _refuse(views_only=True), weak=False)


def _look_up(look_up: Callable[[], Any], views_only: bool) -> Any:
    found = look_up()
    _refuse(views_only=views_only)
    return found


def _refuse(*, views_only: bool) -> None:
    if (inner := enclosing_load()) is None or inner.is_page or not flask.has_request_context():
        return
    if any(frame.f_globals is vars(logging) for frame, _ in traceback.walk_stack(None)):
        return  # Flask's own log handler looks up the request's error stream
    if not views_only:
        for load in inner.lineage():
            if load.naming and not (load.varies or load.is_page):
                load.refuse(_READS_REQUEST)
        return
    view = flask.current_app.view_functions.get(_request().endpoint)
    classes = getattr(view, "view_class", object).__mro__
    methods = [vars(each).get(name) for each in classes for name in ("dispatch_request", *_METHODS)]
    names = [getattr(each, "__qualname__", None) for each in (view, *methods)]
    for load in inner.lineage():
        if load.name in names and not (load.varies or load.is_page):
            load.refuse(_READS_REQUEST)
