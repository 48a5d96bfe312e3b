"""Turns arguments into keys that are equal only if a function cannot tell the arguments apart."""

import dataclasses
import datetime
import enum
from collections.abc import Hashable, Mapping, Set
from decimal import Decimal
from typing import Any

from db_triggers.errors import PgfreshError

# These are their own keys. Everything else becomes a tuple that starts with its type.
PLAIN = frozenset({str, int, type(None)})
_NO_DEFAULT = object()


class UnkeyableError(PgfreshError, TypeError):
    """An argument has no value that a later call could be compared with."""


def freeze_argument(value: object, name: str, default: object = _NO_DEFAULT) -> object:
    try:
        return _freeze(value)
    except (TypeError, RecursionError) as error:
        if value is default:  # a sentinel
            return ()
        cause = "contains itself" if isinstance(error, RecursionError) else str(error)
        raise UnkeyableError(
            f"{name} cannot be part of a cache key: it {cause}. Pass a plain value such as an id instead. "
            "An argument that does not affect the result belongs in ignore=, a connection in connection=."
        ) from None


def _freeze(value: Any) -> object:
    kind: Any = type(value)
    if kind in PLAIN:
        return value
    if isinstance(value, enum.Enum | type):
        return kind, value
    if isinstance(value, float | Decimal | complex):
        return kind, repr(value)  # 0.0 equals -0.0, 1.0 equals 1.00, and NaN equals nothing
    if isinstance(value, datetime.datetime | datetime.time):
        return kind, value.isoformat(), str(value.tzinfo)
    if isinstance(value, tuple | list):
        return kind, *map(_freeze, value)
    if isinstance(value, Mapping):
        # A web framework's query string shows only one of each name's values as an item.
        items = [(k, value.getlist(k)) for k in value] if hasattr(value, "getlist") else value.items()
        return kind, *map(_freeze, items)  # in order, which may be a sort order
    if isinstance(value, Set):
        return kind, frozenset(map(_freeze, value))
    if isinstance(value, bytearray | memoryview):
        return kind, bytes(value)
    if kind.__eq__ is object.__eq__:
        raise TypeError(f"holds a {kind.__name__}, which is compared by identity")
    if dataclasses.is_dataclass(kind):
        return kind, *(_freeze(getattr(value, field.name)) for field in dataclasses.fields(kind))
    if hasattr(kind, "model_fields"):  # a pydantic model iterates over its fields
        return kind, _freeze(value.model_fields_set), *map(_freeze, value)
    if not isinstance(value, Hashable) or callable(value):
        raise TypeError(f"holds a {kind.__name__}, which has no fixed value")
    hash(value)
    return kind, value
