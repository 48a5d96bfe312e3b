"""What a value's class says about it: whether it can change, whether it is lazy, and where its state is.

Optional libraries are known by name, so that none is imported for an application that does not use it.
"""

import datetime
import enum
import inspect
import ipaddress
import types
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from decimal import Decimal
from fractions import Fraction
from functools import cached_property, lru_cache
from pathlib import PurePath
from typing import Any, TypeVar
from uuid import UUID

import asyncpg

T = TypeVar("T")

ATOMS = frozenset(
    {
        *(type(None), bool, int, float, complex, str, bytes, range, object, Decimal, Fraction, UUID),
        *(datetime.date, datetime.time, datetime.datetime, datetime.timedelta),
    }
)
# Classes and functions belong to the program, not to a result, so they count as constants too.
_ATOM_FAMILIES = (
    *(enum.Enum, UUID, PurePath, datetime.tzinfo, type, types.FunctionType, types.BuiltinFunctionType),
    *(ipaddress.IPv4Address, ipaddress.IPv6Address, ipaddress.IPv4Network, ipaddress.IPv6Network),
    asyncpg.Range,
)
_COPY_HOOKS = {"__reduce_ex__", "__reduce__", "__getstate__", "__setstate__", "__deepcopy__"}
_RANGES = frozenset({"psycopg.Range", "psycopg2.Range", "asyncpg.Range"})
# Awaiting one of these gives nothing that it does not hold already, or runs a query anew each time.
_FINISHED = frozenset({"tortoise.Model", "tortoise.ReverseRelation"})
_HEAP_TYPE = 1 << 9
# In seconds. A number that is this near the present may be a time.
YEAR = 366 * 86400


class UncopyableError(Exception):
    """A result cannot be stored. The message says why, and what to return instead."""


def per_class(function: Callable[[Any], T]) -> Callable[[Any], T]:
    """Remembers an answer for each class, up to a bound, since some libraries make classes as they run."""
    return lru_cache(maxsize=2048)(function)


@per_class
def ancestry(kind: type) -> frozenset[str]:
    """The class and its bases, each as `package.Class`, which holds when a library moves a class."""
    return frozenset(f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in kind.__mro__)


@per_class
def native_base(kind: type) -> type:
    """The nearest base that is written in C. Unless that is `object`, it holds more than attributes show."""
    for base in kind.__mro__:
        has_attributes = "__slots__" in vars(base) or base.__dictoffset__
        allocates = isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
        if allocates or not (base.__flags__ & _HEAP_TYPE and has_attributes):
            return base
    return object


@per_class
def copy_hooks(kind: type) -> frozenset[str]:
    """The methods by which a class says how it is copied, unless they only copy its attributes."""
    return frozenset(
        hook
        for base in kind.__mro__[:-1]
        for hook in _COPY_HOOKS & vars(base).keys()
        if getattr(vars(base)[hook], "__module__", None)
        not in ("dataclasses", "pydantic.main", "pydantic.root_model")
    )


def attributes(value: object) -> tuple[dict[str, Any], dict[str, Any]]:
    """An object's `__dict__` and its slots, whatever its own `__getstate__` would leave out."""
    state: Any = object.__getstate__(value)
    own, slots = state if isinstance(state, tuple) else (state, None)
    return own or {}, slots or {}


def is_immutable(value: Any) -> bool:
    """Whether nothing in it, at any depth, can be changed by ordinary means."""
    kind = type(value)
    if kind in ATOMS:
        return True
    parts = _fixed_parts(kind)
    return parts is not None and all_immutable(parts(value))


def all_immutable(values: Iterable[Any]) -> bool:
    """`values` may be read twice."""
    return ATOMS.issuperset(map(type, values)) or all(map(is_immutable, values))


@per_class
def _fixed_parts(kind: type) -> Callable[[Any], Iterable[Any]] | None:
    """For a class whose objects cannot be changed, the function that lists what one holds."""
    names = ancestry(kind)
    if issubclass(kind, _ATOM_FAMILIES) or names & {"sqlalchemy.ResultMetaData", "pgfresh.RawRows"}:
        return lambda _: ()
    if issubclass(kind, tuple | frozenset | asyncpg.Record) or "sqlalchemy.Row" in names:
        return None if kind.__dictoffset__ else lambda row: row
    if "sqlalchemy.RowMapping" in names:
        return lambda row: list(row.values())
    frozen = getattr(vars(kind).get("__dataclass_params__"), "frozen", False) or "psycopg.Range" in names
    # A cached property writes to its object, frozen or not.
    remembers = any(isinstance(v, cached_property) for base in kind.__mro__ for v in vars(base).values())
    if frozen and not remembers and native_base(kind) is object:
        return lambda value: [part for held in attributes(value) for part in held.values()]
    return None


def is_range(value: object) -> bool:
    """Whether it is one of a driver's, with `lower` and `upper`."""
    return not _RANGES.isdisjoint(ancestry(type(value)))


def leaves(values: Iterable[Any]) -> Iterator[Any]:
    """The single values in a statement's parameters, with those inside arrays, ranges and documents."""
    for value in values:
        kind = type(value)
        if kind in ATOMS:
            yield value
        elif is_range(value):
            yield from (value.lower, value.upper)
        elif issubclass(kind, dict):
            yield from leaves(value.values())
        elif issubclass(kind, list | tuple | set | frozenset) or "psycopg.Multirange" in ancestry(kind):
            yield from leaves(value)
        elif kind.__name__ in ("Json", "Jsonb"):
            yield from leaves([getattr(value, "obj", None), getattr(value, "adapted", None)])
        else:
            yield value


def is_pending(value: object) -> bool:
    """Whether it has yet to be awaited. Some ORMs' loaded objects can be awaited too."""
    return inspect.isawaitable(value) and _FINISHED.isdisjoint(ancestry(type(value)))


def refuse_lazy(value: Any) -> None:
    """Raises for what can be read only once, or runs its query only when it is read."""
    kind = type(value)
    if _is_lazy(kind) or (_is_query_set(kind) and vars(value).get("_result_cache") is None):
        remedy = "Await it first." if issubclass(kind, Awaitable) else "Make a list of it, as in list(rows)."
        raise UncopyableError(f"its result is or holds a {kind.__name__}, which is lazy. {remedy}")


@per_class
def _is_lazy(kind: type) -> bool:
    is_cursor = hasattr(kind, "fetchone")
    is_query = not ancestry(kind).isdisjoint({"sqlalchemy.Query", "sqlalchemy.WriteOnlyCollection"})
    is_awaitable = issubclass(kind, Awaitable) and _FINISHED.isdisjoint(ancestry(kind))
    return is_cursor or is_query or is_awaitable or issubclass(kind, Iterator | AsyncIterator)


def _is_query_set(kind: type) -> bool:
    return not ancestry(kind).isdisjoint({"django.QuerySet", "django.RawQuerySet"})
