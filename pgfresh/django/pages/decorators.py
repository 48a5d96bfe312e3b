"""`cached_view` and `uncached_view`, for function views, classes and their methods."""

import inspect
from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import Any, NamedTuple, TypeVar, overload

from asgiref.sync import async_to_sync, iscoroutinefunction, sync_to_async
from django.http import HttpRequest

from pgfresh.core import hit
from pgfresh.core.given import Name
from pgfresh.core.refusals import Refusal
from pgfresh.django.databases import current_options
from pgfresh.django.pages import handlers, serving
from pgfresh.django.pages.exchange import DjangoExchange
from pgfresh.pages.inputs import current_inputs, refuse_render, rendering
from pgfresh.pages.views import PageOptions, require_view
from pgfresh.values.kinds import ancestry

F = TypeVar("F", bound=Callable[..., Any])

_OPTED_OUT = Refusal("it is an uncached_view", label="requested", passing=True)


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
def cached_view(view: Any = None, /, **options: Any) -> Any:
    """Caches the responses of a function, a method or a class until a row that it read is different.

    Middleware and the decorators above it run at each hit. So do Django REST framework's authentication,
    permissions and throttles.

    Args:
        ttl: Seconds that a page lives at most, for what it takes from outside the database and the request.
        vary: Returns what else it depends on, such as a flag in a global.
        exempt: Dotted names of code whose reads of the request leave no trace in the response.
        by_content: Dotted names of classes whose objects can be compared by their attributes.
    """
    PageOptions().but(**options)
    if view is None:
        return partial(cached_view, **options)
    require_view(view)
    handlers.watch_requests()
    return _decorated(view, partial(_call_cached, options))


def uncached_view(view: F) -> F:
    """Keeps `PageCacheMiddleware` from storing a view's pages. Its queries are still cached."""
    decorated: F = _decorated(view, _call_uncached)
    return decorated


class _Call(NamedTuple):
    view: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def run(self) -> Any:
        return self.view(*self.args, **self.kwargs)

    async def run_async(self) -> Any:
        return await self.run()

    @property
    def owner(self) -> Any:
        """The object of a class-based view, if this is its method. `method_decorator` binds it."""
        if self.args and "django.View" in ancestry(type(self.args[0])):
            return self.args[0]
        return getattr(getattr(self.view, "func", self.view), "__self__", None)


def _decorated(view: Any, handle: Callable[[_Call], Any]) -> Any:
    if inspect.isclass(view):
        kind: Any = view
        kind.dispatch = _decorated(kind.dispatch, handle)
        return kind

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return handle(_Call(view, args, kwargs))

    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        return await handle(_Call(view, args, kwargs))

    decorated = wraps(view)(async_wrapper if iscoroutinefunction(view) else wrapper)
    setattr(decorated, serving.DECORATED, True)
    return decorated


def _call_uncached(call: _Call) -> Any:
    refuse_render(_OPTED_OUT)
    if (inputs := current_inputs()) and inputs.phase == "before":
        inputs.finish()
    return call.run()


def _call_cached(given: dict[str, Any], call: _Call) -> Any:
    view, owner, options = call.view, call.owner, current_options().pages.but(**given)
    request, *others = [each for each in call.args if each is not owner] or [call.kwargs.get("request")]
    if (inputs := serving.awaiting_view(request)) is None:
        _tell_outer_page(options)
        return call.run()
    name, arguments = getattr(view, "__qualname__", type(view).__name__), (others, call.kwargs)
    # A class's `dispatch` is a plain function, even where it returns a coroutine.
    is_async = iscoroutinefunction(view) or getattr(owner, "view_is_async", False)
    if not isinstance(request, HttpRequest):  # it is DRF's, so this is a handler
        return (
            call.run()
            if is_async
            else serving.serve_rest(inputs, options, call.run, request, arguments, name)
        )
    if serving.is_rest(getattr(view, "cls", type(owner))):
        serving.want_rest(inputs, options)
        return call.run()
    run = async_to_sync(call.run_async) if is_async else call.run
    exchange = DjangoExchange(inputs, run, (arguments, serving.state_of(owner)))
    return (sync_to_async(serving.serve) if is_async else serving.serve)(inputs, exchange, options, name)


def _tell_outer_page(options: PageOptions) -> None:
    """A view inside another's render is part of that page."""
    if (inputs := rendering()) and (load := hit.enclosing_load()):
        load.expire_by(load.feed.freshness.clock() + options.ttl)
        if options.vary:
            inputs.ask(Name("vary", options.vary))
