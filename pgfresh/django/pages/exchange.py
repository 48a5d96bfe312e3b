"""Runs a Django view for the cache, and turns its response into a page and back."""

from collections.abc import Callable, Hashable
from functools import partial
from types import MethodType
from typing import Any, NamedTuple

from asgiref.sync import iscoroutinefunction
from django.db import connections
from django.http import HttpResponse
from django.http.request import HttpHeaders
from django.middleware.csrf import get_token
from django.urls import get_script_prefix, get_urlconf
from django.utils import timezone, translation

from pgfresh.core.given import Name
from pgfresh.core.refusals import Refusal, RefusedError
from pgfresh.django.pages.requests import DjangoInputs
from pgfresh.interruptions import raise_if_signalled
from pgfresh.pages import page as pages
from pgfresh.pages.inputs import current_inputs
from pgfresh.pages.page import Page
from pgfresh.pages.watching import ALL, own_attributes
from pgfresh.values.kinds import is_immutable

_ACTIVATES = Refusal(
    "it leaves another language or time zone active", "Use override(), or do it in middleware.", "effect"
)
_NOT_READY = Refusal("its template could not be rendered when it returned", label="effect", passing=True)
# A hit has no `context` or `data` for a test to look at.
_IN_A_TEST = Refusal("it runs in a TestCase", label="requested", passing=True)
# What any response may have.
_BASICS = frozenset(
    "headers cookies closed status_code text render _charset _container _handler_class _reason_phrase "
    "_resource_closers".split()
)
# What a template's response is rendered from.
_SOURCES = ("template_name", "context_data", "data", "using", "_is_rendered")


class _Effects(NamedTuple):
    kind: Any
    attributes: tuple[tuple[str, object], ...]
    """The response's own, such as `xframe_options_exempt`."""
    made_token: bool
    accessed_session: bool
    listed_messages: bool


class DjangoExchange:
    def __init__(
        self, inputs: DjangoInputs, run: Callable[[], Any], arguments: object, rest_request: object = None
    ) -> None:
        """`run` calls the view with `arguments`."""
        self._inputs = inputs
        self._run = run
        self._arguments = arguments
        self._rest_request = rest_request
        self._changed: Refusal | None = None

    def prepare(self) -> Hashable:
        inputs, request, environ = self._inputs, self._inputs.request, self._inputs.environ
        opened = connections.all(initialized_only=True)
        if any(block._from_testcase for each in opened for block in each.atomic_blocks):  # noqa: SLF001
            raise RefusedError(_IN_A_TEST)
        inputs.describe(self._rest_request)
        # A backend with a schema for each tenant sets the search_path only as a query starts.
        schemas = [getattr(each, "schema_name", None) for each in opened]
        url = environ.get("HTTP_HOST"), request.path, environ.get("QUERY_STRING")
        return url, get_script_prefix(), get_urlconf(), tuple(filter(None, schemas))

    def arguments(self) -> object:
        return self._arguments

    def header(self, name: str) -> Name:
        return Name("environ", HttpHeaders.to_wsgi_name(name))

    async def render(self) -> Any:
        inputs, session = self._inputs, self._inputs.session
        secret, active = inputs.environ.get("CSRF_COOKIE"), _active()
        if was_modified := session is not None and session.modified:
            session.modified = False
        try:
            response = self._run()
            if getattr(response, "is_rendered", True) is False and not inputs.refusal:
                response = self._render_early(response)
        finally:
            if session is not None and session.modified:
                self._changed = pages.CHANGES_SESSION
            if was_modified:
                session.modified = True
        if secret not in (None, inputs.environ.get("CSRF_COOKIE")):
            self._changed = pages.SETS_COOKIE
        if active != _active():
            self._changed = _ACTIVATES
        if isinstance(response, HttpResponse) and (inputs.rendered_early is not None or not inputs.refusal):
            inputs.watch_attributes(response, partial(self._read, response), partial(self._set, response))
        return response

    def _render_early(self, response: Any) -> Any:
        """Under a decorator, this comes ahead of the handler's own step, which then finds nothing to do."""
        inputs = self._inputs
        for method in self._mark_rendered(None):
            response = inputs.handler.adapt_method_mode(False, method)(inputs.request, response)
        self._mark_rendered(response)
        try:
            response = response.render()
        except Exception as error:  # it may need context that a decorator above has yet to add
            raise_if_signalled(error)
            inputs.refuse(_NOT_READY)
        self._mark_rendered(response)
        return response

    def _mark_rendered(self, response: object) -> list[Any]:
        """Has the handler's `process_template_response` methods pass over it, and gives those."""
        self._inputs.rendered_early, handler = response, self._inputs.handler
        methods: list[Any] = handler._template_response_middleware  # noqa: SLF001 - nothing public lists them
        if getattr(handler, "pgfresh_methods", None) is not methods:
            methods[:], handler.pgfresh_methods = map(_skipping_early, methods), methods
        return methods

    def _read(self, response: Any, name: Hashable) -> None:
        """Code above the view may use a template's context or DRF's data, which a hit would not have."""
        held = own_attributes(response)
        for each in held.keys() - _BASICS if name is ALL else [str(name)]:
            if each in held and each not in _BASICS and not is_immutable(held[each]):
                self._used(response, each)

    def _set(self, response: Any, name: Hashable) -> None:
        if name in _SOURCES and "_is_rendered" in own_attributes(response):
            self._used(response, name)

    def _used(self, response: Any, name: Hashable) -> None:
        inputs = self._inputs
        counts = inputs.phase == "after" and inputs.bar(f"the response's {name}")
        if counts and inputs.rendered_early is response:
            own_attributes(response).setdefault("render", partial(_render_again, response))

    def capture(self, response: Any) -> Page:
        inputs = self._inputs
        if not isinstance(response, HttpResponse):
            raise RefusedError(pages.STREAMS)
        pages.require_success(response.status_code)
        held = own_attributes(response)
        if self._changed:
            raise RefusedError(self._changed)
        if response.cookies:
            raise RefusedError(pages.SETS_COOKIE)
        if inputs.has_messages():
            raise RefusedError(pages.HAS_MESSAGES)
        if held["_resource_closers"]:
            raise RefusedError(pages.DEFERS_WORK)
        kept = [*sorted(held.keys() - _BASICS), "_charset", "_reason_phrase"]
        effects = _Effects(
            response.__class__,
            tuple((name, held[name]) for name in kept if is_immutable(held[name])),
            bool(inputs.tokens),
            inputs.session is not None and inputs.session.accessed,
            inputs.messages is not None and inputs.messages.used,
        )
        inputs.body = response.content
        parts = pages.cut(response.content, inputs.tokens)
        return Page(parts, list(response.items()), effects, _name_of(held.get("template_name")))

    def replay(self, page: Page) -> Any:
        inputs, effects = self._inputs, page.effects
        token = get_token(inputs.request).encode() if effects.made_token else b""
        inputs.body = token.join(page.parts)
        response = effects.kind.__new__(effects.kind)
        HttpResponse.__init__(response, inputs.body, headers=dict(page.headers))
        if len(response.headers) > len(page.headers):
            del response["Content-Type"]  # which the view had taken out
        vars(response).update(effects.attributes)
        if hasattr(response, "render"):
            self._mark_rendered(response)
        if effects.accessed_session:
            inputs.session.accessed = True
        if effects.listed_messages:
            inputs.messages.used = True
        return response


def _active() -> object:
    return translation.get_language(), timezone.get_current_timezone()


def _name_of(template: object) -> str | None:
    first = template[0] if isinstance(template, list | tuple) and template else template
    return first if isinstance(first, str) else None


def _render_again(response: Any) -> Any:
    held = own_attributes(response)
    del held["render"]
    held.update(_is_rendered=False, _post_render_callbacks=[])
    return response.render()


def _skipping_early(method: Any) -> Any:
    """A `process_template_response` that passes over the response which it has already been given."""

    def is_done(response: object) -> bool:
        return getattr(current_inputs(), "rendered_early", None) is response

    def process(_middleware: object, request: object, response: object) -> Any:
        return response if is_done(response) else method(request, response)

    async def process_async(_middleware: object, request: object, response: object) -> Any:
        return response if is_done(response) else await method(request, response)

    return MethodType(process_async if iscoroutinefunction(method) else process, method.__self__)


def validate(inputs: DjangoInputs | None, response: Any) -> Any:
    """Gives a page its ETag, or answers 304. It comes after all middleware, which may change the body."""
    if not (inputs and inputs.page) or response.status_code != 200 or response.streaming:
        return response
    secret, encoding = inputs.environ.get("CSRF_COOKIE", ""), response.get("Content-Encoding")
    if "ETag" not in response and (etag := inputs.etag(response.content, encoding, secret)):
        response["ETag"] = etag
        if pages.is_known_to(inputs.environ.get("HTTP_IF_NONE_MATCH"), etag):
            response.status_code, response.reason_phrase, response.content = 304, None, b""
            for name in pages.ABOUT_THE_BODY:
                del response[name]
    return response
