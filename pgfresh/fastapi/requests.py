"""Watches a request from the moment that it reaches a FastAPI application."""

from collections.abc import Callable, Hashable, Iterator
from functools import cache, partial
from typing import Any

from fastapi import FastAPI
from starlette.datastructures import Address, Headers, MutableHeaders
from starlette.requests import HTTPConnection, cookie_parser

from pgfresh.core.refusals import Refusal, RefusedError
from pgfresh.middleware import Message, Receive, Send
from pgfresh.pages import page as pages
from pgfresh.pages.attributes import Namespace
from pgfresh.pages.inputs import Inputs, current_inputs, recording, require_own
from pgfresh.pages.libraries import patch
from pgfresh.pages.watching import ALL, Watched, watched

_CHANGED = Refusal("some code changes its request's headers or cookies", label="replaced")
# The scope's entries that tell visitors apart, as headers do.
_OF_THE_VISITOR = ("headers", "client", "http_version")
_OF_THE_URL = ("scheme", "server", "root_path", "path", "raw_path", "query_string")
_OWN = frozenset(
    {*_OF_THE_VISITOR, *_OF_THE_URL}
    | {*"type asgi method extensions state session app app_root_path router route endpoint".split()}
)
_OWN_PREFIXES = ("fastapi", "starlette.")
_OWN_OF_REQUEST = frozenset(
    "scope _receive _send _stream_consumed _is_disconnected _form _url _base_url _headers _query_params "
    "_cookies _state".split()
)


class _OwnOfScope:
    def __contains__(self, key: object) -> bool:
        return key in _OWN or str(key).startswith(_OWN_PREFIXES)


class StarletteInputs(Inputs):
    def __init__(self, scope: dict[str, Any]) -> None:
        super().__init__()
        self.route: object = None
        self._scope = scope
        self._state: dict[str, Any] = scope.setdefault("state", {})
        self._session_before: object = None
        scope["state"] = watched(self._state, partial(self.read_attribute, "request.state"))
        self.scope = watched(scope, self._read_scope)
        self.sources.update(
            header=self._header,
            cookie=self._cookie,
            scope=scope.get,
            address=lambda _: self.client and self.client[0],
        )

    def _read_scope(self, key: Hashable) -> None:
        if key in _OF_THE_VISITOR:
            self.read("scope", key)
        elif key is ALL:
            for each in _OF_THE_VISITOR:
                self.read("scope", each)
        if key not in _OWN and self.phase != "before":
            self.read_attribute("request.scope", key)

    def _header(self, name: Any) -> object:
        headers = self._scope["headers"]
        if name is ALL:
            return list(headers)
        return [value for each, value in headers if each == name.encode("latin-1", "replace")] or None

    def cookies(self) -> dict[str, str]:
        lines = [value.decode("latin-1") for name, value in self._scope["headers"] if name == b"cookie"]
        return {name: value for line in lines for name, value in cookie_parser(line).items()}

    def _cookie(self, name: Any) -> object:
        return self.cookies() if name is ALL else self.cookies().get(name)

    def headers(self) -> Any:
        """As Starlette does, this makes them a list that the scope shares."""
        self._scope["headers"] = list(self._scope["headers"])
        return self._scope["headers"]

    def credentials(self) -> str:
        """The Authorization header's token, if it is long enough to be recognised elsewhere."""
        token = Headers(raw=list(self._scope["headers"])).get("authorization", "").rpartition(" ")[2]
        return token if len(token) >= 8 else ""

    def url(self) -> Hashable:
        return repr([self._header("host"), *map(self._scope.get, _OF_THE_URL)])

    @property
    def client(self) -> Any:
        return self._scope.get("client")

    @property
    def session(self) -> Any:
        return self._scope.get("session")

    def describe(self, request: Any) -> None:
        """Call this as the endpoint is about to run."""
        held = vars(request)
        require_own(
            (request.scope, self.scope), (getattr(self._scope["state"], "original", None), self._state)
        )
        require_own(
            (type(held.get("_headers")) in (_Headers, type(None)), True),
            (isinstance(held.get("_cookies"), Watched | None), True),
        )
        self.attributes.namespaces["request.state"] = Namespace(self._state, passed_over=("fastapi",))
        self.attributes.namespaces["request.scope"] = Namespace(self._scope, passed_over=_OwnOfScope())
        self.attributes.namespaces["request"] = Namespace(held, request, _OWN_OF_REQUEST)
        if self.session is not None:
            self._session_before = self._session_content()
            self.note("the session", self._session_before)

    def _session_content(self) -> object:
        session = self.session
        return self.contents.of(dict(session) if isinstance(session, dict) else session, "the session")

    def require_same_session(self) -> bool:
        """Says whether it was accessed."""
        if self.session is not None and self._session_content() != self._session_before:
            raise RefusedError(pages.CHANGES_SESSION)
        return bool(getattr(self.session, "accessed", False))


@cache
def watch_requests() -> None:
    call = FastAPI.__call__

    async def watching(app: FastAPI, scope: Any, receive: Receive, send: Send) -> None:
        is_mounted = getattr(current_inputs(), "scope", None) is scope
        if is_mounted or scope["type"] != "http" or not _is_plain_get(scope):
            await call(app, scope, receive, send)
        else:
            await _record(partial(call, app), scope, receive, send)

    FastAPI.__call__ = watching  # type: ignore[method-assign,assignment]
    patch(Headers, "__init__", _init_headers)
    parse = HTTPConnection.cookies.fget  # type: ignore[attr-defined]
    HTTPConnection.cookies = property(partial(_cookies, parse))  # type: ignore[method-assign,assignment]
    HTTPConnection.client = property(partial(_client, HTTPConnection.client.fget))  # type: ignore[method-assign,assignment,attr-defined]


def _is_plain_get(scope: Message) -> bool:
    sizes = {
        name: value for name, value in scope["headers"] if name in (b"content-length", b"transfer-encoding")
    }
    return bool(scope["method"] == "GET" and sizes in ({}, {b"content-length": b"0"}))


def _inputs_of(scope: object) -> StarletteInputs | None:
    inputs = getattr(getattr(scope, "on_read", None), "__self__", None)
    return inputs if isinstance(inputs, StarletteInputs) and inputs.phase != "after" else None


def _cookies(parse: Callable[[Any], Any], connection: Any) -> Any:
    if not hasattr(connection, "_cookies") and (inputs := _inputs_of(connection.scope)):
        changed = partial(inputs.refuse, _CHANGED)
        connection._cookies = watched(inputs.cookies(), partial(inputs.read, "cookie"), changed)  # noqa: SLF001
    return parse(connection)


def _client(find: Callable[[Any], Any], connection: Any) -> Any:
    if (inputs := _inputs_of(connection.scope)) is None or inputs.client is None:
        return find(connection)
    inputs.read("address", None)
    address = _Address(*inputs.client)
    address.read_port = partial(inputs.read, "scope", "client")
    return address


class _Address(Address):
    """Most code wants only the host, and the port is another for each connection."""

    read_port: Callable[[], None]

    @property
    def port(self) -> int:
        return self[1]

    def __getitem__(self, index: Any) -> Any:
        if index != 0:
            self.read_port()
        return super().__getitem__(index)

    def __iter__(self) -> Iterator[Any]:
        return iter((self[0], self[1]))

    def __repr__(self) -> str:
        return repr(Address(*self))

    def __reduce_ex__(self, _protocol: object) -> Any:
        return Address, tuple(self)


def _init_headers(init: Callable[..., None], self: Any, *args: Any, **kwargs: Any) -> None:
    if (
        type(self) is Headers
        and not args
        and len(kwargs) == 1
        and (inputs := _inputs_of(kwargs.get("scope")))
    ):
        vars(self).update(inputs=inputs, plain=Headers(raw=inputs.headers()))
        self.__class__ = _Headers
    else:
        init(self, *args, **kwargs)


class _Headers(Headers):
    """Starlette's own look through all of them, whichever is asked for."""

    inputs: Inputs
    plain: Headers

    def __getitem__(self, key: str) -> str:
        self.inputs.read("header", key.lower())
        return self.plain[key]

    def __contains__(self, key: Any) -> bool:
        self.inputs.read("header", key.lower())
        return key in self.plain

    def getlist(self, key: str) -> list[str]:
        self.inputs.read("header", key.lower())
        return self.plain.getlist(key)

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        self.inputs.read("header", ALL)
        return vars(self.plain)

    @property
    def _list(self) -> Any:
        """All other methods work from this."""
        return self.__dict__["_list"]

    @_list.setter
    def _list(self, headers: Any) -> None:
        self.__dict__["_list"] = headers
        self.inputs.refuse(_CHANGED)

    def __reduce_ex__(self, _protocol: object) -> Any:
        return Headers, (None, self.raw)


async def _record(app: Callable[..., Any], scope: Any, receive: Receive, send: Send) -> None:
    """The unit ends as the response starts. That waits for a page's body, which its ETag must stand for."""
    inputs, held, is_unchanged = StarletteInputs(scope), list[Message](), False

    async def respond(message: Message) -> None:
        nonlocal is_unchanged
        if message["type"] == "http.response.start":
            unit.open = False
            inputs.close()
            if inputs.page and message["status"] == 200:
                held.append(message)
                return
        elif held:
            start = held.pop()
            is_unchanged = _validate(inputs, scope, start, message.get("body", b""))
            await send(start)
        await send({**message, "body": b""} if is_unchanged else message)

    with recording(inputs) as unit:
        await app(inputs.scope, receive, respond)


def _validate(inputs: Inputs, scope: Message, start: Message, body: bytes) -> bool:
    """Gives a page its ETag, and makes it a 304 if the visitor has it."""
    headers = MutableHeaders(scope=start)
    is_whole = headers.get("content-length") == str(len(body))
    etag = inputs.etag(body, headers.get("content-encoding")) if is_whole and "etag" not in headers else None
    if etag is None:
        return False
    headers["etag"] = etag
    if not pages.is_known_to(",".join(Headers(raw=list(scope["headers"])).getlist("if-none-match")), etag):
        return False
    start["status"] = 304
    for name in pages.ABOUT_THE_BODY:
        del headers[name]
    return True
