"""The key of a cached search."""

import hashlib
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class CacheKey:
    """Every input that can change a search's result, apart from the data."""

    version: int
    """Of the ranking. Changes to the data are tracked by each entry's stamp, not by its key."""
    query_text: str
    body_shape: str | None
    occasion: str | None
    entity_types: Iterable[str] | None
    """Given in any order, and kept sorted."""
    rule_boost_hash: str | None
    top_k: int
    filters: Hashable = ()
    ranking: Hashable = None
    """The models, weights and limits that the search runs with."""
    database: Hashable = None
    offset: int = 0
    min_score: float | None = None
    context_characters: int | None = None

    def __post_init__(self) -> None:
        if self.entity_types is not None:
            object.__setattr__(self, "entity_types", tuple(sorted(set(self.entity_types))))


def hash_rule_boost(rule_boost: Mapping[int, float]) -> str | None:
    if not rule_boost:
        return None
    return hashlib.sha256(repr(sorted(rule_boost.items())).encode()).hexdigest()
