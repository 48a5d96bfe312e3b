"""Works out, from solved examples alone, which word of each question stands for which hop. No I/O.

Expectation maximisation, as in word alignment for translation. Every hop has one word of its own,
its head. Each other word is a companion of some hop ("place" beside "birth") or is filler.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from retrieval.graph.names import likeness
from retrieval.graph.plan import Hop
from retrieval.graph.reading import Word, Zone
from retrieval.graph.words import name_of

ROUNDS = 10
MAX_WORDS = 14
# How many examples the default order of hops is worth.
ORDER_PRIOR = 10.0
# Keeps a relation with few examples from claiming every word in them.
SMOOTHING = 3.0

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.intp]


def arrangement(first: Word, second: Word) -> int:
    """How two heads stand to each other. That of the same two, swapped, is `REVERSED[arrangement]`."""
    return (first.zone * 3 + second.zone) * 2 + (first.zone == second.zone and abs(first.at) > abs(second.at))


def _default_order() -> tuple[Floats, Ints]:
    chances, swapped = np.zeros(18), np.arange(18)
    usual = {(Zone.OWNED, Zone.BEFORE): 0.95, (Zone.OWNED, Zone.AFTER): 0.98, (Zone.BEFORE, Zone.AFTER): 0.7}
    for (a, b), chance in (usual | {(zone, zone): 0.98 for zone in Zone}).items():
        this, that = (a * 3 + b) * 2, (b * 3 + a) * 2 + (a == b)
        chances[[this, that]], swapped[[this, that]] = (chance, 1 - chance), (that, this)
    return chances, swapped


DEFAULT_ORDER, REVERSED = _default_order()


class Solved(NamedTuple):
    words: Sequence[Word]
    hops: Sequence[Hop]
    tested: Sequence[Hop]
    """Those of its constraints, which have companions but no head."""


class Share(NamedTuple):
    """One occurrence of a word, and how much of it went to each role for one hop."""

    word: Word
    hop: Hop
    head: float
    companion: float


class _Batch(NamedTuple):
    """Examples of one shape, as arrays indexed by example, word and hop."""

    examples: list[Solved]
    hops: int
    words: Ints
    pairs: Ints
    arrangements: Ints
    bias: Floats


def align(examples: Sequence[Solved]) -> tuple[list[Share], Floats]:
    """Also returns, for each arrangement of two heads, the chance that the first one's hop comes first."""
    word_ids: dict[Hashable, int] = {}
    pair_ids: dict[tuple[str, Hop], int] = {}
    batches = list(_batches(examples, word_ids, pair_ids))
    if not batches:
        return [], DEFAULT_ORDER
    uses: dict[Hop, float] = defaultdict(lambda: SMOOTHING)
    for example in examples:
        for hop in (*example.hops, *example.tested):
            uses[hop] += 1
    pair_uses = np.array([uses[hop] for _, hop in pair_ids])

    def total(indices: Sequence[Ints], weights: Sequence[Floats], size: int) -> Floats:
        sums = np.full(size, 1e-9)
        for index, weight in zip(indices, weights, strict=True):
            sums += np.bincount(index.ravel(), weight.ravel(), size)
        return sums

    pairs, words = [b.pairs for b in batches], [b.words for b in batches]
    # Only a leaning at first, or examples in an unusual order would be forced into the usual one.
    order = 0.4 + 0.2 * DEFAULT_ORDER
    heads = [np.full(p.shape, 0.3) for p in pairs]
    companions = [np.full(p.shape, 0.1) for p in pairs]
    fillers = [np.where(b.bias.max(axis=2) < 1, 1.0, 0.1) for b in batches]
    for done in range(ROUNDS):
        head_rate = total(pairs, heads, len(pair_ids)) / pair_uses
        # The discount sends a word that goes with every hop alike to the fillers.
        companion_rate = 0.7 * total(pairs, companions, len(pair_ids)) / pair_uses
        filler_rate = total(words, fillers, len(word_ids)) / (len(examples) + SMOOTHING)
        ordered = np.zeros_like(order)
        for at, batch in enumerate(batches):
            as_companion, as_filler = companion_rate[batch.pairs], filler_rate[batch.words]
            aside = as_filler + as_companion.sum(axis=2)
            odds = head_rate[batch.pairs] * batch.bias / aside[:, :, None]
            # Later rounds exaggerate, so that of two words that always come together one is the head.
            heads[at] = _heads(odds ** (1 if done < ROUNDS // 2 else 2), order, batch, ordered)
            rest = (1 - heads[at].sum(axis=2)).clip(0) / aside
            companions[at], fillers[at] = as_companion * rest[:, :, None], as_filler * rest
        order = (ordered + ORDER_PRIOR * DEFAULT_ORDER) / (ordered + ordered[REVERSED] + ORDER_PRIOR)

    shares = [
        Share(word, hop, head, companion)
        for batch, *roles in zip(batches, heads, companions, strict=True)
        for example, *rows in zip(batch.examples, *(role.tolist() for role in roles), strict=True)
        for word, *cells in zip(example.words, *rows, strict=True)
        for hop, head, companion in zip((*example.hops, *example.tested), *cells, strict=True)
        if head + companion > 0.01
    ]
    return shares, order


def _heads(odds: Floats, order: Floats, batch: _Batch, ordered: Floats) -> Floats:
    """The chance that each word heads each hop, over all ways to give every hop a word of its own."""
    size, length, _ = odds.shape

    def along(array: Floats, *hops: int) -> Floats:
        return array.reshape(size, *(length if hop in hops else 1 for hop in range(batch.hops)))

    def summed(*hops: int) -> Floats:
        return np.asarray(joint.sum(axis=tuple(hop + 1 for hop in range(batch.hops) if hop not in hops)))

    in_order = order[batch.arrangements] * (1 - np.eye(length))
    joint = np.ones((size, *[length] * batch.hops))
    for hop in range(batch.hops):
        joint *= along(odds[:, :, hop], hop)
    for pair in combinations(range(batch.hops), 2):
        joint *= along(in_order, *pair)
    joint /= along(summed() + 1e-300)
    for pair in combinations(range(batch.hops), 2):
        ordered += np.bincount(batch.arrangements.ravel(), summed(*pair).ravel(), len(order))
    heads = np.zeros_like(odds)
    for hop in range(batch.hops):
        heads[:, :, hop] = summed(hop)
    return heads


def _batches(
    examples: Sequence[Solved], word_ids: dict[Hashable, int], pair_ids: dict[tuple[str, Hop], int]
) -> Iterator[_Batch]:
    shapes: dict[tuple[int, int, int], list[Solved]] = defaultdict(list)
    for example in examples:
        if len(example.hops) <= len(example.words) <= MAX_WORDS:
            shapes[len(example.hops), len(example.tested), len(example.words)].append(example)
    for (hops, *_), group in shapes.items():
        words = [[word_ids.setdefault(w.text, len(word_ids)) for w in e.words] for e in group]
        pairs = [
            [[pair_ids.setdefault((w.text, h), len(pair_ids)) for h in (*e.hops, *e.tested)] for w in e.words]
            for e in group
        ]
        arrangements = [[[arrangement(a, b) for b in e.words] for a in e.words] for e in group]
        bias = [[[_bias(w, h) for h in (*e.hops, *e.tested)] for w in e.words] for e in group]
        yield _Batch(group, hops, np.array(words), np.array(pairs), np.array(arrangements), np.array(bias))


def _bias(word: Word, hop: Hop) -> float:
    """How good a head the word is before any evidence. The first letter only breaks ties, always alike."""
    named = likeness(word.text, name_of(hop.relation).content)
    plain = 0.02 if not word.is_content else 1.0 if word.names_kind else 2.0
    return (plain + 4 * named) * (1 + ord(word.text[0]) % 32 / 100)
