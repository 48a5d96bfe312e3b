"""Reads changed entities as they are now, with what it takes to score them for any query."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import text

from retrieval.filters import Ordinals
from retrieval.repo import sql
from retrieval.repo.engine import Executor
from retrieval.repo.visibility import PUBLISHED
from retrieval.scoring import Vector

_CHANGES = text(sql.read("changes").format(visible=PUBLISHED))


class ChangedPassage(NamedTuple):
    counts: Mapping[str, int]
    length: int
    vectors: Mapping[tuple[str | None, int], Vector]
    """By model and number of dimensions."""


@dataclass
class ChangedEntity:
    id: int
    title: str
    entity_type: str
    attributes: Mapping[str, Any]
    ordinals: Ordinals
    passages: list[ChangedPassage] = field(default_factory=list)

    @cached_property
    def most_counts(self) -> dict[str, int]:
        most: dict[str, int] = {}
        for passage in self.passages:
            most.update((term, count) for term, count in passage.counts.items() if count > most.get(term, 0))
        return most

    @cached_property
    def least_length(self) -> int:
        return min((passage.length for passage in self.passages), default=0)


class Changes(NamedTuple):
    changed: set[int]
    visible: list[ChangedEntity]
    """Also those that are hidden only until a sync, which could make a search incomplete."""


async def read_changes(
    executor: Executor, entities: Collection[int], hashes: Collection[str], *, max_rows: int
) -> Changes | None:
    """`None` past `max_rows` passages, while the language changes, or for attributes too deep to read."""
    parameters = {"entities": list(entities), "hashes": list(hashes), "limit": max_rows + 1}
    rows = (await executor.execute(_CHANGES, parameters)).all()
    if len(rows) > max_rows or any(several_languages for _, several_languages, *_ in rows[:1]):
        return None
    visible: dict[int, ChangedEntity] = {}
    for entity_id, _, seen, title, kind, attributes, ordinals, terms, length, models, arrays in rows:
        if seen and entity_id not in visible:
            try:
                held = json.loads(attributes, parse_float=Decimal, parse_int=Decimal)
            except RecursionError:
                return None
            visible[entity_id] = ChangedEntity(entity_id, title, kind, held, _by_name(ordinals))
        if terms is not None:
            vectors = zip(models or (), map(_decode_array, arrays or ()), strict=True)
            passage = ChangedPassage(json.loads(terms), length, {(m, len(v)): v for m, v in vectors})
            visible[entity_id].passages.append(passage)
    return Changes({row[0] for row in rows}, list(visible.values()))


def _by_name(ordinals: str) -> Ordinals:
    grouped: dict[tuple[str, bool], list[Decimal]] = {}
    for name, is_date, value in json.loads(ordinals, parse_float=Decimal, parse_int=Decimal):
        grouped.setdefault((name, is_date), []).append(value)
    return grouped


def _decode_array(data: bytes) -> Vector:
    """A real[] on the wire is a 20-byte header, then each element after its length. It needs no pgvector."""
    return np.frombuffer(data, ">f4", offset=20)[1::2].astype(np.float32)
