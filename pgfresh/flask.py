"""Caches a Flask view's responses: put `@cached_view` below `@app.get`."""

import inspect
from collections.abc import Callable, Hashable, Iterable
from functools import cache, partial, wraps
from typing import Any, TypeVar, overload

import flask
import flask.views
from flask.globals import request_ctx
from werkzeug.http import parse_cookie

from db_triggers.freshness import waiting
from pgfresh.connections.session import complete
from pgfresh.core.given import Name
from pgfresh.core.refusals import RefusedError
from pgfresh.pages import page as pages
from pgfresh.pages.attributes import Namespace
from pgfresh.pages.inputs import Inputs, current_inputs, recording, require_own
from pgfresh.pages.libraries import patch
from pgfresh.pages.page import Page
from pgfresh.pages.serving import serve
from pgfresh.pages.views import PageOptions, View, require_view
from pgfresh.pages.watching import own_attributes

__all__ = ["cached_view"]

F = TypeVar("F", bound=Callable[..., Any])

# Attributes that are watched by themselves, or that Werkzeug works out from those.
_OWN = frozenset({"environ", "headers", "cookies", "json_module"})


@overload
def cached_view(view: F, /) -> F: ...
@overload
def cached_view(
    *,
    ttl: float | None = None,
    vary: Callable[[], object] | None = None,
    exempt: Iterable[str] = (),
    by_content: Iterable[str] = (),
) -> Callable[[F], F]: ...
def cached_view(function: Any = None, /, **given: Any) -> Any:
    """Caches a view's responses until a row that it read on an attached engine is different.

    `before_request` functions and the decorators above it run at each hit.

    Args:
        ttl: Seconds that a page lives at most, for what it takes from outside the database and the request.
        vary: Returns what else it depends on, such as a flag in a global.
        exempt: Dotted names of code whose reads of the request leave no trace in the response.
        by_content: Dotted names of classes whose objects can be compared by their attributes.
    """
    options = PageOptions().but(**given)
    if function is None:
        return partial(cached_view, **given)
    require_view(function)
    view = View(f"{function.__module__}.{function.__qualname__}", warns=True)
    _watch_requests()

    def respond(inputs: _FlaskInputs, run: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        inputs.start(view, options)
        # A class-based view counts by what it has noted on itself.
        arguments = [
            (type(each), vars(each)) if isinstance(each, flask.views.View) else each for each in args
        ]
        response, status = complete(
            serve(view, inputs, _Exchange(inputs, run, (arguments, kwargs)), waiting.THREAD)
        )
        response.headers["Cache-Status"] = status
        return response

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        run = partial(function, *args, **kwargs)
        return respond(inputs, run, args, kwargs) if (inputs := _waiting_for(view)) else run()

    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        if (inputs := _waiting_for(view)) is None:
            return await function(*args, **kwargs)
        from asgiref.sync import sync_to_async  # Flask's async views need it

        run = partial(flask.current_app.ensure_sync(function), *args, **kwargs)
        return await sync_to_async(respond)(inputs, run, args, kwargs)

    decorated = wraps(function)(async_wrapper if inspect.iscoroutinefunction(function) else wrapper)
    vars(decorated)["pgfresh_view"] = view  # `functools.wraps` passes it on to the decorators above
    return decorated


class _FlaskInputs(Inputs):
    def __init__(self, environ: dict[str, Any]) -> None:
        super().__init__()
        self.original = environ
        self.environ = self.watch("environ", environ, own=pages.SERVERS_OWN)
        self.ours: dict[str, object] = {}
        """The request's watched attributes."""
        self.expected: object = None
        """The cached view that the request is routed to."""


def _waiting_for(view: View) -> _FlaskInputs | None:
    inputs = current_inputs()
    if isinstance(inputs, _FlaskInputs) and inputs.expected is view and inputs.phase == "before":
        return inputs
    return None


@cache
def _watch_requests() -> None:
    patch(flask.Flask, "__call__", _call)
    patch(flask.Request, "__init__", _init_request)
    flask.Request.remote_addr = _Address()  # type: ignore[assignment]
    flask.request_started.connect(_started)
    flask.request_finished.connect(_finished)


class _Address:
    """Werkzeug reads the address as it makes a request, which would hide who wants it."""

    def __get__(self, request: Any, _owner: object = None) -> Any:
        return self if request is None else request.environ.get("REMOTE_ADDR")


def _call(call: Callable[..., Any], app: flask.Flask, environ: dict[str, Any], start_response: Any) -> Any:
    if getattr(current_inputs(), "environ", None) is environ or not pages.is_plain_get(
        environ.get("REQUEST_METHOD"), environ
    ):
        return call(app, environ, start_response)
    inputs = _FlaskInputs(environ)
    with recording(inputs):
        return call(app, inputs.environ, start_response)


def _init_request(init: Callable[..., None], request: Any, environ: Any, *args: Any, **kwargs: Any) -> None:
    inputs = current_inputs()
    if not (isinstance(inputs, _FlaskInputs) and environ is inputs.environ):
        return init(request, environ, *args, **kwargs)
    init(request, inputs.original, *args, **kwargs)
    held = vars(request)
    del held["remote_addr"]
    held["environ"] = request.headers.environ = environ
    cookies = parse_cookie(inputs.original.get("HTTP_COOKIE", ""), cls=request.dict_storage_class)
    held["cookies"] = inputs.watch("cookie", cookies)
    inputs.ours = {name: held[name] for name in ("headers", "cookies")}
    return None


def _started(app: flask.Flask, **_: object) -> None:
    if isinstance(inputs := current_inputs(), _FlaskInputs) and inputs.phase == "before":
        function = app.view_functions.get(flask.request.endpoint or "")
        kind = getattr(function, "view_class", None)
        candidates = function, getattr(kind, "dispatch_request", None), getattr(kind, "get", None)
        inputs.expected = next(
            filter(None, (getattr(each, "pgfresh_view", None) for each in candidates)), None
        )
        if inputs.expected is None:
            inputs.finish()


def _finished(_app: flask.Flask, response: flask.Response, **_: object) -> None:
    """Gives a page its ETag, or answers 304. It comes after all `after_request` functions."""
    if not isinstance(inputs := current_inputs(), _FlaskInputs):
        return
    inputs.close()
    if (
        not inputs.page
        or response.status_code != 200
        or not response.is_sequence
        or "ETag" in response.headers
    ):
        return
    if etag := inputs.etag(response.get_data(), response.content_encoding):
        response.headers["ETag"] = etag
        if pages.is_known_to(inputs.original.get("HTTP_IF_NONE_MATCH"), etag):
            response.status_code = 304  # Werkzeug then leaves out the body, and the headers about it


class _Exchange:
    def __init__(self, inputs: _FlaskInputs, run: Callable[[], Any], arguments: object) -> None:
        self._inputs = inputs
        self._run = run
        self._arguments = arguments
        self._context = vars(request_ctx._get_current_object())  # type: ignore[attr-defined]  # noqa: SLF001
        # Through `flask.session`, our own look would count as an access.
        self._session = self._context.get("_session", self._context.get("session"))
        self._deferred = len(self._context["_after_request_functions"])
        self._modified = False

    def prepare(self) -> Hashable:
        inputs, request = self._inputs, self._context["request"]
        held = own_attributes(request)
        require_own(
            (request.environ, inputs.environ), *[(held.get(name), ours) for name, ours in inputs.ours.items()]
        )
        if self._context["flashes"]:
            raise RefusedError(pages.HAS_MESSAGES)
        shared = flask.g._get_current_object()  # noqa: SLF001 - Werkzeug documents it
        inputs.attributes.namespaces["request"] = Namespace(held, request, _OWN)
        inputs.attributes.namespaces["g"] = Namespace(
            own_attributes(shared), shared, recomputed=("_login_user",)
        )
        session = self._session
        if not session:  # Flask-Login compares the browser and the address with those in the session
            inputs.options = inputs.options.but(
                exempt=["flask_login.utils._get_remote_addr", "flask_login.utils._create_identifier"]
            )
        # One that is kept on the server has a new id for each stranger.
        inputs.note(
            "the session", (list(session.items()), getattr(session, "sid", None)) if session else None
        )
        url = (
            inputs.original.get("HTTP_HOST"),
            request.scheme,
            request.root_path,
            request.path,
            request.query_string,
        )
        return url, id(self._context["app"])

    def arguments(self) -> object:
        return self._arguments

    def header(self, name: str) -> Name:
        key = name.upper().replace("-", "_")
        return Name("environ", key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}")

    async def render(self) -> flask.Response:
        session = self._session
        was_modified, session.modified = session.modified, False
        try:
            return flask.current_app.make_response(self._run())
        finally:
            self._modified, session.modified = session.modified, was_modified or session.modified

    def capture(self, response: flask.Response) -> Page:
        if not response.is_sequence or response.direct_passthrough:
            raise RefusedError(pages.STREAMS)
        pages.require_success(response.status_code)
        if self._context["flashes"]:
            raise RefusedError(pages.HAS_MESSAGES)
        if self._modified:
            raise RefusedError(pages.CHANGES_SESSION)
        if len(self._context["_after_request_functions"]) > self._deferred or response._on_close:  # noqa: SLF001
            raise RefusedError(pages.DEFERS_WORK)
        self._inputs.body = body = response.get_data()
        return Page([body], list(response.headers), (type(response), response.status, self._session.accessed))

    def replay(self, page: Page) -> flask.Response:
        kind, status, accessed = page.effects
        self._inputs.body = page.parts[0]
        response: flask.Response = kind.__new__(kind)
        flask.Response.__init__(response, page.parts[0], status)
        response.headers.clear()
        response.headers.extend(page.headers)
        if accessed:
            self._session.accessed = True
        return response
