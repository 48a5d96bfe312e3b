"""Turns what a view can reach, such as the user or a dependency's result, into a part of its key."""

import types
from collections.abc import Callable, Collection
from hashlib import blake2b
from typing import Any

from pgfresh.connections.handles import first_handle
from pgfresh.core.refusals import Refusal, RefusedError
from pgfresh.pages.watching import own_attributes
from pgfresh.values.keys import PLAIN, REQUESTS, UnkeyableError, freeze_mapped, freeze_with
from pgfresh.values.kinds import ancestry, attributes, is_immutable, per_class

# Their objects have no `__eq__`, but all that they answer comes from their attributes or from the request.
BY_CONTENT = (
    *("django.http.request.MediaType.", "django_htmx.middleware.HtmxDetails.", "flask_login.mixins."),
    *("rest_framework.authentication.", "rest_framework.negotiation.", "rest_framework.parsers."),
    *("rest_framework.renderers.", "rest_framework.versioning.", "starlette.authentication."),
    *("fastapi.security.oauth2.SecurityScopes.", "werkzeug.user_agent."),
)
# Reads through these are watched by themselves.
_WATCHED = frozenset(
    {*REQUESTS, "pgfresh.Watched", "pgfresh._Headers", "werkzeug.EnvironHeaders", "starlette.State"}
) - {"werkzeug.LocalProxy"}
_DEPTH_OF_CHANGES = 3
_OPAQUE_REMEDY = (
    "Make it a dataclass, or name its class in by_content= (PAGE_BY_CONTENT in Django), "
    "if all that it answers comes from its attributes and the database."
)


def digest(*parts: object) -> bytes:
    """For values as `Contents.of` gives them, whose `repr` leaves nothing out."""
    return blake2b(repr(parts).encode(errors="backslashreplace"), digest_size=20).digest()


class Contents:
    """For one request. `by_content` has the dotted names of further classes like those in `BY_CONTENT`."""

    def __init__(self, by_content: Collection[str] = ()) -> None:
        self._by_content = (*BY_CONTENT, *by_content)
        self._evaluates = False
        self.connections: list[object] = []
        """The sessions, connections and pools among the values."""

    def of(self, value: object, name: str, *, evaluates: bool = True) -> object:
        """Raises `RefusedError` if it is opaque. Unless it `evaluates`, an unused lazy object is so too."""
        if type(value) in PLAIN or type(value) is bool:
            return value
        outer, self._evaluates = self._evaluates, evaluates
        try:
            return freeze_with(self._stand_in, value, name)
        except UnkeyableError as error:
            raise RefusedError(Refusal(error.cause, _OPAQUE_REMEDY, "opaque")) from None
        finally:
            self._evaluates = outer

    def _stand_in(self, value: Any) -> object:
        """Something with the same content that can be keyed, or else the value itself."""
        kind: Any = type(value)
        if known := _stand_in_for(kind):
            return known(value)
        if "django.LazyObject" in ancestry(kind):
            return self._evaluated(value)
        if first_handle(value) is not None:  # its state is in the key, and its statements are in the trace
            self.connections.append(value)
            return id(value) if kind.__name__.endswith(("Engine", "Pool")) else None
        if kind.__eq__ is object.__eq__ and any(name.startswith(self._by_content) for name in _bases(kind)):
            return attributes(value)
        return value

    def _evaluated(self, lazy: Any) -> object:
        held = own_attributes(lazy)
        if type(held["_wrapped"]) is object:  # Django's mark for an empty one
            if not self._evaluates:
                raise LookupError("Nobody knows yet what it holds.")
            lazy._setup()  # noqa: SLF001 - nothing public gives the object itself
        return held["_wrapped"]


def _query_set(rows: Any) -> object:
    held = vars(rows)
    if held["_result_cache"] is not None and held.get("_prefetch_done"):  # a relation that was prefetched
        return held["_result_cache"]
    lookups = [
        each if isinstance(each, str) else (each.prefetch_to, each.queryset)
        for each in held["_prefetch_related_lookups"]
    ]
    return rows.model, held["_db"], _statement(rows), lookups, held["_iterable_class"], held["_result_cache"]


def _statement(rows: Any) -> object:
    from django.core.exceptions import EmptyResultSet

    try:
        sql, parameters = rows.query.chain().get_compiler(rows.db).as_sql()
    except EmptyResultSet:
        return None
    # The drivers wrap JSON in objects of their own.
    return sql, [getattr(each, "obj", getattr(each, "adapted", each)) for each in parameters]


_STAND_INS: dict[str, Callable[[Any], object]] = {
    "werkzeug.LocalProxy": lambda proxy: proxy._get_current_object(),  # noqa: SLF001 - Werkzeug documents it
    **dict.fromkeys(_WATCHED, lambda _: None),
    "werkzeug.Rule": lambda rule: (rule.rule, rule.endpoint),
    "django.Promise": str,
    "django.QuerySet": _query_set,
    "django.ResolverMatch": lambda match: (match.route, match.view_name, match.args, match.kwargs),
    "django.SessionBase": lambda session: session.session_key,  # its content counts once it is loaded
    "django.FieldFile": lambda file: file.name,
    "builtins.type": lambda kind: (kind.__name__, id(kind)),
    "builtins.module": lambda module: module.__name__,
    "builtins.function": lambda function: (
        function if function.__closure__ else (function.__name__, id(function))
    ),
}


@per_class
def _stand_in_for(kind: type) -> Callable[[Any], object] | None:
    if hasattr(kind, "_sa_class_manager"):
        return lambda instance: digest(freeze_mapped([instance], "it"))
    return next((known for name, known in _STAND_INS.items() if name in ancestry(kind)), None)


@per_class
def _bases(kind: type) -> list[str]:
    return [f"{base.__module__}.{base.__qualname__}." for base in kind.__mro__]


def fields_of(value: Any) -> dict[Any, Any]:
    """What a dictionary or an ordinary object holds."""
    kind = type(value)
    if issubclass(kind, dict) and "pgfresh.Watched" not in ancestry(kind):
        return dict(dict.items(value))
    if is_immutable(value) or first_handle(value) is not None or not ancestry(kind).isdisjoint(_WATCHED):
        return {}
    if "django.LazyObject" in ancestry(kind):
        return fields_of(own_attributes(value)["_wrapped"])
    if issubclass(kind, types.ModuleType) or "werkzeug.LocalProxy" in ancestry(kind):
        return {}
    own, slots = attributes(value)
    return own | slots


def notice_changes(value: Any, depth: int = _DEPTH_OF_CHANGES) -> Callable[[], bool]:
    """Gives a function that says whether it has since been changed in place.

    An object may gain attributes and change its private ones, as ORMs and cached properties have it do.
    """
    if issubclass(type(value), list | set):
        members = list(value)
        return lambda: (
            len(value) != len(members) or any(a is not b for a, b in zip(value, members, strict=True))
        )
    is_dict = issubclass(type(value), dict)
    before = {name: held for name, held in fields_of(value).items() if is_dict or not name.startswith("_")}
    inner = [notice_changes(held, depth - 1) for held in before.values() if depth and not is_immutable(held)]

    def has_changed() -> bool:
        now = fields_of(value)
        if is_dict and now.keys() != before.keys():
            return True
        replaced = [(held, now[name]) for name, held in before.items() if now.get(name, held) is not held]
        return any(not (is_immutable(a) and is_immutable(b) and a == b) for a, b in replaced) or any(
            each() for each in inner
        )

    return has_changed
