"""Caches a FastAPI route's serialised responses: put `@cached_view` below `@app.get`."""

import inspect
from collections.abc import Awaitable, Callable, Hashable, Iterable
from dataclasses import replace
from functools import cache, partial, wraps
from typing import Any, TypeVar, overload

from fastapi import routing
from fastapi.dependencies.models import Dependant
from starlette.responses import Response

from db_triggers.errors import InputError
from db_triggers.freshness import waiting
from db_triggers.freshness.generations import tick
from pgfresh.connections.session import complete
from pgfresh.core.given import Name
from pgfresh.core.refusals import Refusal, RefusedError
from pgfresh.fastapi.requests import StarletteInputs, watch_requests
from pgfresh.pages import page as pages
from pgfresh.pages.contents import notice_changes
from pgfresh.pages.inputs import CREDENTIALS, current_inputs
from pgfresh.pages.libraries import patch
from pgfresh.pages.page import Page
from pgfresh.pages.serving import serve
from pgfresh.pages.views import PageOptions, View, require_view
from pgfresh.pages.watching import own_attributes
from pgfresh.values.kinds import is_immutable

__all__ = ["cached_view"]

F = TypeVar("F", bound=Callable[..., Any])

_READS_BODY = Refusal("it reads the request's body", label="method")
_SENDS_ITSELF = Refusal("its response has a __call__ of its own", label="effect")
_EDITS_HEADERS = Refusal("it changes a header that a dependency has set", label="effect")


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
def cached_view(endpoint: Any = None, /, **given: Any) -> Any:
    """Caches an endpoint's responses until a row that it read on an attached engine is different.

    Middleware and dependencies run at each hit. Called in any other way, the function is as it was.

    Args:
        ttl: Seconds that a page lives at most, for what it takes from outside the database and the request.
        vary: Returns what else it depends on, such as a flag in a global.
        exempt: Dotted names of code whose reads of the request leave no trace in the response.
        by_content: Dotted names of classes whose objects can be compared by their attributes.
    """
    options = PageOptions().but(**given)
    if endpoint is None:
        return partial(cached_view, **given)
    require_view(endpoint)
    view = View(f"{endpoint.__module__}.{endpoint.__qualname__}", warns=True)
    if inspect.isgeneratorfunction(endpoint) or inspect.isasyncgenfunction(endpoint):
        raise InputError(f"{view.name} streams its response, which cannot be cached. Take off @cached_view.")
    _hook_routes()

    def exchange(args: Any, kwargs: Any) -> "_Exchange | None":
        inputs = current_inputs()
        if not isinstance(inputs, StarletteInputs) or inputs.phase != "before":
            return None
        route = inputs.route
        if not (isinstance(route, _Route) and route.view is view and route.shared is not None):
            return None
        inputs.start(view, options)
        return _Exchange(inputs, route, partial(endpoint, *args, **kwargs))

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        found = exchange(args, kwargs)
        return complete(found.respond(view, waiting.THREAD)) if found else endpoint(*args, **kwargs)

    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        found = exchange(args, kwargs)
        return await (found.respond(view, waiting.ASYNCIO) if found else endpoint(*args, **kwargs))

    decorated = wraps(endpoint)(async_wrapper if _is_async(endpoint) else wrapper)
    vars(decorated)["pgfresh_view"] = view  # `functools.wraps` passes it on to the decorators above
    return decorated


def _is_async(function: Callable[..., Any]) -> bool:
    """As FastAPI judges it, which also looks below any decorators."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(inspect.unwrap(function))


class _Route:
    """One request's way through a cached route."""

    def __init__(
        self, view: View, number: int, request: Any, serialise: Callable[[object], Awaitable[Response]]
    ) -> None:
        self.view = view
        self.number = number
        """Tells apart the routes of one endpoint, which may serialise differently."""
        self.request = request
        self.serialise = serialise
        self.shared: Any = None
        """The `Response` on which dependencies and the endpoint set headers. It comes once those have run."""
        self.tasks: Any = None


@cache
def _hook_routes() -> None:
    watch_requests()
    patch(routing, "get_request_handler", _handler)


def _handler(make: Callable[..., Any], *, dependant: Dependant, **settings: Any) -> Any:
    """FastAPI makes a route's handler here, from all that decides how a result is serialised."""
    call: Any = dependant.call
    if not isinstance(view := getattr(call, "pgfresh_view", None), View):
        return partial(_handle_uncached, make(dependant=dependant, **settings))
    shared = dependant.response_param_name or "pgfresh_response"
    tasks = dependant.background_tasks_param_name or "pgfresh_tasks"

    def arrive(values: dict[str, Any]) -> dict[str, Any]:
        inputs = current_inputs()
        if isinstance(inputs, StarletteInputs) and isinstance(inputs.route, _Route):
            inputs.route.shared, inputs.route.tasks = values[shared], values[tasks]
        return {
            name: value for name, value in values.items() if name not in ("pgfresh_response", "pgfresh_tasks")
        }

    async def endpoint_async(**values: Any) -> Any:
        return await call(**arrive(values))

    def endpoint(**values: Any) -> Any:
        return call(**arrive(values))

    ours = wraps(call)(endpoint_async if _is_async(call) else endpoint)
    # Only the handler sees these parameters, so the signature and the OpenAPI page stay as they were.
    extended = replace(dependant, call=ours, response_param_name=shared, background_tasks_param_name=tasks)
    handle, number = make(dependant=extended, **settings), tick()

    async def serialise(request: Any, result: object) -> Response:
        @wraps(call, updated=())
        async def give() -> object:
            return result

        del give.__wrapped__
        bare = Dependant(call=give, path=dependant.path)
        response: Response = await make(dependant=bare, **settings | {"body_field": None})(request)
        return response

    async def handle_cached(request: Any) -> Any:
        if isinstance(inputs := current_inputs(), StarletteInputs):
            inputs.route = _Route(view, number, request, partial(serialise, request))
        return await handle(request)

    return handle_cached


async def _handle_uncached(handle: Callable[[Any], Awaitable[Any]], request: Any) -> Any:
    if (inputs := current_inputs()) and inputs.phase == "before":
        inputs.finish()
    return await handle(request)


class _Exchange:
    """Its responses lack what is set on the shared `Response`, until `respond` adds that as FastAPI would."""

    def __init__(self, inputs: StarletteInputs, route: _Route, run: "partial[Any]") -> None:
        self._inputs = inputs
        self._route = route
        self._run = run
        self._is_own = False
        """Whether the endpoint returned a `Response`, which FastAPI sends as it is."""
        self._headers, self._status = list(route.shared.raw_headers), route.shared.status_code
        self._changes: dict[str, Callable[[], bool]] = {}
        self._tasks = len(route.tasks.tasks)

    async def respond(self, view: View, waiter: Any) -> Response:
        response, status = await serve(view, self._inputs, self, waiter)
        if not self._is_own:
            response.status_code = self._route.shared.status_code or response.status_code
            response.raw_headers.extend(self._route.shared.raw_headers)
            if response.status_code in (204, 205, 304):
                response.body = b""
                del response.headers["content-length"]
        response.headers["Cache-Status"] = status
        return response

    def prepare(self) -> Hashable:
        self._inputs.describe(self._route.request)
        credentials = self._inputs.credentials()
        for value in self._values().values():
            is_token = credentials and isinstance(value, str) and credentials in value
            if is_token or type(value).__module__ == "fastapi.security.http":
                raise RefusedError(CREDENTIALS)
        return self._route.number, self._inputs.url(), self._status

    def _values(self) -> dict[str, Any]:
        own = self._route.shared, self._route.tasks
        return {name: v for name, v in self._run.keywords.items() if not any(v is each for each in own)}

    def arguments(self) -> object:
        return self._run.args, self._values()

    def header(self, name: str) -> Name:
        return Name("header", name)

    async def render(self) -> Response:
        self._changes = {name: notice_changes(value) for name, value in self._values().items()}
        result = self._run()
        if inspect.isawaitable(result):
            result = await result
        self._is_own = isinstance(result, Response)
        response: Response = result if self._is_own else await self._route.serialise(result)
        return response

    def capture(self, response: Response) -> Page:
        shared, count = self._route.shared, len(self._headers)
        if not isinstance(getattr(response, "body", None), bytes | memoryview):
            raise RefusedError(pages.STREAMS)
        pages.require_success((not self._is_own and shared.status_code) or response.status_code)
        if len(self._route.tasks.tasks) > self._tasks or response.background not in (None, self._route.tasks):
            raise RefusedError(pages.DEFERS_WORK)
        if shared.raw_headers[:count] != self._headers:
            raise RefusedError(_EDITS_HEADERS)
        request = own_attributes(self._route.request)
        if (
            request["_stream_consumed"] and request.get("_body") != b""
        ):  # over HTTP/2, no header announces one
            raise RefusedError(_READS_BODY)
        for name, has_changed in self._changes.items():
            if has_changed():
                raise RefusedError(Refusal(f"it changes its argument {name!r}", label="effect"))
        if type(response).__call__ is not Response.__call__:
            raise RefusedError(_SENDS_ITSELF)
        accessed = self._inputs.require_same_session()
        headers = [*response.raw_headers, *shared.raw_headers[count:]]
        self._inputs.body = body = bytes(response.body)
        own = tuple(
            (name, held) for name, held in vars(response).items() if name != "body" and is_immutable(held)
        )
        effects = type(response), own, self._is_own, len(response.raw_headers), shared.status_code, accessed
        return Page([body], [(n.decode("latin-1"), v.decode("latin-1")) for n, v in headers], effects)

    def replay(self, page: Page) -> Response:
        shared = self._route.shared
        kind, own, self._is_own, count, shared.status_code, accessed = page.effects
        self._inputs.body = page.parts[0]
        headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in page.headers]
        response: Response = kind.__new__(kind)
        vars(response).update(own, body=page.parts[0], background=None, raw_headers=headers[:count])
        shared.raw_headers.extend(headers[count:])
        if accessed:
            self._inputs.session.accessed = True
        return response
