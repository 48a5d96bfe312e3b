"""Keeps a caller who changes a result from changing it for the next caller."""

import copy
import dataclasses
import datetime
import enum
import ipaddress
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from functools import partial
from pathlib import PurePath
from typing import Any
from uuid import UUID

import asyncpg

Copy = Callable[[Any], Any]
# Takes a fresh result, and gives the value to store with the function that copies it for each hit.
Keeper = Callable[[Any], tuple[Any, Copy | None]]

_ATOMS = frozenset(
    {
        *(type(None), bool, int, float, complex, str, bytes, range, Decimal, Fraction),
        *(datetime.date, datetime.time, datetime.datetime, datetime.timedelta),
    }
)
_ATOM_FAMILIES = (enum.Enum, UUID, PurePath, ipaddress.IPv4Address, ipaddress.IPv6Address, asyncpg.Range)


class UncopyableError(Exception):
    pass


def share(value: Any) -> tuple[Any, None]:
    return value, None


def isolate(value: Any) -> tuple[Any, Copy | None]:
    """Shares what is immutable all the way down, and copies the rest."""
    try:
        if _immutable(value):
            return value, None
        if type(value) in (list, set) and all(map(_immutable, value)):
            return value.copy(), type(value).copy
        if type(value) is dict and all(map(_immutable, value.items())):
            return value.copy(), dict.copy
        # Handing deepcopy the immutable parts saves it work, and asyncpg's records cannot be copied.
        deep = partial(_deepcopy, {id(part): part for part in _immutable_parts(value, set())})
        return deep(value), deep
    except Exception as error:
        raise UncopyableError(
            f"its result, a {type(value).__name__}, cannot be copied ({type(error).__name__}). "
            "Return plain data, or pass copy=False if callers never change it."
        ) from None


def copy_with(function: Copy) -> Keeper:
    return lambda value: (function(value), function)


def _deepcopy(shared: dict[int, Any], value: Any) -> Any:
    return copy.deepcopy(value, dict(shared))


def _immutable(value: Any) -> bool:
    kind = type(value)
    if kind in _ATOMS or isinstance(value, _ATOM_FAMILIES):
        return True
    if isinstance(value, tuple | frozenset | asyncpg.Record) or _is_sqlalchemy_row(kind):
        return not hasattr(value, "__dict__") and all(map(_immutable, value))
    if dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen:  # type: ignore[attr-defined]
        fields = [getattr(value, field.name) for field in dataclasses.fields(kind)]
        return all(map(_immutable, [*fields, *getattr(value, "__dict__", {}).values()]))
    return False


def _is_sqlalchemy_row(kind: type) -> bool:
    return kind.__name__ == "Row" and kind.__module__.startswith("sqlalchemy.")


def _immutable_parts(value: Any, seen: set[int]) -> Iterable[Any]:
    if type(value) in _ATOMS or id(value) in seen:
        return
    seen.add(id(value))
    if _immutable(value):
        yield value
    elif isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _immutable_parts(part, seen)
