"""Learns, from solved examples alone, which word of a question stands for which hop. No I/O.

`align` runs expectation maximisation, as in word alignment for translation. Every hop has one word of
its own, its head. Each other word is a companion of some hop ("place" beside "birth") or is filler.
`Lexicon` adds up the results for each word.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from retrieval.graph.language.parsing import Voice, Word, Zone
from retrieval.graph.language.relations import likeness, name_of, reads_inverse
from retrieval.graph.plan import Hop, reverse

ROUNDS = 10
MAX_WORDS = 14
# The default order of hops weighs as much as this many examples.
ORDER_PRIOR = 10.0
# Keeps a relation with few examples from claiming every word in them.
SMOOTHING = 3.0

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.intp]


def arrangement(first: Word, second: Word) -> int:
    """A number below 18 for the zones of two heads and, within one zone, which is nearer the topic.

    `REVERSED` maps it to the number for the same two heads, swapped.
    """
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
    """The hops of the plan's constraints. They can have companions, but have no head."""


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
    """The words' shares and, for each `arrangement`, the chance that the first head's hop comes first."""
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
    # The default order starts weak, so that examples in an unusual order can overrule it.
    order = 0.4 + 0.2 * DEFAULT_ORDER
    heads = [np.full(p.shape, 0.3) for p in pairs]
    companions = [np.full(p.shape, 0.1) for p in pairs]
    fillers = [np.where(b.bias.max(axis=2) < 1, 1.0, 0.1) for b in batches]
    for done in range(ROUNDS):
        head_rate = total(pairs, heads, len(pair_ids)) / pair_uses
        # Companions are discounted, so that a word that goes with every hop equally becomes filler.
        companion_rate = 0.7 * total(pairs, companions, len(pair_ids)) / pair_uses
        filler_rate = total(words, fillers, len(word_ids)) / (len(examples) + SMOOTHING)
        ordered = np.zeros_like(order)
        for at, batch in enumerate(batches):
            as_companion, as_filler = companion_rate[batch.pairs], filler_rate[batch.words]
            aside = as_filler + as_companion.sum(axis=2)
            odds = head_rate[batch.pairs] * batch.bias / aside[:, :, None]
            # Later rounds square the odds, to pick one head out of words that always come together.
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
    """How good a head the word is before any evidence. Its first letter breaks ties reproducibly."""
    named = likeness(word.text, name_of(hop.relation).content)
    plain = 0.02 if not word.is_content else 1.0 if word.names_kind else 2.0
    return (plain + 4 * named) * (1 + ord(word.text[0]) % 32 / 100)


class Lexicon:
    """Every method gives a share from 0 to 1 of the word's occurrences."""

    def __init__(self, examples: Sequence[Solved]) -> None:
        examples = [example for example in examples if len(example.hops) <= len(example.words) <= MAX_WORDS]
        shares, order = align(examples)
        self._order: list[float] = order.tolist()
        self.seen = Counter(word.text for example in examples for word in example.words)
        self.uses = uses = Counter(hop for example in examples for hop in (*example.hops, *example.tested))
        self._heads: dict[str, dict[tuple[Hop, Voice], float]] = defaultdict(lambda: defaultdict(float))
        self._companions: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        fillers = {word: float(count) for word, count in self.seen.items()}
        self._not_head = dict(fillers)
        for word, hop, head, companion in shares:
            if head > 0.01:
                self._heads[word.text][hop, word.voice] += head
            self._companions[word.text][hop.relation] += companion / (uses[hop] + SMOOTHING)
            self._not_head[word.text] -= head
            fillers[word.text] -= head + companion
        self._filler = {word: max(count, 0) / (len(examples) + SMOOTHING) for word, count in fillers.items()}

    def head(self, word: Word, hop: Hop) -> float:
        heads = {
            key: n for key, n in self._heads.get(word.text, {}).items() if key[0].relation == hop.relation
        }
        # If examples used the word in this voice, their direction counts. Otherwise grammar gives it.
        heard = {taught for taught, voice in heads if voice is word.voice}
        total = sum(
            count
            for (taught, voice), count in heads.items()
            if (taught == hop and hop in heard if heard else _turned(taught, voice, word) == hop)
        )
        return total / self.seen[word.text] if total else 0.0

    def aside(self, word: str, relations: Iterable[str]) -> float:
        """How well the word is accounted for, without a hop of its own, in a plan with these relations."""
        if word not in self.seen:
            return 0.0
        rates, filler = self._companions.get(word, {}), self._filler[word]
        here = filler + max((rates.get(relation, 0.0) for relation in relations), default=0.0)
        best = filler + max(rates.values(), default=0.0)
        return max(self._not_head[word], 0) / self.seen[word] * here / (best + 1e-9)

    def in_order(self, first: Word, second: Word) -> float:
        return self._order[arrangement(first, second)]


def _turned(taught: Hop, voice: Voice, word: Word) -> Hop:
    """The taught hop as `word` means it: "whom does X manage" is the reverse of "who manages X"."""
    then, now = (reads_inverse(taught.relation, word.text, each) for each in (voice, word.voice))
    opposite = voice.opposite is word.voice or (then is taught.inverse and now is (not then))
    return reverse(taught) if opposite else taught
