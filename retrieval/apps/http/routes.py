"""The routes, and the guard in front of them."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from db_triggers.errors import InputError, PgfreshError
from retrieval.apps.http import messages
from retrieval.apps.http.access import CLOSED_TO_PINNED, NO_TOKEN, UNPINNED, Access, Refusal
from retrieval.apps.http.messages import LAYER_HEADER, MAX_BODY_BYTES
from retrieval.apps.http.worker import TIME_LIMIT, Worker
from retrieval.filters import Filters

# Load balancers and browsers send no token, and these hold nothing from the knowledge base.
OPEN_PATHS = {"/healthz", "/docs", "/openapi.json"}
# The only others that a pinned token may use. Each must pass on the caller's pin.
NO_DOCUMENT = "No published document has this key, unless it is hidden until a sync. Take one from a search."
FILTERED_PATHS = {"/search", "/document", "/documents", "/attributes"}
METHODS = dict.fromkeys(FILTERED_PATHS, "GET, POST") | {"/healthz": "GET, HEAD"}
PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"
# HTTP caches must keep nothing, since they would not hear of a change.
NO_STORE = {"Cache-Control": "no-store"}
# The key under which the guard leaves the `Caller`, or the `Refusal`, in a request's scope.
_CALLER = "pgfresh.caller"
_UNAVAILABLE = "The knowledge base cannot be read just now. Try again, and if it persists, tell its operator."

# Takes a request's arguments and its caller's pin.
Answer = Callable[[Mapping[str, Any], Filters | None], Awaitable[Response]]


def make_app(worker: Worker, token: str | None, pinned: Mapping[str, Filters] | None = None) -> FastAPI:
    access = Access(token, pinned)
    app = FastAPI(
        title="pgfresh",
        summary="Search the published documents of a knowledge base.",
        version=version("pgfresh"),
        lifespan=lambda _: worker.running(),
        responses=messages.REFUSALS,
        redoc_url=None,
        swagger_ui_oauth2_redirect_url=None,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={PgfreshError: _on_error, HTTPException: _on_error},
    )
    app.router.route_class = _PlainRoute
    app.add_middleware(_Guard, access=access)

    def offer(
        path: str,
        answer: Answer,
        in_url: type[BaseModel],
        in_body: type[BaseModel],
        responses: dict[int | str, dict[str, Any]],
    ) -> None:
        """Adds a GET, and a POST that takes filters too. Both pass on the caller's pin."""

        async def get(request: Request) -> Response:
            arguments = messages.from_query_string(in_url, request.scope["query_string"])
            return await answer(arguments, request.scope[_CALLER].pin)

        async def post(request: Request) -> Response:
            return await answer(
                messages.from_body(in_body, await _read_body(request)), request.scope[_CALLER].pin
            )

        name, description = answer.__name__, answer.__doc__
        app.get(
            path,
            name=name,
            description=description,
            responses=responses,
            openapi_extra=messages.in_the_url(in_url),
        )(get)
        app.post(
            path,
            name=f"{name}_with_filters",
            description=f"{description} This way takes filters too.",
            responses=responses | messages.BODY_PROBLEMS,
            openapi_extra=messages.in_the_body(in_body),
        )(post)

    async def search(arguments: Mapping[str, Any], pin: Filters | None) -> Response:
        """The best passages of the most relevant published documents."""
        body, layer = await worker.search(arguments, pin)
        return Response(body, headers={LAYER_HEADER: layer, **NO_STORE}, media_type="application/json")

    async def read(arguments: Mapping[str, Any], pin: Filters | None) -> Response:
        """A published document, or the surroundings of one of its passages."""
        if (body := await worker.read(arguments, pin)) is None:
            # The same for a document that is hidden, so that the answer does not give it away.
            return _problem(404, NO_DOCUMENT, NO_STORE)
        return _json(body)

    async def list_documents(arguments: Mapping[str, Any], pin: Filters | None) -> Response:
        """The published documents, without their text."""
        return _json(await worker.list_documents(arguments, pin))

    async def list_attributes(arguments: Mapping[str, Any], pin: Filters | None) -> Response:
        """The attributes of the published documents, with their commonest values."""
        return _json(await worker.list_attributes(arguments, pin))

    offer("/search", search, messages.Query, messages.Search, messages.SEARCH_RESPONSES)
    offer("/document", read, messages.Place, messages.Read, messages.READ_RESPONSES)
    offer("/documents", list_documents, messages.Page, messages.FilteredPage, messages.LISTING_RESPONSES)
    offer(
        "/attributes", list_attributes, messages.Unfiltered, messages.Selection, messages.ATTRIBUTES_RESPONSES
    )

    @app.head("/healthz", include_in_schema=False)  # as many uptime monitors ask
    @app.get("/healthz", responses=messages.HEALTH_RESPONSES)
    async def health(request: Request) -> Response:
        """Whether the worker that answers is caching, bypassing its cache, or cannot read the database."""
        found = await worker.health()
        if request.scope[_CALLER] is not UNPINNED:
            found.reason = None  # it may name the database's host and user
        return JSONResponse(found.model_dump(), 503 if found.status == "down" else 200, NO_STORE)

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics(request: Request) -> Response:
        """The totals of all workers, for Prometheus."""
        return Response(await worker.fleet.scrape(), headers=NO_STORE, media_type=PROMETHEUS_TEXT)

    if access.needs_token:
        _declare_token(app)
    return app


def _declare_token(app: FastAPI) -> None:
    """Gives the OpenAPI page its Authorize button."""
    document = app.openapi()
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path in document["paths"].keys() - OPEN_PATHS:
        for operation in document["paths"][path].values():
            operation["security"] = [{"token": []}]


class _PlainRoute(APIRoute):
    """Calls an endpoint with the request itself. FastAPI's argument injection costs more than a hit."""

    def get_route_handler(self) -> Callable[[Request], Any]:
        return self.endpoint


class _Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        caller = scope[_CALLER] = self._access.identify(scope["headers"])
        is_open = scope["path"] in OPEN_PATHS
        if caller is NO_TOKEN:
            return None if is_open else _problem(*NO_TOKEN, {"WWW-Authenticate": "Bearer"})
        if isinstance(caller, Refusal):
            return _problem(*caller)
        if caller is UNPINNED or is_open or scope["path"] in FILTERED_PATHS:
            return None
        return _problem(*CLOSED_TO_PINNED)


async def _read_body(request: Request) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(TIME_LIMIT):
            async for part in request.stream():
                body += part
                if len(body) > MAX_BODY_BYTES:
                    raise HTTPException(413, f"The body is over the limit of {MAX_BODY_BYTES:,} bytes.")
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"The body did not arrive within {TIME_LIMIT:g} s. Send it again.") from None
    return bytes(body)


async def _on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        hint = ". /docs lists the routes." * (error.status_code in (404, 405))
        # The router's own Allow header lists only the methods of a path's first route.
        allowed = METHODS.get(request.scope["path"]) if error.status_code == 405 else None
        headers = {"Allow": allowed} if allowed else error.headers
        return _problem(error.status_code, error.detail + hint, headers)
    if isinstance(error, InputError):
        return _problem(422, str(error))
    # The cause may name the database's host and user, or a source's table.
    message = str(error) if request.scope[_CALLER] is UNPINNED else _UNAVAILABLE
    return _problem(503, message, {"Retry-After": "1"})


def _json(body: bytes) -> Response:
    return Response(body, headers=NO_STORE, media_type="application/json")


def _problem(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return JSONResponse({"error": message}, status, headers)
