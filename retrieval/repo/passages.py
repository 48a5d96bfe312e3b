"""Reads the entities that a search has chosen, each with the passages that it may contribute."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple
from uuid import UUID

from sqlalchemy import TextClause, text

from retrieval.filters import Restriction
from retrieval.repo import sql, vectors
from retrieval.repo.engine import Executor
from retrieval.repo.search import Features, features
from retrieval.repo.visibility import visible
from retrieval.schema import DEFAULT_ENTITY_TYPE

# Of a document with more chunks, only the matches and their neighbours are read.
LONG = 128


class StoredPassage(NamedTuple):
    chunk_id: int
    position: int
    page: int | None
    heading: str
    content: str
    content_hash: UUID
    summary: str | None
    features: Features


class StoredEntity(NamedTuple):
    id: int
    key: str
    title: str
    entity_type: str
    source: str | None
    attributes: str
    """As JSON."""
    type_terms: Sequence[str]
    summary: str | None
    passages: Sequence[StoredPassage]
    """In reading order."""
    in_part: bool = False
    """Only the matches and their neighbours were read."""


async def read_entities(
    executor: Executor,
    chosen: Mapping[int, bool],
    matches: Collection[int],
    known: Mapping[UUID, Features],
    terms: Sequence[str],
    space: vectors.Space | None,
    restriction: Restriction,
) -> list[StoredEntity]:
    """`chosen` says whether to read each whole, or only around the chunks in `matches`.

    The features of the texts in `known` are not read again. An entity that has been withdrawn since it
    was chosen is left out.
    """
    parameters: dict[str, Any] = {
        "entities": list(chosen),
        "whole": list(chosen.values()),
        "matches": list(matches),
        "known": list(known),
        "terms": list(terms),
        "default_type": DEFAULT_ENTITY_TYPE,
    }
    rows = await executor.execute(_statement(visible(restriction, parameters), space, LONG), parameters)
    described, in_part, passages = {}, {}, defaultdict(list)
    for entity, description, chunk, position, page, heading, content, digest, summary, *scored in rows.all():
        if description is not None:
            *described[entity], in_part[entity] = json.loads(description)
        if digest is not None:  # a chunk that was written with the triggers off has no passage
            held = known.get(digest) or features(terms, *scored)
            passages[entity].append(
                StoredPassage(chunk, position, page, heading, content, digest, summary, held)
            )
    reading_order = attrgetter("position", "chunk_id")
    return [
        StoredEntity._make([entity, *described[entity], sorted(read, key=reading_order), in_part[entity]])
        for entity, read in passages.items()
    ]


@lru_cache(maxsize=64)
def _statement(test: str, space: vectors.Space | None, long: int) -> TextClause:
    return text(
        sql.read("passages").format(
            visible=test, counts=sql.read("counts"), vector=vectors.encoded(space), long=long
        )
    )
