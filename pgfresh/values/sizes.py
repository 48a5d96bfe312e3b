"""Estimates the memory that a stored value keeps alive."""

import enum
import gc
import sys
import types
from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any

from pgfresh.values.kinds import ancestry, per_class

# These live on without the value, and lead to the rest of the program.
_PROGRAM = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, enum.Enum)
_FRAMEWORKS = {
    *("sqlalchemy.ClassManager", "sqlalchemy.Mapper", "sqlalchemy.PathRegistry", "sqlalchemy.ResultMetaData"),
    *("sqlalchemy.AttributeImpl", "sqlalchemy._AttributeImpl", "sqlalchemy.HasCacheKey", "sqlalchemy.Engine"),
    *("sqlalchemy.IdentityMap", "sqlalchemy.Session", "sqlalchemy.Connection", "pgfresh.Origin"),
    *("django.Field", "django.ForeignObjectRel", "django.Options", "django.BaseDatabaseWrapper"),
    "pgfresh.Variable",
}
_ALIGNMENT = 8  # the average that the allocator adds to an object


def size_of(*values: Any) -> int:
    """In bytes, counting each object once. It goes level by level, so that most of the work is done in C."""
    total, seen, level = 0, {}, list(values)
    while level:
        found = dict(zip(map(id, level), level, strict=True))
        fresh = [part for identity, part in found.items() if identity not in seen]
        seen.update(found)  # which also keeps them alive, so that no id is used again

        level, ordinary = [], fresh
        special = {kind: measure for kind in set(map(type, fresh)) if (measure := _special(kind))}
        if special:
            ordinary = [part for part in fresh if type(part) not in special]
            for part in fresh:
                if measure := special.get(type(part)):
                    size, held = measure(part)
                    total += size
                    level += held
        total += sum(map(sys.getsizeof, ordinary, repeat(0))) + _ALIGNMENT * len(ordinary)
        level += gc.get_referents(*ordinary)
    return total


@per_class
def _special(kind: type) -> Callable[[Any], tuple[int, Iterable[Any]]] | None:
    """Gives an object's own size and what it holds, where Python would report too little or too much."""
    names = ancestry(kind)
    if issubclass(kind, _PROGRAM) or not names.isdisjoint(_FRAMEWORKS):
        return lambda _: (0, ())
    if kind is dict:  # the garbage collector passes over keys that are strings
        return lambda value: (sys.getsizeof(value), [*value, *value.values()])
    if "numpy.ndarray" in names:
        return lambda array: (sys.getsizeof(array), [array.base, *(array.flat if array.dtype == "O" else ())])
    if "pandas.NDFrame" in names:
        return lambda frame: (sys.getsizeof(frame), ())  # which includes what its cells hold
    if names & {"polars.DataFrame", "polars.Series"}:
        return lambda frame: (frame.estimated_size(), ())
    return None
