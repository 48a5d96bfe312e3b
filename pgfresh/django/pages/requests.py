"""Watches a Django request from the moment that it reaches the handler."""

from collections.abc import Callable
from functools import partial
from os import SEEK_END
from typing import Any

from asgiref.sync import async_to_sync, sync_to_async
from django.http.request import HttpHeaders
from django.utils.functional import SimpleLazyObject, empty

from pgfresh.core.refusals import RefusedError
from pgfresh.pages import page
from pgfresh.pages.attributes import Namespace
from pgfresh.pages.inputs import Inputs, require_own
from pgfresh.pages.views import PageOptions
from pgfresh.pages.watching import ALL, own_attributes
from pgfresh.values.kinds import ancestry

# Attributes that are watched by themselves, or that Django works out from those.
_OWN = frozenset("META environ COOKIES headers scope _post _files _body _stream _read_started".split())
_OWN_OF_REST = frozenset("_request parser_context _data _files _full_data _content_type _stream".split())


def is_plain_get(request: Any) -> bool:
    if not page.is_plain_get(request.method, request.META):
        return False
    # Over HTTP/2, no header need announce a body. Django's ASGI handler has put it in a file by now.
    stream = vars(request).get("_stream")
    if "scope" in vars(request) and stream is not None and stream.seekable() and stream.seek(0, SEEK_END):
        stream.seek(0)
        return False
    return True


class DjangoInputs(Inputs):
    def __init__(self, handler: Any, request: Any) -> None:
        super().__init__()
        self.handler = handler
        self.request = request
        self.tokens: list[bytes] = []
        """The CSRF tokens that the view has made."""
        self.wanted: PageOptions | None = None
        """Set for a view of Django REST framework, which is cached only once it has checked the request."""
        self.rendered_early: object = None
        self.environ: dict[str, Any] = request.META
        self._held = held = own_attributes(request)
        held["COOKIES"] = self.watch("cookie", request.COOKIES)
        held["META"] = self.watch("environ", self.environ, own=page.SERVERS_OWN)
        held["headers"] = _Headers(self)
        self.sources["header"] = lambda _: list(HttpHeaders(self.environ).items())
        if held.get("environ") is self.environ:
            held["environ"] = held["META"]
        if "scope" in held:
            held["scope"] = self.watch("scope", held["scope"])
        self._ours = {
            name: held[name] for name in ("META", "environ", "COOKIES", "headers", "scope") if name in held
        }

    @property
    def session(self) -> Any:
        return _if_a("django.SessionBase", self._held.get("session"))

    @property
    def messages(self) -> Any:
        return _if_a("django.BaseStorage", self._held.get("_messages"))

    def describe(self, rest_request: object) -> None:
        """Call this as the view is about to run, once middleware has put its things on the request."""
        held = self._held
        require_own(*[(held.get(name, ours), ours) for name, ours in self._ours.items()])
        self.attributes.namespaces["request"] = Namespace(held, self.request, _OWN, only_if_read=("session",))
        if rest_request is not None:
            self.attributes.namespaces["DRF's request"] = Namespace(
                vars(rest_request), rest_request, _OWN_OF_REST
            )
        for key, value in list(held.items()):
            if issubclass(type(value), SimpleLazyObject) and own_attributes(value)["_wrapped"] is empty:
                self._defer_object(key, value)
        if "auser" in held:
            self._defer_async_user(held["auser"])
        if (session := self.session) is not None:
            self._defer_session(session)
        if (messages := self.messages) is not None:
            self._defer_messages(messages)

    def _shadow(self, held: dict[str, Any], name: str, value: object) -> None:
        """Until the request ends."""
        undo = partial(held.__setitem__, name, held[name]) if name in held else partial(held.pop, name)
        self.on_close(undo)
        held[name] = value

    def _defer_object(self, key: str, lazy: Any) -> None:
        held = own_attributes(lazy)
        set_up = held["_setupfunc"]

        def evaluate() -> object:
            held["_wrapped"] = set_up()
            return held["_wrapped"]

        self._shadow(held, "_setupfunc", self.defer(f"request.{key}", evaluate, lazy))

    def _defer_async_user(self, get_user: Callable[[], Any]) -> None:
        async def get() -> object:
            return await get_user()

        async def auser() -> object:
            return await sync_to_async(use)()

        use = self.defer("request.auser()", lambda: async_to_sync(get)(), auser)
        self._held["auser"] = auser

    def _defer_session(self, session: Any) -> None:
        held, load = vars(session), session.load
        if "_session_cache" in held:
            self.note("the session", held["_session_cache"])
            return

        def evaluate() -> object:
            held["_session_cache"] = load()
            return held["_session_cache"]

        async def aload() -> object:
            return await sync_to_async(use)()

        use = self.defer("the session", evaluate)
        self._shadow(held, "load", use)
        self._shadow(held, "aload", aload)

    def _defer_messages(self, messages: Any) -> None:
        held, get = vars(messages), messages._get  # noqa: SLF001 - Django documents it for each storage
        if self.has_messages():
            raise RefusedError(page.HAS_MESSAGES)

        def count() -> int:
            if "_loaded_data" not in held:
                held["_loaded_data"] = get()[0] or []
            return len(held["_loaded_data"])

        def loaded() -> tuple[object, bool]:
            use()
            return held["_loaded_data"], True

        use = self.defer("its messages", count, messages)
        self._shadow(held, "_get", loaded)

    def has_messages(self) -> bool:
        held = {} if self.messages is None else vars(self.messages)
        return bool(held.get("added_new") or held.get("_loaded_data"))


def _if_a(kind: str, value: object) -> Any:
    """By name, as importing the apps in `django.contrib` is not for us to do."""
    return value if kind in ancestry(type(value)) else None


class _Headers(HttpHeaders):  # type: ignore[misc]
    """Django's own would read the whole environ as it is made."""

    def __init__(self, inputs: DjangoInputs) -> None:
        self._read = inputs.read
        self._environ = inputs.environ

    def __getitem__(self, header: str) -> Any:
        self._read("environ", key := self.to_wsgi_name(header))
        if key not in self._environ:
            raise KeyError(header.replace("_", "-").lower())
        return self._environ[key]

    @property
    def _store(self) -> Any:
        self._read("header", ALL)
        return HttpHeaders(self._environ)._store  # noqa: SLF001 - all other methods work from it

    def __reduce_ex__(self, protocol: Any) -> Any:
        self._read("header", ALL)
        return HttpHeaders, (dict(self._environ),)
