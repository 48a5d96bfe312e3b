"""Plans the copying of a tree of containers and plain objects, so that a hit has nothing to find out.

A plan is a function that copies only the parts that can change. For a list of flat dicts it comes to
`list(map(dict.copy, rows))`, which runs no Python code for each row.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import asyncpg
from asyncpg.protocol import protocol

from pgfresh.values.kinds import (
    ATOMS,
    all_immutable,
    ancestry,
    attributes,
    copy_hooks,
    is_immutable,
    native_base,
    refuse_lazy,
)

Copy = Callable[[Any], Any]
# The index, key or attribute of each part that needs copying, with its plan.
Patches = tuple[tuple[Any, Copy], ...]

_new, _set, _get = object.__new__, object.__setattr__, object.__getattribute__


class NotATreeError(Exception):
    """A mutable part occurs twice, or is of a class that has its own way of being copied."""


def plan(value: Any) -> Copy | None:
    """The function that copies `value`, or any copy of it. `None` if it cannot change."""
    return _Planner().plan(value)


class _Planner:
    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._plans: dict[object, Copy] = {}

    def plan(self, value: Any) -> Copy | None:
        if is_immutable(value):
            return None
        if id(value) in self._seen:
            raise NotATreeError
        self._seen.add(id(value))

        kind: Any = type(value)
        if kind is dict:
            return self._dict(value)
        if kind is list:
            return self._list(value)
        if kind is bytearray or (kind is set and all_immutable(value)):
            return kind.copy
        if kind is asyncpg.Record:
            return self._made(_copy_record, tuple(value.keys()), self._patches(enumerate(value)))
        if native_base(kind) is tuple and not kind.__dictoffset__:
            return self._made(_copy_tuple, kind, self._patches(enumerate(value)))
        if "numpy.ndarray" in ancestry(kind) and kind.__base__ is object and not value.dtype.hasobject:
            return kind.__copy__  # type: ignore[no-any-return]
        refuse_lazy(value)
        if native_base(kind) is object and not copy_hooks(kind):
            own, slots = attributes(value)
            copy_own = self._dict(own) if kind.__dictoffset__ else None
            if copy_own and not slots and kind.__setattr__ is _set:
                return self._made(_copy_open_object, kind, copy_own)
            return self._made(_copy_object, kind, copy_own, tuple(slots), self._patches(slots.items()))
        raise NotATreeError

    def _dict(self, value: dict[Any, Any]) -> Copy:
        if not all_immutable(value):
            raise NotATreeError
        if ATOMS.issuperset(map(type, value.values())):
            return dict.copy
        patches = self._patches(value.items())
        return self._made(_copy_container, patches) if patches else dict.copy

    def _list(self, value: list[Any]) -> Copy:
        if ATOMS.issuperset(map(type, value)):
            return list.copy
        patches = self._patches(enumerate(value))
        if len(patches) == len(value) and len({copy for _, copy in patches}) == 1:
            return self._made(_copy_each, patches[0][1])
        return self._made(_copy_container, patches) if patches else list.copy

    def _patches(self, parts: Iterable[tuple[Any, Any]]) -> Patches:
        return tuple(
            [(at, copy) for at, part in parts if type(part) not in ATOMS and (copy := self.plan(part))]
        )

    def _made(self, make: Callable[..., Copy], *shape: object) -> Copy:
        """Parts of one shape get one plan, which saves memory and shows when all rows are alike."""
        key = make, shape
        if key not in self._plans:
            self._plans[key] = make(*shape)
        return self._plans[key]


def _copy_each(copy: Copy) -> Copy:
    return lambda rows: list(map(copy, rows))


def _copy_container(patches: Patches) -> Copy:
    def copy(stored: Any) -> Any:
        fresh = stored.copy()
        for at, copy_part in patches:
            fresh[at] = copy_part(fresh[at])
        return fresh

    return copy


def _copy_sequence(build: Callable[[list[Any]], Any], patches: Patches) -> Copy:
    def copy(stored: Any) -> Any:
        parts = [*stored]
        for at, copy_part in patches:
            parts[at] = copy_part(parts[at])
        return build(parts)

    return copy


def _copy_tuple(kind: type, patches: Patches) -> Copy:
    return _copy_sequence(tuple if kind is tuple else partial(tuple.__new__, kind), patches)


def _copy_record(names: tuple[str, ...], patches: Patches) -> Copy:
    return _copy_sequence(Columns(names).record, patches)


def _copy_open_object(kind: type, copy_own: Copy) -> Copy:
    def copy(stored: Any) -> Any:
        fresh: Any = _new(kind)
        fresh.__dict__ = copy_own(stored.__dict__)
        return fresh

    return copy


def _copy_object(kind: type, copy_own: Copy | None, slots: tuple[str, ...], patches: Patches) -> Copy:
    """Goes round the class's own attribute methods, which may validate or forbid an assignment."""
    shared = [name for name in slots if name not in dict(patches)]

    def copy(stored: Any) -> Any:
        fresh: Any = _new(kind)
        if copy_own is not None:
            _set(fresh, "__dict__", copy_own(stored.__dict__))
        for name in shared:
            _set(fresh, name, _get(stored, name))
        for name, copy_part in patches:
            _set(fresh, name, copy_part(_get(stored, name)))
        return fresh

    return copy


class Columns(dict[str, int]):
    """A record's names and their positions. A join can give two columns one name, and both are listed."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = tuple(names)
        super().__init__((name, index) for index, name in enumerate(self.names))

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def record(self, values: Iterable[Any]) -> Any:
        # asyncpg has no public way to make a record, and its records cannot be copied or pickled.
        return protocol._create_record(self, tuple(values))  # type: ignore[attr-defined]  # noqa: SLF001
