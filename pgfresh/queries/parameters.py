"""A statement's placeholders and values: what goes into the key, and what discovery is shown. No I/O."""

import datetime
import enum
import ipaddress
import re
import time
from collections.abc import Hashable, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple
from uuid import UUID

from pgfresh.connections.wire import Binding
from pgfresh.core.refusals import Refusal, RefusedError
from pgfresh.queries.discovery.lexing import placeholders_in
from pgfresh.queries.lists import Folded, fold

MAX_DEPTH = 32
YEAR = 366 * 86400
MISMATCH = Refusal("its parameters do not match its placeholders")

_PERCENT = re.compile(r"%(?:\((?P<name>[^)]+)\))?(?P<format>.?)", re.DOTALL)
# Equal values of these types are sent alike.
_EXACT = frozenset({str, bool, type(None), bytes, UUID, datetime.date, datetime.timedelta})
_ADDRESSES = (ipaddress.IPv4Address, ipaddress.IPv6Address, ipaddress.IPv4Network, ipaddress.IPv6Network)


def _unusable(reason: str) -> RefusedError:
    return RefusedError(Refusal(reason))


class Listed(tuple[object, ...]):
    """The values of an IN list, for which one parameter stands."""

    __slots__ = ()


class Bound(NamedTuple):
    """A statement with one set of values."""

    sql: str
    shapes: tuple[Hashable, ...]
    """With `sql`, all that a plan depends on."""
    values: Sequence[object]
    tokens: Hashable
    """Tells apart the values of the same shapes."""

    @property
    def is_folded(self) -> bool:
        return any(type(value) is Listed for value in self.values)

    def samples(self) -> list[object]:
        """A value for each parameter, from which the driver can tell its type."""
        return [
            next((each for each in value if each is not None), None) if type(value) is Listed else value
            for value in self.values
        ]


class Template(NamedTuple):
    """A statement with $1, $2 and so on, and where to find each value among the caller's."""

    sql: str
    sources: tuple[str | int, ...] | None
    """`None` if the caller's values are already in order."""
    folded: Folded | None = None

    @classmethod
    def parse(cls, sql: str, binding: Binding, *, has_values: bool) -> "Template":
        if binding is Binding.NUMBERED:
            return cls(sql, None, fold(sql))
        if not has_values:  # the drivers then leave percent signs alone
            return cls(sql, ())
        sources: list[str | int] = []

        def number(match: re.Match[str]) -> str:
            name = match["name"]
            if match["format"] == "%" and name is None:
                return "%"
            if match["format"] != "s":
                raise _unusable("it has a placeholder other than %s")
            if binding is Binding.SERVER and name in sources:  # psycopg sends a repeated name once
                return f"${sources.index(name) + 1}"
            sources.append(len(sources) if name is None else name)
            return f"${len(sources)}"

        numbered = _PERCENT.sub(number, sql)
        # A literal that lands inside a string or a name becomes part of it, which a parameter would not.
        if binding is Binding.CLIENT and placeholders_in(numbered) != len(sources):
            raise _unusable("it has a placeholder inside a string, a name or a comment")
        return cls(numbered, tuple(sources), fold(numbered))

    def bind(self, given: Any) -> tuple[str, tuple[Hashable, ...], Sequence[object], Hashable]:
        """The fields of a `Bound`. A hit has no time to make one."""
        values = self.values(given)
        shapes, tokens = describe(values)
        if (folded := self.folded) is None:
            return self.sql, shapes, values, tokens
        if len(values) < folded.arity:
            raise RefusedError(MISMATCH)
        fewer_shapes: list[Hashable] = []
        fewer_values: list[object] = []
        for slot in folded.slots:
            if isinstance(slot, int):
                fewer_shapes.append(shapes[slot])
                fewer_values.append(values[slot])
            elif shape := _shape_of_list(frozenset(shapes[slot])):
                fewer_shapes.append(shape)
                fewer_values.append(Listed(values[slot]))
            else:
                return self.sql, shapes, values, tokens
        return folded.sql, tuple(fewer_shapes), fewer_values, (folded.layout, tokens)

    def values(self, given: Any) -> Sequence[object]:
        """A mistake is left for the driver to report."""
        if self.sources is None:
            if given is None or isinstance(given, tuple | list):
                return given or ()
        elif not self.sources:
            if not given or isinstance(given, Mapping):
                return ()
        elif isinstance(self.sources[0], str):
            if isinstance(given, dict) and all(source in given for source in self.sources):
                return [given[source] for source in self.sources]
        elif isinstance(given, tuple | list) and self.sources == tuple(range(len(given))):
            return given
        raise RefusedError(MISMATCH)


@lru_cache(maxsize=256)
def _shape_of_list(shapes: frozenset[Hashable]) -> Hashable:
    """`None` if it mixes types. NULL and the widths of integers do not count as that."""
    kinds = set(map(_of_any_width, shapes)) - {type(None)}
    return (Listed, *kinds) if len(kinds) <= 1 else None


def _of_any_width(shape: Hashable) -> Hashable:
    if isinstance(shape, tuple):
        return tuple(map(_of_any_width, shape))
    return int if shape in (16, 32, 64) else shape


def describe(values: Sequence[Any], depth: int = 0) -> tuple[tuple[Hashable, ...], tuple[Hashable, ...]]:
    """The values' shapes, which decide their SQL types, and tokens that tell apart values of one shape."""
    shapes: list[Hashable] = []
    tokens: list[Hashable] = []
    shape: Any
    token: Any
    for value in values:
        kind = type(value)
        if kind in _EXACT:
            shape, token = kind, value
        elif kind is int and -(2**31) <= value < 2**31:  # most values of most hits, so with no call
            shape, token = 16 if -(2**15) <= value < 2**15 else 32, value
        elif kind is int:
            shape, token = _width(value), value
        else:
            shape, token = _describe_other(value, depth)
        shapes.append(shape)
        tokens.append(token)
    return tuple(shapes), tuple(tokens)


def _width(number: int | Decimal) -> int:
    """The bits of the narrowest integer type that holds it, or 0."""
    if -(2**15) <= number < 2**15:
        return 16
    return 32 if -(2**31) <= number < 2**31 else 64 if -(2**63) <= number < 2**63 else 0


def _describe_other(value: Any, depth: int) -> tuple[Any, Any]:
    kind = type(value)
    if depth > MAX_DEPTH:
        raise _unusable("it has a parameter that is nested too deeply")
    if kind is list or kind is tuple:
        shapes, tokens = describe(value, depth + 1)
        return (kind, frozenset(shapes)), (shapes, tokens)
    if kind is datetime.datetime or kind is datetime.time:
        return (kind, value.tzinfo is None), value.isoformat()
    if kind is Decimal:  # 1.0 equals 1.00, but does not print alike
        return (kind, _width(value) if value.as_tuple().exponent == 0 else None), str(value)
    if kind is float or isinstance(value, _ADDRESSES):
        return kind, repr(value)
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
    raise _unusable(f"it has a parameter of type {kind.__name__}")


def _json(wrapper: Any) -> Hashable:
    """The text that will be sent or, if the connection chooses how to write it, the document itself."""
    try:
        if hasattr(wrapper, "adapted"):
            return str(wrapper.dumps(wrapper.adapted))
        return wrapper.dumps(wrapper.obj) if wrapper.dumps else _document(wrapper.obj, 0)
    except (TypeError, ValueError, RecursionError):
        raise _unusable("it has a parameter that is not valid JSON") from None


def _document(part: object, depth: int) -> Hashable:
    if depth > MAX_DEPTH:
        raise _unusable("it has a parameter that is nested too deeply")
    if type(part) is dict:
        return dict, tuple(_document(item, depth + 1) for item in part.items())
    if type(part) is list or type(part) is tuple:
        return list, tuple(_document(item, depth + 1) for item in part)
    return describe([part], depth)


def has_moment(values: Sequence[object]) -> bool:
    """Whether one of them may come from the clock, in which case no later run will have the same."""
    return any(
        (type(value) is datetime.datetime and value.microsecond)
        or (type(value) is float and abs(value - time.time()) < YEAR)
        for value in values
    )


def pin_value(value: object) -> object:
    """The number inside one of psycopg's wrappers, in which Django sends integers."""
    wrapped = isinstance(value, int) and type(value).__module__.startswith("psycopg")
    return int(value) if wrapped else value  # type: ignore[call-overload]
