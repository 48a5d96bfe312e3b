"""Which entities a caller may be shown: types, and tests on attributes. No I/O."""

import json
import math
import operator
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

from db_triggers.errors import InputError

MAX_VALUES = 10_000
MAX_FILTERS = 50
# The most parts of a dotted name. `kb_ordinals` in SQL looks as deep.
MAX_DEPTH = 8

Scalar = str | int | float | bool | None
Bound = int | float | Decimal | str | date
Filters = Mapping[str, Scalar | Iterable[Scalar] | Mapping[Any, Bound]]
# The same as JSON can say it, for the schemas of HTTP and MCP.
JsonFilters = dict[str, Scalar | list[Scalar] | dict[Literal["gt", "gte", "lt", "lte"], float | str]]

# Postgres stores neither NUL nor half of a surrogate pair.
UNSTORABLE = re.compile("[\x00\ud800-\udfff]")

OPERATORS = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}
_COMPARE = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_NUMBER = re.compile(r"[+-]?(\d{1,40}(\.\d{1,40})?|\.\d{1,40})", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECONDS_A_DAY = 86_400

# An entity's numbers and dates as SQL reads them, by name and by whether they are dates.
Ordinals = Mapping[tuple[str, bool], Sequence[Decimal]]


@dataclass(frozen=True)
class _Test:
    name: str

    @property
    def paths(self) -> list[list[str]]:
        """A name with dots may be a key as it stands, or lead into nested objects."""
        return [[self.name], self.name.split(".")] if 0 < self.name.count(".") < MAX_DEPTH else [[self.name]]


@dataclass(frozen=True)
class OneOf(_Test):
    """The attribute is one of these values, or a list that holds one."""

    values: tuple[str, ...]
    """As JSON, in order."""

    def admits(self, attributes: Mapping[str, Any], _: Ordinals) -> bool:
        return any(value in self._accepted for path in self.paths for value in _values_at(attributes, path))

    @cached_property
    def _accepted(self) -> frozenset[object]:
        return frozenset(json.loads(f"[{','.join(self.values)}]", parse_float=Decimal))


def _values_at(holder: Any, path: Sequence[str]) -> Iterator[object]:
    if not path:
        if not isinstance(holder, dict | list):
            yield holder
    elif isinstance(holder, dict) and path[0] in holder:
        value = holder[path[0]]
        for item in value if isinstance(value, list) else [value]:
            yield from _values_at(item, path[1:])


@dataclass(frozen=True)
class Range(_Test):
    """The attribute is a number or a date within these bounds, or a list that holds one."""

    is_date: bool
    bounds: tuple[tuple[str, Decimal], ...]
    """Each an SQL operator and a number. A date is in seconds since 1970 began in UTC."""

    def admits(self, _: Mapping[str, Any], ordinals: Ordinals) -> bool:
        values = ordinals.get((self.name, self.is_date), ())
        return any(all(_COMPARE[sign](value, bound) for sign, bound in self.bounds) for value in values)


class Restriction(NamedTuple):
    """Which published entities may be returned."""

    entity_types: tuple[str, ...] | None = None
    filters: tuple[OneOf | Range, ...] = ()
    """All must hold."""

    @classmethod
    def parse(cls, entity_types: Iterable[str] | None, tests: Iterable[tuple[object, object]]) -> Self:
        """`tests` are the items of a `filters` argument."""
        types = None
        if entity_types is not None:
            names = _several("entity_types", entity_types)
            types = tuple(sorted({checked_text("entity_types", name) for name in names}))
        parsed = {_filter(name, given) for name, given in tests}
        return cls(types, tuple(sorted(parsed, key=repr) if len(parsed) > 1 else parsed))

    def admits(self, entity_type: str, attributes: Mapping[str, Any], ordinals: Ordinals) -> bool:
        """True wherever `repo.visibility` is, given fractions as `Decimal`; and also for `1` as `true`."""
        if self.entity_types is not None and entity_type not in self.entity_types:
            return False
        return all(test.admits(attributes, ordinals) for test in self.filters)


def filter_items(filters: Filters | None) -> list[tuple[object, object]]:
    return [] if filters is None else list(checked_mapping("filters", filters, MAX_FILTERS).items())


def checked_text(name: str, value: object) -> str:
    if not isinstance(value, str) or UNSTORABLE.search(value):
        raise InputError(f"{name} takes text without NUL characters, not {value!r:.40}.")
    return value


def checked_mapping(name: str, value: Any, limit: int) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{name} must be a mapping, not {type(value).__name__}.")
    if len(value) > limit:
        raise InputError(f"{name} has {len(value):,} entries, and the limit is {limit:,}.")
    return value


def _several(name: str, given: Any) -> list[Any]:
    one = isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable)
    values = [given] if one else list(given)
    if len(values) > MAX_VALUES:
        raise InputError(f"{name} has {len(values):,} values, and the limit is {MAX_VALUES:,}.")
    return values


def _filter(name: object, given: object) -> OneOf | Range:
    label, name = f"filters[{name!r:.40}]", checked_text("filters", name)
    if isinstance(given, Mapping):
        return _range(label, name, given)
    values = _several(label, given)
    for value in values:
        if not isinstance(value, Scalar) or (isinstance(value, float) and not math.isfinite(value)):
            raise InputError(
                f"{label} takes a string, number, boolean or None, a list of them, "
                'or a range such as {"gte": "2026-01-01"}.'
            )
        if isinstance(value, str):
            checked_text(label, value)
    return OneOf(name, tuple(sorted({json.dumps(value) for value in values})))


def _range(label: str, name: str, given: Mapping[Any, Any]) -> Range:
    if not given or given.keys() - OPERATORS:
        raise InputError(
            f"{label} takes the bounds gt, gte, lt and lte, not {list(given)!r:.60}. "
            'For a nested attribute, join the names with dots, as in "author.team".'
        )
    if name.count(".") >= MAX_DEPTH:
        raise InputError(f"{label} is nested deeper than {MAX_DEPTH} levels. Store it nearer the top.")
    kinds, bounds = set(), []
    for word, value in given.items():
        sign, bound = OPERATORS[word], _bound(f"{label}[{word!r}]", value)
        kinds.add(isinstance(bound, date))
        bounds.append(_in_seconds(sign, bound) if isinstance(bound, date) else (sign, bound))
    if len(kinds) > 1:
        raise InputError(f"{label} has a number for one bound and a date for another. Give one kind.")
    return Range(name, kinds.pop(), tuple(sorted(bounds)))


def _bound(label: str, value: object) -> Decimal | date:
    if isinstance(value, date):
        return value
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        number = Decimal(repr(float(value))) if isinstance(value, float) else Decimal(value)
        if number.is_finite() and abs(number.adjusted()) < 350:
            return number
    elif isinstance(value, str):
        written = value.strip()
        if _NUMBER.fullmatch(written):
            return Decimal(written)
        if _DATE.match(written):
            try:
                return (date if _DATE.fullmatch(written) else datetime).fromisoformat(written)
            except ValueError as error:
                raise InputError(f"{label} is no ISO date, as 2026-01-31 is ({error!s:.80}).") from None
    raise InputError(f"{label} takes a number or an ISO date such as 2026-01-31, not {value!r:.40}.")


def _in_seconds(sign: str, bound: date) -> tuple[str, Decimal]:
    if isinstance(bound, datetime):
        moment = bound if bound.tzinfo else bound.replace(tzinfo=UTC)
        return sign, Decimal((moment - _EPOCH) // timedelta(microseconds=1)).scaleb(-6)
    # A date stands for the whole day: "up to the 31st" includes its afternoon.
    midnight = Decimal((bound - _EPOCH.date()).days * _SECONDS_A_DAY)
    if sign in (">", "<="):
        return (">=" if sign == ">" else "<"), midnight + _SECONDS_A_DAY
    return sign, midnight
