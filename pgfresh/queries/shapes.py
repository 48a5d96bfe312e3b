"""Describes parameters' values: by the shapes that decide their SQL types, and tokens for keys. No I/O."""

import datetime
import enum
import ipaddress
import time
from collections.abc import Hashable, Iterable, Sequence
from decimal import Decimal
from typing import Any
from uuid import UUID

from pgfresh.core.refusals import Refusal, RefusedError
from pgfresh.values.kinds import YEAR, ancestry, attributes, is_range, leaves

MAX_DEPTH = 32

# Equal values of these types are sent alike.
EXACT = frozenset({str, bool, type(None), bytes, UUID, datetime.date, datetime.timedelta})
_ADDRESSES = (ipaddress.IPv4Address, ipaddress.IPv6Address, ipaddress.IPv4Network, ipaddress.IPv6Network)


def unusable(reason: str) -> RefusedError:
    return RefusedError(Refusal(reason))


def _describe_all(values: Iterable[Any], depth: int) -> tuple[tuple[Hashable, ...], tuple[Hashable, ...]]:
    described = [describe(value, depth) for value in values]
    return tuple(shape for shape, _ in described), tuple(token for _, token in described)


def _width(number: int | Decimal) -> int:
    """The bits of the narrowest integer type that holds it, or 0."""
    if -(2**15) <= number < 2**15:
        return 16
    return 32 if -(2**31) <= number < 2**31 else 64 if -(2**63) <= number < 2**63 else 0


def describe(value: Any, depth: int = 0) -> tuple[Any, Any]:
    """Its shape, which decides its SQL type, and a token that tells it from other values of that shape."""
    kind = type(value)
    if kind in EXACT or kind is int:
        return _width(value) if kind is int else kind, value
    if depth > MAX_DEPTH:
        raise unusable("it has a parameter that is nested too deeply")
    if kind is list or kind is tuple:
        shapes, tokens = _describe_all(value, depth + 1)
        return (kind, frozenset(shapes)), (shapes, tokens)
    if kind is datetime.datetime or kind is datetime.time:
        return (kind, value.tzinfo is None), value.isoformat()
    if kind is Decimal:  # 1.0 equals 1.00, but does not print alike
        return (kind, _width(value) if value.as_tuple().exponent == 0 else None), str(value)
    if kind is float or isinstance(value, _ADDRESSES):
        return kind, repr(value)
    if kind is dict:  # an hstore, or JSON, in which the order of the keys shows
        return kind, _document(value, depth)
    if kind is bytearray or kind is memoryview:
        return kind, bytes(value)
    if isinstance(value, enum.Enum):
        return kind, value
    if isinstance(value, int | str | UUID) and not getattr(value, "__dict__", None):
        plain = str.__str__(value) if isinstance(value, str) else int(value)
        return (kind, isinstance(value, int) and _width(value)), plain
    if kind.__module__.startswith(("psycopg.", "psycopg2.", "django.db.backends.")):
        if kind.__name__ in ("Json", "Jsonb"):
            return kind, _json(value)
        if kind.__name__ == "Binary":
            return kind, bytes(value.obj if hasattr(value, "obj") else value.adapted)
        if kind.__name__ == "Inet":
            return kind, describe(value.addr, depth + 1)
    if is_range(value):
        shapes, tokens = _describe_all([value.lower, value.upper], depth + 1)
        return (kind, frozenset(shapes)), (shapes, tokens, value.lower_inc, value.upper_inc, value.isempty)
    if "psycopg.Multirange" in ancestry(kind) or kind is set or kind is frozenset:
        shape, token = describe(list(value), depth)
        return (kind, shape), token
    return _describe_subclass(value, depth)


def _describe_subclass(value: Any, depth: int) -> tuple[Any, Any]:
    """Such as pendulum's datetime. A driver may send it as its base would be, or by its own `str`."""
    kind = type(value)
    token: Hashable
    if isinstance(value, datetime.datetime | datetime.time):
        shape, token = value.tzinfo is None, value.isoformat()
    elif isinstance(value, datetime.date | datetime.timedelta | float | bytes):
        shape, token = None, value
    elif isinstance(value, Decimal):
        shape, token = describe(Decimal(value), depth)
    elif isinstance(value, list | tuple | dict):
        shape, token = describe(dict(value) if isinstance(value, dict) else list(value), depth)
    else:
        remedy = "Pass one of the standard library's types, or the driver's own."
        raise RefusedError(Refusal(f"it has a parameter of type {kind.__name__}", remedy))
    # An adapter of the application's may read those too.
    held = tuple(_document(each, depth + 1) for each in attributes(value) if each)
    return (kind, shape), (token, str(value), held)


def _json(wrapper: Any) -> Hashable:
    """The text that will be sent or, if the connection chooses how to write it, the document itself."""
    try:
        if hasattr(wrapper, "adapted"):
            return str(wrapper.dumps(wrapper.adapted))
        return wrapper.dumps(wrapper.obj) if wrapper.dumps else _document(wrapper.obj, 0)
    except (TypeError, ValueError, RecursionError):
        raise unusable("it has a parameter that is not valid JSON") from None


def _document(part: object, depth: int) -> Hashable:
    if depth > MAX_DEPTH:
        raise unusable("it has a parameter that is nested too deeply")
    if type(part) is dict:
        return dict, tuple(_document(item, depth + 1) for item in part.items())
    if type(part) is list or type(part) is tuple:
        return list, tuple(_document(item, depth + 1) for item in part)
    return describe(part, depth)


def has_moment(values: Sequence[object]) -> bool:
    """Whether one of them may come from the clock, in which case no later run will have the same."""
    return any(
        (isinstance(value, datetime.datetime) and value.microsecond)
        or (isinstance(value, float) and abs(value - time.time()) < YEAR)
        for value in leaves(values)
    )


def pin_value(value: object) -> object:
    """The number inside one of psycopg's wrappers, in which Django sends integers."""
    wrapped = isinstance(value, int) and type(value).__module__.startswith("psycopg")
    return int(value) if wrapped else value  # type: ignore[call-overload]
