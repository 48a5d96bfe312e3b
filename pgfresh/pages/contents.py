"""Turns what a view can reach, such as the user or a dependency's result, into a part of its key."""

import types
from collections.abc import Collection
from hashlib import blake2b
from typing import Any

from pgfresh.connections.handles import first_handle
from pgfresh.core.refusals import Refusal, RefusedError
from pgfresh.pages.watching import Watched
from pgfresh.values.keys import PLAIN, REQUESTS, UnkeyableError, freeze_argument, freeze_mapped, stand_in
from pgfresh.values.kinds import ancestry, attributes, per_class

# Their objects have no `__eq__`, but all that they answer comes from their attributes or from the request.
BY_CONTENT = (
    *("django.http.request.MediaType.", "django_htmx.middleware.HtmxDetails.", "flask_login.mixins."),
    *("rest_framework.authentication.", "rest_framework.negotiation."),
    *("rest_framework.parsers.", "rest_framework.renderers.", "rest_framework.versioning."),
    *("starlette.authentication.", "fastapi.security.oauth2.SecurityScopes.", "werkzeug.user_agent."),
)
# Reads through these are watched by themselves.
_WATCHED = {
    *REQUESTS,
    "werkzeug.EnvironHeaders",
    "django.HttpHeaders",
    "starlette.Headers",
    "starlette.State",
}


def digest(*parts: object) -> bytes:
    """For values as `Contents.of` gives them, whose `repr` leaves nothing out."""
    return blake2b(repr(parts).encode(errors="backslashreplace"), digest_size=20).digest()


class Contents:
    """For one request. `by_content` has the dotted names of further classes like those in `BY_CONTENT`."""

    def __init__(self, by_content: Collection[str] = ()) -> None:
        self._by_content = (*BY_CONTENT, *by_content)
        self._evaluates = False
        self.connection: object = None
        """The first session, connection or pool among the values."""

    def of(self, value: object, name: str, *, evaluates: bool = True) -> object:
        """Raises `RefusedError` if it is opaque. Unless it `evaluates`, an unused lazy object is so too."""
        if type(value) in PLAIN:
            return value
        outer, self._evaluates = self._evaluates, evaluates
        token = stand_in.set(self._stand_in)
        try:
            return freeze_argument(value, name)
        except UnkeyableError as error:
            remedy = (
                "Make it a dataclass, or name its class in by_content= (PAGE_BY_CONTENT in Django), "
                "if all that it answers comes from its attributes and the database."
            )
            raise RefusedError(Refusal(error.cause, remedy, "opaque")) from None
        finally:
            stand_in.reset(token)
            self._evaluates = outer

    def _stand_in(self, value: Any) -> object:
        """Something with the same content that can be keyed, or else the value itself."""
        kind: Any = type(value)
        names = ancestry(kind)
        if "werkzeug.LocalProxy" in names:
            return value._get_current_object()  # noqa: SLF001 - Werkzeug documents it
        if issubclass(kind, Watched) or not names.isdisjoint(_WATCHED):
            return None
        if "django.LazyObject" in names:
            return self._evaluated(value)
        if "django.Promise" in names:
            return str(value)
        if "django.QuerySet" in names:
            return _query_set(value)
        if "django.ResolverMatch" in names:
            return value.route, value.view_name, value.args, value.kwargs
        if "django.SessionBase" in names:  # its content counts once it is loaded
            return value.session_key
        if "django.FieldFile" in names:
            return value.name
        if "werkzeug.Rule" in names:
            return value.rule, value.endpoint
        if hasattr(kind, "_sa_class_manager"):
            return freeze_mapped([value], "it")
        if isinstance(value, type | types.ModuleType) or (
            kind is types.FunctionType and not value.__closure__
        ):
            return value.__name__, id(value)
        if first_handle(value) is not None:  # its state is in the key, and its statements are in the trace
            self.connection = value if self.connection is None else self.connection
            return id(value) if "sqlalchemy.Engine" in names or "sqlalchemy.AsyncEngine" in names else None
        if kind.__eq__ is object.__eq__ and any(name.startswith(self._by_content) for name in _bases(kind)):
            return attributes(value)
        return value

    def _evaluated(self, lazy: Any) -> object:
        held = object.__getattribute__(lazy, "__dict__")
        if type(held["_wrapped"]) is object:  # Django's mark for an empty one
            if not self._evaluates:
                raise LookupError("Nobody knows yet what it holds.")
            lazy._setup()  # noqa: SLF001 - nothing public gives the object itself
        return held["_wrapped"]


@per_class
def _bases(kind: type) -> list[str]:
    return [f"{base.__module__}.{base.__qualname__}." for base in kind.__mro__]


def _query_set(rows: Any) -> object:
    held = vars(rows)
    lookups = [
        each if isinstance(each, str) else (each.prefetch_to, each.queryset)
        for each in held["_prefetch_related_lookups"]
    ]
    if held["_result_cache"] is not None and held.get("_prefetch_done"):  # a relation that was prefetched
        return held["_result_cache"]
    statement = None if rows.query.is_empty() else _statement(rows)
    return rows.model, held["_db"], statement, lookups, held["_iterable_class"], held["_result_cache"]


def _statement(rows: Any) -> object:
    from django.core.exceptions import EmptyResultSet

    try:
        sql, parameters = rows.query.chain().get_compiler(rows.db).as_sql()
    except EmptyResultSet:
        return None
    return sql, [
        getattr(each, "obj", getattr(each, "adapted", each)) for each in parameters
    ]  # JSON's wrappers
