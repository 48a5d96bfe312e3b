"""Turns arguments into keys: immutable copies of everything that a function could read from them.

An object's own `__eq__` is never trusted. Two Django users are equal by primary key, for one, although
only the older of them is still an administrator.
"""

import copyreg
import dataclasses
import datetime
import enum
import types
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, MappingView, Sequence
from contextvars import ContextVar
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

import asyncpg

from db_triggers.errors import PgfreshError
from pgfresh.interruptions import raise_if_signalled
from pgfresh.values.kinds import ancestry, attributes, native_base, per_class

# These are their own keys. Everything else becomes a tuple that starts with its type.
PLAIN = frozenset({str, int, type(None)})
_NO_DEFAULT = object()
_STATE = "_sa_instance_state"
_BOOKKEEPING = (_STATE, "_AssociationProxy_")
_HOLDERS = ("request", "context", "_context")
REQUESTS = {
    *("django.HttpRequest", "rest_framework.Request", "starlette.HTTPConnection", "werkzeug.Request"),
    *("werkzeug.LocalProxy", "aiohttp.BaseRequest", "litestar.ASGIConnection"),
}

# The ids of the objects that a value lies within, by which a reference back to one of them is known.
Path = tuple[int, ...]
Freezer = Callable[[Any, Path], object]

_stand_in: ContextVar[Callable[[Any], object] | None] = ContextVar("pgfresh_stand_in", default=None)


class UnkeyableError(PgfreshError, TypeError):
    """An argument has no value that a later call could be compared with."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause}. {remedy}")
        self.cause = cause


class _NoValueError(Exception):
    def __init__(self, kind: type, why: str) -> None:
        super().__init__(f"is or holds a {kind.__name__}, which {why}")


def freeze_argument(value: object, name: str, default: object = _NO_DEFAULT) -> object:
    try:
        return _freeze(value, ())
    except Exception as error:  # an object's own methods may raise anything
        raise_if_signalled(error)
        if value is default:  # a sentinel
            return ()
        raise _refusal(name, error) from None


def freeze_with(stand_in: Callable[[Any], object], value: object, name: str) -> object:
    """`stand_in` may give another value to be frozen in the place of any that is not built in."""
    token = _stand_in.set(stand_in)
    try:
        return freeze_argument(value, name)
    finally:
        _stand_in.reset(token)


def freeze_holder(chain: Sequence[object], name: str) -> object:
    """Keys an argument that holds the connection by all else that it holds, such as a repository's tenant.

    `chain` starts with the argument, and follows its attributes to the connection.
    """
    try:
        return _freeze_holder(chain[0], chain[1:])
    except Exception as error:
        raise_if_signalled(error)
        raise _refusal(name, error) from None


def freeze_mapped(instances: Iterable[Any], name: str, beside: object = None) -> Hashable:
    """Keys SQLAlchemy's objects, and all that they lead to, by the attributes that they have loaded."""
    waiting = list(instances)
    seen = set(map(id, waiting))

    def part(value: Any) -> object:
        if (kind := type(value)) in PLAIN:
            return value
        if hasattr(kind, "_sa_class_manager"):
            if id(value) not in seen:
                seen.add(id(value))
                waiting.append(value)
            return kind, vars(value)[_STATE].key or _freeze(value, ())  # a new one has no identity to go by
        is_tracked = "_sa_adapter" in getattr(value, "__dict__", ()) or "sqlalchemy.Mutable" in ancestry(kind)
        if is_tracked or kind is dict or kind is list:
            members = [*value.keys(), *value.values()] if isinstance(value, dict) else value
            return kind, *map(part, members)
        return _freeze(value, ())

    def whole(instance: Any) -> object:
        own = sorted(vars(instance).items())
        return part(instance), *[(key, part(held)) for key, held in own if not key.startswith(_BOOKKEEPING)]

    try:
        return part(beside), frozenset(map(whole, waiting))  # which grows meanwhile
    except Exception as error:
        raise_if_signalled(error)
        raise _refusal(name, error) from None


def freeze_ignored(value: Any, name: str) -> object:
    """An argument under `ignore=` counts for nothing, unless it may hold rows that were read before."""
    if _leads_to_request(value):
        raise UnkeyableError(
            f"{name} is ignored, but is or holds a request, with its user and whatever else it has read",
            "Pass plain values such as the user's id instead, and read the rest inside the function.",
        )
    if hasattr(type(value), "_sa_class_manager"):
        return freeze_mapped([value], name)
    names = ancestry(type(value))
    return freeze_argument(value, name) if "django.Model" in names or "django.LazyObject" in names else None


def _leads_to_request(value: object, depth: int = 0) -> bool:
    """As a view's `self.request` does, or a serializer's `self.context["request"]`."""
    if not REQUESTS.isdisjoint(ancestry(type(value))):
        return True
    held: Any = value if type(value) is dict else getattr(value, "__dict__", {})
    if isinstance(value, tuple):
        held = dict(zip(getattr(value, "_fields", ()), value, strict=False))
    return depth < 2 and any(_leads_to_request(held[name], depth + 1) for name in _HOLDERS if name in held)


def _freeze_holder(holder: object, onward: Sequence[object]) -> object:
    if not onward:
        return None
    kind = type(holder)
    if issubclass(kind, type):
        return holder
    if native_base(kind) not in (object, types.SimpleNamespace):
        raise _NoValueError(kind, "holds more than its attributes")
    return kind, *[
        (name, _freeze_holder(part, onward[1:]) if part is onward[0] else _freeze(part, ()))
        for held in attributes(holder)
        for name, part in held.items()
    ]


def _refusal(name: str, error: Exception) -> UnkeyableError:
    if isinstance(error, _NoValueError):
        cause = str(error)
    elif isinstance(error, RecursionError):
        cause = "contains itself, or is nested too deeply"
    else:
        cause = f"cannot be copied ({type(error).__name__})"
    return UnkeyableError(
        f"{name} cannot be part of a cache key: it {cause}",
        "Pass a plain value such as an id instead, and read the rest inside the function. "
        "A connection belongs in connection=, and what cannot affect the result, as a logger, in ignore=.",
    )


def _freeze(value: Any, path: Path) -> object:
    kind = type(value)
    if kind in PLAIN:
        return value
    if kind not in _CONTENT and (replace := _stand_in.get()):
        if id(value) in path:
            return ..., path.index(id(value))
        if (other := replace(value)) is not value:
            return kind, _freeze(other, (*path, id(value)))
    return _freezer(kind)(value, path)


def _each(values: Iterable[Any], path: Path) -> tuple[object, ...]:
    return tuple([value if type(value) in PLAIN else _freeze(value, path) for value in values])


def _pairs(items: Iterable[tuple[Any, Any]], path: Path) -> tuple[object, ...]:
    """In order, which may be a sort order."""
    return _each([part for item in items for part in item], path)


def _members(members: Iterable[Any], path: Path) -> object:
    frozen = _each(members, path)
    return len(frozen), frozenset(frozen)  # two NaNs are two members


def _moment(value: Any, path: Path) -> object:
    return value.replace(tzinfo=None).isoformat(), value.fold, _freeze(value.tzinfo, path)


# What the built-in classes hold. A subclass is read through its base's methods, as its own may show less:
# a web framework's query string shows only one of each name's values.
_CONTENT: dict[type, Freezer] = {
    bool: lambda value, _: value,
    int: lambda value, _: int.__int__(value),
    str: lambda value, _: str.__str__(value),
    bytes: lambda value, _: bytes.__bytes__(value),
    bytearray: lambda value, _: bytes(value),
    memoryview: lambda value, _: (value.format, value.shape, value.tobytes()),
    # As text, since 0.0 equals -0.0, 1.0 equals 1.00, and NaN equals nothing.
    float: lambda value, _: float.__repr__(value),
    complex: lambda value, _: complex.__repr__(value),
    Decimal: lambda value, _: Decimal.__str__(value),
    datetime.date: lambda value, _: datetime.date.toordinal(value),
    datetime.datetime: _moment,
    datetime.time: _moment,
    datetime.timezone: lambda value, _: (value, str(value)),
    tuple: lambda value, path: _each(tuple.__iter__(value), path),
    list: lambda value, path: _each(list.__iter__(value), path),
    dict: lambda value, path: _pairs(dict.items(value), path),
    OrderedDict: lambda value, path: _pairs(OrderedDict.items(value), path),
    set: _members,
    frozenset: _members,
    types.MappingProxyType: lambda value, path: _pairs(value.items(), path),
    asyncpg.Record: lambda value, path: _pairs(value.items(), path),
}


@per_class
def _freezer(kind: type) -> Freezer:
    if content := _CONTENT.get(kind):
        return lambda value, path: (kind, content(value, path))
    if issubclass(kind, enum.Enum | type):
        return lambda value, _: (kind, value)
    # These fill in attributes as they are used, so equal ones would get different keys.
    if issubclass(kind, UUID):
        return lambda value, _: (kind, value.int)
    if issubclass(kind, PurePath):
        return lambda value, _: (kind, str(value))
    if issubclass(kind, datetime.tzinfo):
        return lambda value, path: (kind, _reduced(value, path))

    names, base = ancestry(kind), native_base(kind)
    if "sqlalchemy.Row" in names:
        return lambda row, path: (kind, row._fields, _each(row, path))
    if "sqlalchemy.RowMapping" in names:
        return lambda row, path: (kind, _pairs(row.items(), path))
    if issubclass(kind, MappingView):
        return lambda view, path: (kind, _each(view, path))
    if "django.ModelState" in names:  # the rest of it only says how related rows are fetched
        return lambda state, path: (kind, state.db, state.adding, _freeze(state.fields_cache, path))
    # Two objects that their class tells apart may hold the same, as two sentinels do.
    if kind.__eq__ is object.__eq__:
        raise _NoValueError(kind, "is compared by identity")
    if issubclass(kind, types.MethodType | types.BuiltinFunctionType):
        raise _NoValueError(kind, "has no fixed value")
    if base is object:
        return _object_freezer(kind, _no_content if dataclasses.is_dataclass(kind) else _own_hash)
    return _object_freezer(kind, _CONTENT.get(base, _reduced))


def _object_freezer(kind: type, content: Freezer) -> Freezer:
    def freeze(value: Any, path: Path) -> object:
        if id(value) in path:  # a two-way relationship
            return ..., path.index(id(value))
        path = (*path, id(value))
        own, slots = attributes(value)
        return kind, content(value, path), _pairs([*own.items(), *slots.items()], path)

    return freeze


def _no_content(value: Any, path: Path) -> None:
    return None


def _own_hash(value: Any, path: Path) -> int | None:
    """A proxy's attributes stay the same while what it stands for changes, as a lazy translation's do."""
    try:
        return hash(value)
    except TypeError:
        return None


def _reduced(value: Any, path: Path) -> object:
    """A class that is written in C, such as a numpy array, shows its state only to `pickle`."""
    reduce = copyreg.dispatch_table.get(type(value))
    reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(reduced, str):  # the name of a constant
        return reduced
    _, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    return _each((arguments, state), path), _each(items or (), path), _pairs(pairs or (), path)
