"""A search's arguments, checked and in one canonical form."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple, Self

from db_triggers.errors import InputError
from retrieval.settings import MAX_TOP_K

MAX_QUERY_CHARACTERS = 4000
MAX_VALUES = 10_000
MAX_FILTERS = 50
MAX_BOOSTS = 1000

Scalar = str | int | float | bool | None
Filters = Mapping[str, Scalar | Iterable[Scalar]]

# Postgres stores neither NUL nor half of a surrogate pair.
UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


class Restriction(NamedTuple):
    """Which published entities a search may return."""

    entity_types: tuple[str, ...] | None
    filters: tuple[tuple[str, tuple[str, ...]], ...]
    """Attribute names, each with its accepted values as JSON. All must hold."""

    def admits(self, entity_type: str, attributes: Mapping[str, Any]) -> bool:
        """True wherever the SQL in `repo.search` is, given fractions as `Decimal`; also for `1` as `true`."""
        if self.entity_types is not None and entity_type not in self.entity_types:
            return False
        for name, accepted in self.filters:
            value = attributes.get(name, [])
            held = value if isinstance(value, list) else [value]
            if not any(json.loads(option, parse_float=Decimal) in held for option in accepted):
                return False
        return True


class Request(NamedTuple):
    text: str
    body_shape: str | None
    occasion: str | None
    restriction: Restriction
    boosts: Mapping[int, float]
    top_k: int

    @classmethod
    def parse(
        cls,
        query_text: str,
        body_shape: str | None,
        occasion: str | None,
        entity_types: Iterable[str] | None,
        filters: Filters | None,
        rule_boost: Mapping[int, float] | None,
        top_k: int,
    ) -> Self:
        if type(top_k) is not int or not 1 <= top_k <= MAX_TOP_K:
            raise InputError(f"top_k must be a whole number from 1 to {MAX_TOP_K}, not {top_k!r:.40}.")
        tests = [] if filters is None else list(_mapping("filters", filters, MAX_FILTERS).items())
        if body_shape is not None:
            tests.append(("body_shape", _text("body_shape", body_shape)))
        if occasion is not None:
            tests.append(("occasion", _text("occasion", occasion)))
        restriction = Restriction(
            None if entity_types is None else _types(entity_types),
            tuple(sorted({_filter(name, values) for name, values in tests})) if tests else (),
        )
        boosts = _boosts(_mapping("rule_boost", rule_boost, MAX_BOOSTS)) if rule_boost else {}
        return cls(clean_query(query_text), body_shape, occasion, restriction, boosts, top_k)


def clean_query(text: str) -> str:
    if not isinstance(text, str):
        raise InputError(f"query_text must be a string, not {type(text).__name__}.")
    if len(text) > MAX_QUERY_CHARACTERS:
        raise InputError(
            f"query_text has {len(text):,} characters, and the limit is {MAX_QUERY_CHARACTERS:,}. "
            "Search for the question alone."
        )
    return " ".join(UNSTORABLE.sub(" ", text).split())


def _text(name: str, value: object) -> str:
    if not isinstance(value, str) or UNSTORABLE.search(value):
        raise InputError(f"{name} takes text without NUL characters, not {value!r:.40}.")
    return value


def _mapping(name: str, value: Any, limit: int) -> Mapping[Any, Any]:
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


def _types(given: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({_text("entity_types", value) for value in _several("entity_types", given)}))


def _filter(name: object, given: object) -> tuple[str, tuple[str, ...]]:
    label = f"filters[{name!r:.40}]"
    values = _several(label, given)
    for value in values:
        if not isinstance(value, Scalar) or (isinstance(value, float) and not math.isfinite(value)):
            raise InputError(f"{label} takes a string, number, boolean or None, or a list of them.")
        if isinstance(value, str):
            _text(label, value)
    return _text("filters", name), tuple(sorted({json.dumps(value) for value in values}))


def _boosts(given: Mapping[Any, Any]) -> dict[int, float]:
    boosts = {}
    for entity, boost in given.items():
        # JSON turns integer keys into strings.
        valid_id = re.fullmatch(r"-?\d{1,18}", str(entity), re.ASCII)
        if not valid_id or not isinstance(boost, int | float) or not abs(boost) < 1e9:
            raise InputError(
                f"rule_boost maps entity ids to finite numbers, not {entity!r:.40}: {boost!r:.40}."
            )
        if boost:
            boosts[int(entity)] = float(boost)
    return boosts
