"""An entity's attributes as results hold them: JSON values that compare as usual, and cannot be changed."""

import json
import math
from collections.abc import Mapping
from typing import Any, NoReturn

# What lies deeper is left out, as serialisers refuse deep values.
MAX_DEPTH = 32


def _refuse(*_: object, **__: object) -> NoReturn:
    raise TypeError("Attributes are shared by every caller that gets this result. Change a copy.")


class _FrozenDict(dict[str, Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


class _FrozenList(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(self),)


NO_ATTRIBUTES: Mapping[str, Any] = _FrozenDict()


def read_only(mapping: Mapping[str, Any]) -> Mapping[str, Any]:
    return _FrozenDict(mapping)


def read_attributes(text: str) -> Mapping[str, Any]:
    """From the text of a `jsonb` object."""
    try:
        return _frozen(json.loads(text, parse_int=_number, parse_float=_number), 0) or NO_ATTRIBUTES
    except RecursionError:
        return NO_ATTRIBUTES


def _number(written: str) -> int | float | str:
    """Postgres holds numbers that Python and JSON's readers cannot. Those stay text."""
    if not math.isfinite(number := float(written)):
        return written
    return number if "." in written else int(written)


def _frozen(value: Any, depth: int) -> Any:
    if not isinstance(value, dict | list):
        return value
    if depth > MAX_DEPTH:
        return None
    if isinstance(value, list):
        return _FrozenList(_frozen(item, depth + 1) for item in value)
    return _FrozenDict((name, _frozen(item, depth + 1)) for name, item in value.items())
