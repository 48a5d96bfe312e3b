"""The queries of a search."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple
from uuid import UUID

from sqlalchemy import TextClause, text

from retrieval.repo import sql, vectors
from retrieval.repo.engine import Executor
from retrieval.request import Restriction
from retrieval.scoring import K1, B, PassageScorer, Vector

MAX_TYPES = 200
VISIBLE = "e.status = 'published' AND NOT EXISTS (SELECT FROM kb_blocked b WHERE b.entity_id = e.id)"
# So that one long document cannot take every place.
_BEST_OF_EACH = (
    "(SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY entity_id ORDER BY score DESC, chunk_id) AS n "
    "FROM {}) AS ranked WHERE n <= 3)"
)
_NO_DENSE = (
    "dense AS (SELECT CAST(NULL AS bigint) AS chunk_id WHERE false), "
    "dense_reach AS (SELECT CAST(NULL AS float8) AS farthest)"
)
_CORPUS = text(sql.read("corpus").format(visible=VISIBLE, max_types=MAX_TYPES))


class EntityType(NamedTuple):
    name: str
    terms: list[str]
    witness: int
    """A visible entity of this type."""


@dataclass(frozen=True)
class Corpus:
    terms: Mapping[str, int]
    """The query's terms, each with the number of passages that held it at the last refresh."""
    passages: int
    mean_length: float | None
    types: Sequence[EntityType]
    pgvector: bool
    summaries: bool
    ef_search: str | None


@dataclass(frozen=True, slots=True)
class Passage:
    chunk_id: int
    position: int
    heading: str
    content: str
    content_hash: UUID
    length: int
    entity_id: int
    key: str
    title: str
    entity_type: str
    source: str | None
    counts: Mapping[str, int]
    vector: Vector | None


class Effort(NamedTuple):
    """How hard to look. `None` means everywhere."""

    limit: int
    depth: int | None
    neighbours: int | None
    scan: bool = False
    """Start from the passages that pass the filters, not from the query's terms."""


class Proposal(NamedTuple):
    passages: list[Passage]
    by_words: list[int]
    by_meaning: list[int]
    """Like `by_words`: the entity of each passage that this side proposed."""
    pruned: bool
    farthest: float | None


async def read_corpus(executor: Executor, query: str) -> Corpus:
    fields = json.loads(await executor.scalar(_CORPUS, {"text": query}))
    types = [EntityType(*row) for row in fields["types"]]
    return Corpus(**fields | {"types": types})


async def propose(
    executor: Executor,
    scorer: PassageScorer,
    model: str | None,
    restriction: Restriction,
    boosted: Sequence[int],
    effort: Effort,
) -> Proposal:
    terms = list(scorer.shares)
    sought = terms if scorer.weights.lexical else []
    parameters: dict[str, Any] = {
        "terms": terms,
        "sought": sought,
        "shares": [scorer.shares[term] for term in sought],
        "base": K1 * (1 - B),
        "slope": K1 * B / scorer.mean_length,
        "depth": effort.depth,
        "boosted": list(boosted),
    }
    visible = _visible(restriction, parameters)
    space = None
    if scorer.vector is not None and model is not None:
        space, parameters["vector"] = (model, len(scorer.vector)), scorer.vector.tolist()
    statement = _statement(visible, space, effort.limit, effort.depth is None, effort.scan, effort.neighbours)
    rows = (await executor.execute(statement, parameters)).all()

    proposal = Proposal([], [], [], pruned=rows[0][0], farthest=rows[0][1])
    for _, _, by_words, by_meaning, *fields, counts, vector in rows:
        if counts is not None:
            held = {term: count for term, count in zip(terms, counts, strict=True) if count}
            passage = Passage(*fields, held, vector and vectors.decode(vector))  # type: ignore[call-arg]
            proposal.passages.append(passage)
            proposal.by_words.extend([passage.entity_id] * by_words)
            proposal.by_meaning.extend([passage.entity_id] * by_meaning)
    return proposal


async def few_pass(executor: Executor, restriction: Restriction, most: int) -> bool:
    """Whether the restriction passes no more than `most` passages. It counts no further."""
    parameters: dict[str, Any] = {"most": most}
    statement = (
        "SELECT NOT EXISTS (SELECT FROM kb_entity e JOIN kb_passage p ON p.entity_id = e.id "
        f"WHERE {_visible(restriction, parameters)} OFFSET CAST(:most AS bigint))"
    )
    return bool(await executor.scalar(text(statement), parameters))


def _visible(restriction: Restriction, parameters: dict[str, Any]) -> str:
    tests = [VISIBLE]
    if restriction.entity_types is not None:
        tests.append("e.entity_type = ANY (CAST(:types AS text[]))")
        parameters["types"] = list(restriction.entity_types)
    for number, (name, values) in enumerate(restriction.filters):
        # Not by way of text[], which a generic plan would parse again for each row.
        tests.append(f"e.attributes @> ANY (CAST(:filter{number} AS jsonb[]))")
        # An attribute matches if it is the value, or a list that holds it.
        parameters[f"filter{number}"] = [
            f"{{{json.dumps(name)}: {held}}}" for value in values for held in (value, f"[{value}]")
        ]
    return " AND ".join(tests)


@lru_cache(maxsize=64)
def _statement(
    visible: str,
    space: tuple[str, int] | None,
    limit: int,
    all_postings: bool,
    scan: bool,
    neighbours: int | None,
) -> TextClause:
    common = {"visible": visible, "limit": limit}
    matches = _BEST_OF_EACH.format("matched") if all_postings else "matched"
    dense, vector = _NO_DENSE, "CAST(NULL AS bytea)"
    if space is not None:
        dense = sql.read("dense_exact" if neighbours is None else "dense_indexed").format(
            **common,
            embedding=vectors.typed(space[1]),
            of_model=vectors.of_model(*space),
            neighbours=neighbours,
            matches=_BEST_OF_EACH.format("measured"),
        )
        vector = vectors.encoded(*space)
    postings = sql.read("postings_scanned" if scan else "postings_indexed").format(**common)
    lexical = sql.read("lexical").format(**common, postings=postings, matches=matches)
    return text(sql.read("candidates").format(**common, lexical=lexical, dense=dense, vector=vector))


async def restore_settings(executor: Executor, corpus: Corpus) -> None:
    """For a transaction that goes on after the search."""
    await executor.execute(
        text("SELECT set_config('hnsw.ef_search', :value, true)"), {"value": corpus.ef_search or None}
    )


async def read_summaries(
    executor: Executor, passages: Sequence[Passage]
) -> dict[int, tuple[str | None, str | None]]:
    """By entity: the summary of its passage, and of the whole document."""
    rows = await executor.execute(
        text(sql.read("summaries")),
        {"entities": [p.entity_id for p in passages], "hashes": [p.content_hash for p in passages]},
    )
    return {entity_id: (summary, document_summary) for entity_id, summary, document_summary in rows}


async def is_blocked(executor: Executor, entity_id: int) -> bool:
    statement = text("SELECT EXISTS (SELECT FROM kb_blocked WHERE entity_id = CAST(:id AS bigint))")
    return bool(await executor.scalar(statement, {"id": entity_id}))
