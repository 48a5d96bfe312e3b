"""The queries of a search."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple
from uuid import UUID

from sqlalchemy import TextClause, text

from retrieval.filters import Restriction
from retrieval.repo import sql, vectors
from retrieval.repo.engine import Executor
from retrieval.repo.visibility import visible
from retrieval.scoring import K1, B, PassageScorer, Vector

# So that one long document cannot take every place.
_BEST_OF_EACH = (
    "(SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY entity_id ORDER BY score DESC, chunk_id) AS n "
    "FROM {}) AS ranked WHERE n <= 3)"
)
_NO_DENSE = (
    "dense AS (SELECT CAST(NULL AS bigint) AS chunk_id WHERE false), "
    "dense_reach AS (SELECT CAST(NULL AS float8) AS farthest)"
)
_CORPUS = text(sql.read("corpus"))


class Term(NamedTuple):
    text: str
    weight: float
    """How much of a typed word it stands for."""
    passages: int
    """How many held it at the last refresh of the statistics."""


@dataclass(frozen=True)
class Corpus:
    analyses: Sequence[Sequence[Term]]
    """The query's terms in each language of the index. There are several only while that is changing."""
    passages: int
    mean_length: float | None
    pgvector: bool
    ef_search: str | None
    sources: Mapping[str, str] = field(default_factory=dict)
    """The state of each: "current", "queued" or "withheld"."""
    language: str = "english"

    @cached_property
    def terms(self) -> Mapping[str, Term]:
        return {term.text: term for analysis in self.analyses for term in analysis}

    def lacking(self, absent: Collection[str]) -> "Corpus":
        """As if no passage had these terms."""
        analyses = [
            [t._replace(passages=0) if t.text in absent else t for t in terms] for terms in self.analyses
        ]
        return replace(self, analyses=analyses)

    def without(self, left_out: Collection[str]) -> "Corpus":
        """As if the query did not have these terms."""
        return replace(
            self, analyses=[[t for t in terms if t.text not in left_out] for terms in self.analyses]
        )


class Features(NamedTuple):
    """All of a passage that its score depends on."""

    counts: Mapping[str, int]
    """Of the query's terms that it has."""
    length: int
    vector: Vector | None


class Candidate(NamedTuple):
    chunk_id: int
    entity_id: int
    title: str
    content_hash: UUID
    features: Features


class Effort(NamedTuple):
    """How hard to look. `None` means everywhere."""

    limit: int
    depth: int | None
    neighbours: int | None
    scan: bool = False
    """Start from the passages that pass the filters, not from the query's terms."""


class Proposal(NamedTuple):
    candidates: list[Candidate]
    by_words: list[int]
    by_meaning: list[int]
    """Like `by_words`: the entity of each passage that this side proposed."""
    pruned: bool
    farthest: float | None


async def read_corpus(executor: Executor, query: str, *, reuse_plans: bool) -> Corpus:
    """`reuse_plans` lasts until the transaction ends, and suits statements that have no filters to weigh."""
    fields = json.loads(await executor.scalar(_CORPUS, {"text": query, "reuse_plans": reuse_plans}))
    return Corpus(**fields | {"analyses": [[Term(*row) for row in rows] for rows in fields["analyses"]]})


def features(terms: Sequence[str], length: int, counts: Sequence[int], vector: bytes | None) -> Features:
    held = {term: count for term, count in zip(terms, counts, strict=True) if count}
    return Features(held, length, vectors.decode(vector) if vector else None)


async def propose(
    executor: Executor,
    scorer: PassageScorer,
    space: vectors.Space | None,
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
    if scorer.vector is not None:
        parameters["vector"] = scorer.vector.tolist()
    test = visible(restriction, parameters)
    statement = _statement(test, space, effort.limit, effort.depth is None, effort.scan, effort.neighbours)
    rows = (await executor.execute(statement, parameters)).all()

    proposal = Proposal([], [], [], pruned=rows[0][0], farthest=rows[0][1])
    for _, _, by_words, by_meaning, chunk_id, entity_id, title, digest, length, counts, vector in rows:
        if chunk_id is not None:
            proposal.candidates.append(
                Candidate(chunk_id, entity_id, title, digest, features(terms, length, counts, vector))
            )
            proposal.by_words.extend([entity_id] * by_words)
            proposal.by_meaning.extend([entity_id] * by_meaning)
    return proposal


async def few_pass(executor: Executor, restriction: Restriction, most: int) -> bool:
    """Whether the restriction passes no more than `most` passages. It counts no further."""
    parameters: dict[str, Any] = {"most": most}
    statement = (
        "SELECT NOT EXISTS (SELECT FROM kb_entity e JOIN kb_passage p ON p.entity_id = e.id "
        f"WHERE {visible(restriction, parameters)} OFFSET CAST(:most AS bigint))"
    )
    return bool(await executor.scalar(text(statement), parameters))


@lru_cache(maxsize=64)
def _statement(
    test: str,
    space: vectors.Space | None,
    limit: int,
    all_postings: bool,
    scan: bool,
    neighbours: int | None,
) -> TextClause:
    common = {"visible": test, "limit": limit}
    matches = _BEST_OF_EACH.format("matched") if all_postings else "matched"
    dense = _NO_DENSE
    if space is not None:
        dense = sql.read("dense_exact" if neighbours is None else "dense_indexed").format(
            **common,
            embedding=vectors.typed(space[1]),
            of_model=vectors.of_model(*space),
            neighbours=neighbours,
            matches=_BEST_OF_EACH.format("measured"),
        )
    postings = sql.read("postings_scanned" if scan else "postings_indexed").format(**common)
    lexical = sql.read("lexical").format(**common, postings=postings, matches=matches)
    columns = {"counts": sql.read("counts"), "vector": vectors.encoded(space)}
    return text(sql.read("candidates").format(**common, **columns, lexical=lexical, dense=dense))


async def restore_settings(executor: Executor, corpus: Corpus) -> None:
    """For a transaction that goes on after the search."""
    await executor.execute(
        text("SELECT set_config('hnsw.ef_search', :value, true)"), {"value": corpus.ef_search or None}
    )


async def is_blocked(executor: Executor, entity_id: int) -> bool:
    statement = text("SELECT EXISTS (SELECT FROM kb_blocked WHERE entity_id = CAST(:id AS bigint))")
    return bool(await executor.scalar(statement, {"id": entity_id}))
