"""Proves that changed entities cannot have changed a search's result. No I/O.

A score depends on no other passage, and everything else in an outcome (its passages, attributes,
context and `weak`) is worked out from the entities of its pool alone. So a result stands unless a
changed entity is in that pool, or now ties or beats the last of it. The idea comes from search
engines' result caches: Blanco et al. 2010; Bai and Junqueira 2012.

Unknown words and their corrections also depend on entities outside the pool. A word stays known while one
entity that had it is unchanged, and stays unknown, with the same correction, until a changed entity has it
or a near spelling.
"""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

import numpy as np

from retrieval.filters import Restriction
from retrieval.repo.changes import ChangedEntity
from retrieval.scoring import DIGITS, PassageScorer, cosines
from retrieval.search.evidence import Rules, total

# Rounding may go either way.
MARGIN = 2 * 10**-DIGITS


@dataclass(frozen=True, slots=True)
class Basis:
    """What a cached search keeps in order to judge later changes."""

    scorer: PassageScorer
    model: str | None
    rules: Rules
    members: frozenset[int]
    """The whole pool: the earlier pages too, and all that the reranker and MMR draw on.

    If a long document was read in part, also the entities that compete with it to be candidates.
    """
    restriction: Restriction
    bar: float
    """What a newcomer must reach. Where a place was left free, it is minus infinity."""
    had_pgvector: bool = True
    witnesses: frozenset[int] = frozenset()
    """Other entities that showed a word of the query to be known, or how one is spelt."""
    awaited: str = ""
    """The terms that no document had, and hundreds of near spellings. Joined by spaces, to save room."""


def unaffected(bases: Sequence[Basis], changed: Set[int], visible: Sequence[ChangedEntity]) -> list[bool]:
    """For each search, whether it provably stands. `visible` are the changed entities that search can see."""
    verdicts = [not was_used(basis, changed) for basis in bases]
    for entity, rows in zip(visible, _similarities(bases, visible), strict=True):
        for index, basis in enumerate(bases):
            if verdicts[index] and (could_enter(basis, entity, rows[index]) or brings_a_word(basis, entity)):
                verdicts[index] = False
    return verdicts


def was_used(basis: Basis, changed: Set[int]) -> bool:
    return not (basis.members.isdisjoint(changed) and basis.witnesses.isdisjoint(changed))


def brings_a_word(basis: Basis, entity: ChangedEntity) -> bool:
    if not basis.awaited or entity.most_counts.keys().isdisjoint(basis.awaited.split(" ")):
        return False
    return basis.restriction.admits(entity.entity_type, entity.attributes, entity.ordinals)


def could_enter(basis: Basis, entity: ChangedEntity, similarities: Sequence[float]) -> bool:
    scorer = basis.scorer
    # No passage scores above one that had the best of each, and that one is quick to score.
    ceiling = scorer.score(entity.most_counts, entity.least_length, max(similarities, default=0.0))
    if ceiling is None:
        return False
    bar, bonus = basis.bar - MARGIN, basis.rules.bonus(entity.id, entity.title)
    if total(ceiling, bonus) < bar:
        return False
    if not basis.restriction.admits(entity.entity_type, entity.attributes, entity.ordinals):
        return False
    scores = (
        scorer.score(passage.counts, passage.length, cosine)
        for passage, cosine in zip(entity.passages, similarities, strict=True)
    )
    return any(score is not None and total(score, bonus) >= bar for score in scores)


def _similarities(bases: Sequence[Basis], entities: Sequence[ChangedEntity]) -> Iterator[list[list[float]]]:
    """For each entity: by search, then by passage."""
    spaces: dict[tuple[str | None, int], list[int]] = {}
    for index, basis in enumerate(bases):
        if basis.scorer.vector is not None:
            spaces.setdefault((basis.model, len(basis.scorer.vector)), []).append(index)
    queries = {
        space: np.array([bases[index].scorer.vector for index in indexes], np.float64)
        for space, indexes in spaces.items()
    }
    for entity in entities:
        table = np.zeros((len(bases), len(entity.passages)))
        for space, indexes in spaces.items():
            nothing = np.zeros(space[1], np.float32)
            rows = [passage.vectors.get(space, nothing) for passage in entity.passages]
            table[indexes] = cosines(queries[space], np.array(rows).reshape(-1, space[1]))
        yield table.tolist()
