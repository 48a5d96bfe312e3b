"""A search's arguments, checked and in one canonical form."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

from db_triggers.errors import InputError
from retrieval.filters import UNSTORABLE, Filters, Restriction, checked_mapping, checked_text, filter_items
from retrieval.pins import Pin
from retrieval.settings import MAX_TOP_K

MAX_QUERY_CHARACTERS = 4000
MAX_BOOSTS = 1000
MAX_OFFSET = 1000
# For one call of `read`.
MAX_PASSAGES = 1000
# For one call of `list_documents`.
MAX_LISTED = 1000
MIN_CONTEXT_CHARACTERS, MAX_CONTEXT_CHARACTERS = 100, 1_000_000

_UNRESTRICTED = Restriction()


class Request(NamedTuple):
    text: str
    body_shape: str | None
    occasion: str | None
    restriction: Restriction
    boosts: Mapping[int, float]
    top_k: int
    offset: int
    min_score: float | None
    budget: int | None = None
    """The most characters of context, in place of the setting."""
    pin: Pin | None = None

    def under(self, pin: Pin | None) -> Self:
        return self if pin is None else self._replace(restriction=pin.narrow(self.restriction), pin=pin)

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
        offset: int = 0,
        min_score: float | None = None,
        context_characters: int | None = None,
    ) -> Self:
        if context_characters is not None:
            check_whole(
                "context_characters", context_characters, MIN_CONTEXT_CHARACTERS, MAX_CONTEXT_CHARACTERS
            )
        check_whole("top_k", top_k, 1, MAX_TOP_K)
        check_whole("offset", offset, 0, MAX_OFFSET)
        if min_score is not None and (isinstance(min_score, bool) or not _is_finite(min_score)):
            raise InputError(f"min_score must be a number, usually from 0 to 1, not {min_score!r:.40}.")
        tests = filter_items(filters)
        if body_shape is not None:
            tests.append(("body_shape", checked_text("body_shape", body_shape)))
        if occasion is not None:
            tests.append(("occasion", checked_text("occasion", occasion)))
        restriction = _UNRESTRICTED
        if tests or entity_types is not None:
            restriction = Restriction.parse(entity_types, tests)
        boosts = _boosts(checked_mapping("rule_boost", rule_boost, MAX_BOOSTS)) if rule_boost else {}
        text = clean_query(query_text)
        return cls(
            text, body_shape, occasion, restriction, boosts, top_k, offset, min_score, context_characters
        )


def check_whole(name: str, value: object, least: int, most: int) -> None:
    if type(value) is not int or not least <= value <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most}, not {value!r:.40}.")


def clean_query(text: str) -> str:
    if not isinstance(text, str):
        raise InputError(f"query_text must be a string, not {type(text).__name__}.")
    if len(text) > MAX_QUERY_CHARACTERS:
        raise InputError(
            f"query_text has {len(text):,} characters, and the limit is {MAX_QUERY_CHARACTERS:,}. "
            "Search for the question alone."
        )
    return " ".join(UNSTORABLE.sub(" ", text).split())


def _is_finite(number: object) -> bool:
    return isinstance(number, int | float) and abs(number) < 1e9


def _boosts(given: Mapping[Any, Any]) -> dict[int, float]:
    boosts = {}
    for entity, boost in given.items():
        # JSON turns integer keys into strings.
        if not re.fullmatch(r"-?\d{1,18}", str(entity), re.ASCII) or not _is_finite(boost):
            raise InputError(
                f"rule_boost maps entity ids to finite numbers, not {entity!r:.40}: {boost!r:.40}."
            )
        if boost:
            boosts[int(entity)] = float(boost)
    return boosts
