"""Lives beside Datadog, OpenTelemetry and Sentry: sees through their proxies, and keeps out of their traces.

None of them is imported here. Each is looked for among the modules that the application has loaded.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, lru_cache, partial
from typing import Any

from asyncpg.protocol.protocol import BaseProtocol

HIT = "pgfresh.hit"
"""The attribute of a query's span which says that it was answered from memory."""


@lru_cache(maxsize=256)  # some tracers make a class for each connection
def is_proxy(kind: type) -> bool:
    """Whether it is one of wrapt's, in which tracers wrap connections and cursors."""
    return any(base.__name__ in ("ObjectProxy", "BaseObjectProxy") for base in kind.__mro__)


def unwrapped(thing: Any) -> Any:
    while is_proxy(type(thing)):  # type: ignore[arg-type]
        thing = thing.__wrapped__
    return thing


@contextmanager
def untraced(connection: Any = None) -> Iterator[None]:
    """What asyncpg does inside, on that connection or to open one, makes no span and no breadcrumb."""
    with ExitStack() as stack:
        if "opentelemetry.instrumentation.utils" in sys.modules:
            stack.enter_context(sys.modules["opentelemetry.instrumentation.utils"].suppress_instrumentation())
        if "sentry_sdk.integrations.asyncpg" in sys.modules:
            stack.enter_context(sys.modules["sentry_sdk"].new_scope()).client = _sentry_without_integrations()
        if connection is not None:
            # Datadog has no such switch. It patches the protocol's class, whose base cannot be patched.
            protocol = connection._protocol  # noqa: SLF001
            for name in ("query", "bind_execute"):
                if name in vars(type(protocol)) and name not in vars(protocol):
                    setattr(protocol, name, partial(getattr(BaseProtocol, name), protocol))
                    stack.callback(delattr, protocol, name)
        yield


@cache
def _sentry_without_integrations() -> Any:
    """Sentry passes over a scope's client unless that is active."""
    return type("Client", (sys.modules["sentry_sdk.client"].BaseClient,), {"is_active": lambda _: True})()


def mark_hit() -> None:
    """Tags the span that a tracer has opened for the query at hand. One beneath the cache has opened none."""
    modules = sys.modules
    for name, mark in _MARKERS:
        if name in modules:
            with suppress(AttributeError):  # another thread is still importing it, or nothing is recorded
                mark(modules[name])


def _mark_datadog(ddtrace: Any) -> None:
    if (span := ddtrace.tracer.current_span()) and span.span_type == "sql":
        span.set_tag(HIT, "true")


def _mark_opentelemetry(_dbapi: Any) -> None:
    span = sys.modules["opentelemetry.trace"].get_current_span()
    if span.is_recording() and ("db.system" in span.attributes or "db.system.name" in span.attributes):
        span.set_attribute(HIT, True)


def _mark_sentry(sentry_sdk: Any) -> None:
    span = sentry_sdk.get_current_span()
    if getattr(span, "op", None) == "db":  # before version 3
        span.set_data(HIT, True)
    elif span and span.get_attributes().get("sentry.op") == "db":
        span.set_attribute(HIT, True)


_MARKERS = (
    ("ddtrace", _mark_datadog),
    ("opentelemetry.instrumentation.dbapi", _mark_opentelemetry),
    ("sentry_sdk", _mark_sentry),
)
# Every hit asks this first, as it runs no Python code.
none_is_loaded = partial(sys.modules.keys().isdisjoint, [name for name, _ in _MARKERS])
