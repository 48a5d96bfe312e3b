"""Stage 3: from passages to one scored block an entity, in order. No I/O."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from retrieval.outcome import Step
from retrieval.pipeline.hints import Hints, tokens
from retrieval.repo.search import Passage
from retrieval.scoring import DIGITS, PassageScorer, cosines

TITLE_BONUS = 0.02
RERANKER_SHARE = 0.5


@dataclass(frozen=True, slots=True)
class Rules:
    boosts: Mapping[int, float]
    hints: Hints

    def bonus(self, entity_id: int, title: str) -> float:
        return self.boosts.get(entity_id, 0.0) + TITLE_BONUS * self.hints.names_title(title)

    def reasons(self, passage: Passage) -> Iterator[str]:
        if boost := self.boosts.get(passage.entity_id):
            yield f"rule_boost {boost:+g}"
        if self.hints.names_title(passage.title):
            yield f"the query names its title ({TITLE_BONUS:+g})"


@dataclass(frozen=True, slots=True)
class Block:
    passage: Passage
    relevance: float
    bonus: float
    reasons: tuple[str, ...] = ()

    @property
    def score(self) -> float:
        return total(self.relevance, self.bonus)


def total(relevance: float, bonus: float) -> float:
    return round(relevance + bonus, DIGITS)


def rank(passages: Sequence[Passage], scorer: PassageScorer, rules: Rules, places: int) -> list[Block]:
    """The best `places` entities, each by its best passage. Ties go to the earlier one."""
    best: dict[int, tuple[Block, float]] = {}
    pairs = zip(passages, _similarities(passages, scorer), strict=True)
    for passage, cosine in sorted(pairs, key=lambda pair: (pair[0].position, pair[0].chunk_id)):
        relevance = scorer.score(passage.counts, passage.length, cosine)
        known = best.get(passage.entity_id)
        if relevance is not None and (known is None or relevance > known[0].relevance):
            bonus = known[0].bonus if known else rules.bonus(passage.entity_id, passage.title)
            best[passage.entity_id] = Block(passage, relevance, bonus), cosine
    ranked = sorted(best.values(), key=lambda pair: _order(pair[0]))[:places]
    return [
        replace(block, reasons=(*_reasons(block.passage, cosine, scorer), *rules.reasons(block.passage)))
        for block, cosine in ranked
    ]


def _order(block: Block) -> tuple[float, int]:
    return -block.score, block.passage.entity_id


def _similarities(passages: Sequence[Passage], scorer: PassageScorer) -> list[float]:
    if scorer.vector is None or not passages:
        return [0.0] * len(passages)
    nothing = np.zeros_like(scorer.vector)
    rows = np.stack([nothing if passage.vector is None else passage.vector for passage in passages])
    return list(cosines(rows, scorer.vector).tolist())


def _reasons(passage: Passage, cosine: float, scorer: PassageScorer) -> Iterator[str]:
    if passage.counts and scorer.weights.lexical:
        rarest = list(passage.counts)[:8]
        yield f"has the words {', '.join(rarest)} ({scorer.words(passage.counts, passage.length):.2f})"
    if cosine:
        yield f"similarity of meaning {cosine:.2f}"


def without_rules(blocks: Sequence[Block]) -> list[Block]:
    return sorted(blocks, key=lambda block: (-block.relevance, block.passage.entity_id))


def rerank(blocks: Sequence[Block], scores: Sequence[float]) -> list[Block]:
    """Blends, as a cross-encoder gives most good passages nearly 1 and most others nearly 0."""
    blended = [
        replace(
            block,
            relevance=(1 - RERANKER_SHARE) * block.relevance + RERANKER_SHARE * round(score, 4),
            reasons=(*block.reasons, f"reranker {score:.2f}"),
        )
        for block, score in zip(blocks, scores, strict=True)
    ]
    return sorted(blended, key=_order)


def diversify(blocks: Sequence[Block], relevance_share: float, places: int) -> list[Block]:
    """Maximal marginal relevance: each next block is the best after a penalty for repeating the chosen."""
    remaining, chosen = list(blocks), list[Block]()
    repeats = {block.passage.entity_id: 0.0 for block in blocks}
    scale = max((abs(block.score) for block in blocks), default=0) or 1

    def gain(block: Block) -> float:
        penalty = (1 - relevance_share) * repeats[block.passage.entity_id]
        return round(relevance_share * block.score / scale - penalty, DIGITS)

    while remaining and len(chosen) < places:
        pick = max(remaining, key=gain)
        chosen.append(pick)
        remaining = [block for block in remaining if block is not pick]
        for block in remaining:
            entity = block.passage.entity_id
            repeats[entity] = max(repeats[entity], _likeness(block.passage, pick.passage))
    return chosen


def _likeness(a: Passage, b: Passage) -> float:
    if a.vector is not None and b.vector is not None:
        return float(cosines(a.vector, b.vector))
    first, second = set(tokens(a.content)), set(tokens(b.content))
    return len(first & second) / (len(first | second) or 1)


def moves(cause: str, before: Sequence[Block], after: Sequence[Block], shown: int) -> Iterator[Step]:
    """A step for each block that entered, left or moved within the first `shown` places."""
    now = {block.passage.entity_id: place for place, block in enumerate(after, 1)}
    for was, block in enumerate(before, 1):
        place = now.get(block.passage.entity_id)
        if place != was and min(was, place or was) <= shown:
            to = f"to {place}" if place else "out of the result"
            yield Step("evidence", f"{cause} moved {block.passage.key} from {was} {to}")
