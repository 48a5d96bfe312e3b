"""From candidates to one scored block an entity, in order. No I/O."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from retrieval.outcome import Step
from retrieval.repo.passages import StoredEntity, StoredPassage
from retrieval.repo.search import Candidate, Features
from retrieval.scoring import DIGITS, PassageScorer, cosines
from retrieval.search.hints import Hints, tokens

TITLE_BONUS = 0.02
TYPE_BONUS = 0.02
RERANKER_SHARE = 0.5


@dataclass(frozen=True, slots=True)
class Rules:
    boosts: Mapping[int, float]
    hints: Hints

    def bonus(self, entity_id: int, title: str) -> float:
        return self.boosts.get(entity_id, 0.0) + TITLE_BONUS * self.hints.names_title(title)

    def reasons(self, entity: StoredEntity) -> Iterator[str]:
        if boost := self.boosts.get(entity.id):
            yield f"rule_boost {boost:+g}"
        if self.hints.names_title(entity.title):
            yield f"the query names its title ({TITLE_BONUS:+g})"


class Place(NamedTuple):
    """An entity's place in the pool, by its best candidate."""

    entity_id: int
    chunk_id: int
    relevance: float
    score: float


class Scored(NamedTuple):
    passage: StoredPassage
    relevance: float | None
    cosine: float


@dataclass(frozen=True, slots=True)
class Block:
    entity: StoredEntity
    passages: Sequence[Scored]
    """In reading order."""
    best: Scored
    relevance: float
    bonus: float
    reasons: tuple[str, ...] = ()
    reranked: float = 0.0

    @property
    def score(self) -> float:
        return total(self.relevance, self.bonus)


def total(relevance: float, bonus: float) -> float:
    return round(relevance + bonus, DIGITS)


def relevant(candidates: Sequence[Candidate], scorer: PassageScorer) -> list[tuple[Candidate, float]]:
    """Each with its relevance."""
    scores = _scores([candidate.features for candidate in candidates], scorer)
    return [(each, score) for each, (score, _) in zip(candidates, scores, strict=True) if score is not None]


def choose(candidates: Sequence[tuple[Candidate, float]], rules: Rules, places: int) -> list[Place]:
    """The best `places` entities. Ties go to the earlier one."""
    best: dict[int, tuple[float, int, str]] = {}
    for (chunk_id, entity_id, title, _, _), relevance in candidates:
        rival = relevance, -chunk_id, title
        best[entity_id] = max(rival, best.get(entity_id, rival))
    pool = [
        Place(entity_id, -negated_chunk_id, relevance, total(relevance, rules.bonus(entity_id, title)))
        for entity_id, (relevance, negated_chunk_id, title) in best.items()
    ]
    return sorted(pool, key=lambda place: (-place.score, place.entity_id))[:places]


def rank(entities: Sequence[StoredEntity], scorer: PassageScorer, rules: Rules) -> list[Block]:
    """Each entity by its best passage, of which the earliest wins a tie."""
    blocks = []
    for entity in entities:
        scores = _scores([passage.features for passage in entity.passages], scorer)
        passages = [Scored(passage, *score) for passage, score in zip(entity.passages, scores, strict=True)]
        best = max(passages, key=lambda scored: -1 if scored.relevance is None else scored.relevance)
        if best.relevance is not None:
            reasons = (*_reasons(best, scorer), *rules.reasons(entity))
            bonus = rules.bonus(entity.id, entity.title)
            blocks.append(Block(entity, passages, best, best.relevance, bonus, reasons))
    return sorted(blocks, key=_order)


def _order(block: Block) -> tuple[float, int]:
    return -block.score, block.entity.id


def _scores(passages: Sequence[Features], scorer: PassageScorer) -> list[tuple[float | None, float]]:
    """The relevance and the cosine of each."""
    similarities = [0.0] * len(passages)
    if scorer.vector is not None and passages:
        nothing = np.zeros_like(scorer.vector)
        rows = np.array([nothing if passage.vector is None else passage.vector for passage in passages])
        similarities = cosines(rows, scorer.vector).tolist()
    return [
        (scorer.score(passage.counts, passage.length, cosine), cosine)
        for passage, cosine in zip(passages, similarities, strict=True)
    ]


def _reasons(scored: Scored, scorer: PassageScorer) -> Iterator[str]:
    counts, length, _ = scored.passage.features
    if counts and scorer.weights.lexical:
        rarest = list(counts)[:8]
        yield f"has the words {', '.join(rarest)} ({scorer.words(counts, length):.2f})"
    if scored.cosine:
        yield f"similarity of meaning {scored.cosine:.2f}"


def without_rules(blocks: Sequence[Block]) -> list[Block]:
    return sorted(blocks, key=lambda block: (-block.relevance, block.entity.id))


def rerank(blocks: Sequence[Block], scores: Sequence[float]) -> list[Block]:
    """Blends, as a cross-encoder gives most good passages nearly 1 and most others nearly 0."""
    blended = [
        replace(
            block,
            relevance=(1 - RERANKER_SHARE) * block.relevance + RERANKER_SHARE * round(score, 4),
            reasons=(*block.reasons, f"reranker {score:.2f}"),
            reranked=round(score, 4),
        )
        for block, score in zip(blocks, scores, strict=True)
    ]
    return sorted(blended, key=_order)


def diversify(blocks: Sequence[Block], relevance_share: float, places: int) -> list[Block]:
    """Maximal marginal relevance: each next block is the best after a penalty for repeating the chosen."""
    remaining, chosen = list(blocks), list[Block]()
    repeats = {block.entity.id: 0.0 for block in blocks}
    scale = max((abs(block.score) for block in blocks), default=0) or 1

    def gain(block: Block) -> float:
        penalty = (1 - relevance_share) * repeats[block.entity.id]
        return round(relevance_share * block.score / scale - penalty, DIGITS)

    while remaining and len(chosen) < places:
        pick = max(remaining, key=gain)
        chosen.append(pick)
        remaining = [block for block in remaining if block is not pick]
        for block in remaining:
            likeness = _likeness(block.best.passage, pick.best.passage)
            repeats[block.entity.id] = max(repeats[block.entity.id], likeness)
    return chosen


def _likeness(a: StoredPassage, b: StoredPassage) -> float:
    if a.features.vector is not None and b.features.vector is not None:
        return float(cosines(a.features.vector, b.features.vector))
    first, second = set(tokens(a.content)), set(tokens(b.content))
    return len(first & second) / (len(first | second) or 1)


def favour_named_types(blocks: Sequence[Block], hints: Hints) -> list[Block]:
    """Applied to the blocks that will be shown anyway, so that a hint can reorder and never hide."""
    ordered: list[Block] = []
    for block in blocks:
        place = len(ordered)
        if hints.names_type(block.entity.type_terms):
            reason = f"the query names its type ({TYPE_BONUS:+g})"
            block = replace(block, bonus=block.bonus + TYPE_BONUS, reasons=(*block.reasons, reason))
            while place and ordered[place - 1].score < block.score:
                place -= 1
        ordered.insert(place, block)
    return ordered


def moves(cause: str, before: Sequence[Block], after: Sequence[Block], shown: int) -> Iterator[Step]:
    """A step for each block that entered, left or moved within the first `shown` places."""
    now = {block.entity.id: place for place, block in enumerate(after, 1)}
    for was, block in enumerate(before, 1):
        place = now.get(block.entity.id)
        if place != was and min(was, place or was) <= shown:
            to = f"to {place}" if place else "out of the result"
            yield Step("evidence", f"{cause} moved {block.entity.key} from {was} {to}")
