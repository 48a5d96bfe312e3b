"""A statement's placeholders and values: what goes into the key, and what discovery is shown. No I/O."""

import re
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from pgfresh.connections.wire import Binding
from pgfresh.core.refusals import Refusal, RefusedError
from pgfresh.queries import literals
from pgfresh.queries.discovery.lexing import placeholders_in
from pgfresh.queries.lists import Folded, fold
from pgfresh.queries.shapes import EXACT, describe, unusable

MISMATCH = Refusal("its parameters do not match its placeholders")

_PERCENT = re.compile(r"%(?:\((?P<name>[^)]+)\))?(?P<format>.?)", re.DOTALL)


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
    lookalikes: tuple[tuple[int, ...], ...] = ()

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
                raise unusable("it has a placeholder other than %s")
            if binding is Binding.SERVER and name in sources:  # psycopg sends a repeated name once
                return f"${sources.index(name) + 1}"
            sources.append(len(sources) if name is None else name)
            return f"${len(sources)}"

        numbered = _PERCENT.sub(number, sql)
        if binding is Binding.SERVER:
            return cls(numbered, tuple(sources), fold(numbered))
        # A literal that lands inside a string or a name becomes part of it, which a parameter would not.
        if placeholders_in(numbered) != len(sources):
            raise unusable("it has a placeholder inside a string, a name or a comment")
        numbered = literals.with_casts(numbered)
        return cls(numbered, tuple(sources), fold(numbered), literals.lookalikes(numbered))

    def bind(self, given: Any) -> tuple[str, tuple[Hashable, ...], Sequence[object], Hashable]:
        """The fields of a `Bound`. A hit has no time to make one."""
        values = self.values(given)
        shapes, tokens = _describe_all(values)
        if self.lookalikes and (twins := self._twins(shapes, tokens)):
            merged, kept = _merged(self.sql, len(values), twins)
            return merged.bind([values[index] for index in kept])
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

    def _twins(self, shapes: Sequence[Hashable], tokens: Sequence[Hashable]) -> tuple[tuple[int, int], ...]:
        """Each parameter that has the value of an earlier lookalike, with that one."""
        twins: dict[int, int] = {}
        for group in self.lookalikes:
            earliest: dict[Hashable, int] = {}
            for index in group:
                if (first := earliest.setdefault((shapes[index], tokens[index]), index)) != index:
                    twins.setdefault(index, first)
        return tuple(twins.items())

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


def _describe_all(values: Sequence[Any]) -> tuple[tuple[Hashable, ...], tuple[Hashable, ...]]:
    """Their shapes, and their tokens. Most values of most hits are described with no call."""
    shapes: list[Hashable] = []
    tokens: list[Hashable] = []
    shape: Any
    for value in values:
        kind, token = type(value), value
        if kind in EXACT:
            shape = kind
        elif kind is int and -(2**31) <= value < 2**31:
            shape = 16 if -(2**15) <= value < 2**15 else 32
        else:
            shape, token = describe(value)
        shapes.append(shape)
        tokens.append(token)
    return tuple(shapes), tuple(tokens)


@lru_cache(maxsize=64)
def _merged(sql: str, count: int, twins: tuple[tuple[int, int], ...]) -> tuple[Template, list[int]]:
    """The statement with one parameter for each set of twins, and which of the values it still takes."""
    earlier, numbers, kept = dict(twins), list[int](), list[int]()
    for index in range(count):
        numbers.append(numbers[earlier[index]] if index in earlier else len(kept))
        if index not in earlier:
            kept.append(index)
    return Template.parse(literals.renumbered(sql, numbers), Binding.NUMBERED, has_values=True), kept


@lru_cache(maxsize=256)
def _shape_of_list(shapes: frozenset[Hashable]) -> Hashable:
    """`None` if it mixes types. NULL and the widths of integers do not count as that."""
    kinds = set(map(_of_any_width, shapes)) - {type(None)}
    return (Listed, *kinds) if len(kinds) <= 1 else None


def _of_any_width(shape: Hashable) -> Hashable:
    if isinstance(shape, tuple):
        return tuple(map(_of_any_width, shape))
    return int if shape in (16, 32, 64) else shape
