"""Which passages of the evidence deserve room in the context, best first. No I/O."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple
from uuid import UUID

from retrieval.outcome import Passage
from retrieval.scoring import DIGITS
from retrieval.search.evidence import Block, Scored

# Besides each entity's best, a passage needs this share of the highest relevance in the result.
EARNED = 0.4
# What comes before or after a passage with this share is offered too, even if it matches nothing.
STRONG = 0.8
# An answer often runs on past the words that matched, so a passage gains this much of a neighbour's lead.
NEIGHBOURLY = 0.3
# Passages for this many contexts are kept, so that a conversation can be given those that it has not seen.
RESERVE = 3


class Offer(NamedTuple):
    place: int
    """Of its entity in the evidence."""
    order: int
    """Among its entity's passages, for reading."""
    passage: Passage
    content_hash: UUID
    summary: str | None
    needs_neighbour: bool
    """It is worth giving only together with the passage before or after it."""


def make_offers(blocks: Sequence[Block], budget: int, min_score: float | None) -> tuple[Offer, ...]:
    """An entity's best passage always comes before its others."""
    highest = max((block.best.relevance or 0 for block in blocks), default=0)
    rated = [rating for place, block in enumerate(blocks) for rating in _rate(place, block, highest)]
    offers, room = [], RESERVE * budget
    for _, place, is_other, order, needs_neighbour in sorted(rated):
        if is_other and room <= 0:
            continue
        block = blocks[place]
        stored, relevance, _ = block.passages[order]
        score = _score(block, relevance or 0)
        if is_other and min_score is not None and score < min_score:
            continue
        room -= min(len(stored.content), budget // 2)
        passage = Passage(
            heading=stored.heading,
            content=stored.content,
            position=stored.position,
            page=stored.page,
            score=score,
        )
        offers.append(Offer(place, order, passage, stored.content_hash, stored.summary, needs_neighbour))
    return tuple(offers)


def _rate(place: int, block: Block, highest: float) -> Iterator[tuple[float, int, bool, int, bool]]:
    """For each passage that is worth offering: the keys to sort it by, and whether it needs a neighbour."""
    besides = _best_neighbours(block.passages)
    for order, (scored, beside) in enumerate(zip(block.passages, besides, strict=True)):
        own, is_other = scored.relevance or 0, scored is not block.best
        earned = not is_other or 0 < own >= EARNED * highest
        if earned or 0 < beside >= STRONG * highest:
            worth = _score(block, own + NEIGHBOURLY * (beside - own) if beside > own else own)
            yield -worth, place, is_other, order, not earned


def _best_neighbours(passages: Sequence[Scored]) -> list[float]:
    """Only within one section: under another heading, the text is about something else."""
    best = [0.0] * len(passages)
    for order, (before, after) in enumerate(pairwise(passages)):
        if (
            after.passage.position - before.passage.position == 1
            and after.passage.heading == before.passage.heading
        ):
            best[order] = max(best[order], after.relevance or 0)
            best[order + 1] = before.relevance or 0
    return best


def _score(block: Block, relevance: float) -> float:
    """What rules and the reranker did to an entity's best passage, they do to its others."""
    return round(block.score - ((block.best.relevance or 0) - relevance), DIGITS)
