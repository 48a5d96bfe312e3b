"""Copies any graph of objects: pickled once, and unpickled for each hit.

The bytes never leave the process. What cannot change, classes and functions included, is kept beside them
and shared, so it is not parsed again and need not be importable.
"""

import copy
import io
import pickle
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import asyncpg

from pgfresh.values import mapped
from pgfresh.values.kinds import UncopyableError, ancestry, copy_hooks, is_immutable, refuse_lazy
from pgfresh.values.rebuilding import Columns

# Pickle is quicker with these than a look-up is. And numpy writes into the bytes that it is given.
_INLINE = frozenset({type(None), bool, int, float, bytes, tuple, list, dict, set})


class _Original(NamedTuple):
    """An object that is copied by `deepcopy`."""

    value: Any

    def copy(self) -> Any:
        return copy.deepcopy(self.value)


# These make a part of each copy, and never reach a caller themselves.
_RECIPES = frozenset({_Original, Columns, mapped.Blueprint})


class Pickled(NamedTuple):
    data: bytes
    shared: list[Any]
    batches: int
    """How many lists of ORM objects and their related objects follow the value in `data`."""

    def load(self) -> Any:
        unpickler = _Unpickler(self.data, self.shared.__getitem__)
        value = unpickler.load()
        for _ in range(self.batches):
            for instance, related in unpickler.load():
                instance.__dict__.update(related)
        return value


def keep(value: Any) -> Pickled:
    file = io.BytesIO()
    pickler, batches = _Pickler(file), 0
    pickler.dump(value)
    # Relationships are followed level by level, since a long chain of them would overflow the stack.
    while pickler.unfinished:
        batch, pickler.unfinished = pickler.unfinished, []
        pickler.dump(batch)
        batches += 1
    pickled = Pickled(file.getvalue(), pickler.shared, batches)
    pickled.load()  # so that what cannot be unpickled fails now, and not at every hit
    return pickled


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=4)
        self.shared: list[Any] = []
        self.unfinished: list[tuple[Any, dict[str, Any]]] = []
        self._places: dict[int, int] = {}

    def persistent_id(self, value: Any) -> int | None:
        kind = type(value)
        if kind in _INLINE or not (kind in _RECIPES or is_immutable(value)):
            return None
        if id(value) not in self._places:
            self._places[id(value)] = len(self.shared)
            self.shared.append(value)
        return self._places[id(value)]

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is asyncpg.Record:
            return Columns.record, (Columns(value.keys()), tuple(value))
        if issubclass(kind, asyncpg.Record):
            raise UncopyableError(
                f"its result holds a {kind.__name__}, and asyncpg cannot copy a record_class. "
                "Return dict(record), or pass copy=False if callers never change it."
            )
        if kind is memoryview:  # psycopg2's bytea
            return _view, (value.tobytes(), value.format)
        if kind is types.MappingProxyType:
            return kind, (dict(value),)
        refuse_lazy(value)
        # Each of Django's prefetched lists has a query, which is far quicker to clone than to unpickle.
        if copy_hooks(kind) == {"__deepcopy__"} or "django.Query" in ancestry(kind):
            return _Original.copy, (_Original(copy.deepcopy(value)),)
        return mapped.reduce(value, self.unfinished)


def _view(data: bytes, item_format: Any) -> memoryview:
    view: memoryview = memoryview(data).cast(item_format)
    return view


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, find_shared: Callable[[int], Any]) -> None:
        self.persistent_load = find_shared  # type: ignore[method-assign]
        super().__init__(io.BytesIO(data))
