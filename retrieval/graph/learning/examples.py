"""The plan cache in memory: finds the examples that resemble a question, and picks a varied few. No I/O."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from retrieval.graph.language.parsing import ParsedQuestion, parse
from retrieval.graph.language.relations import Catalog
from retrieval.graph.language.words import split
from retrieval.graph.learning.lexicon import Lexicon, Solved
from retrieval.graph.learning.vocabulary import Vocabulary
from retrieval.graph.plan import Hop, Plan, Triple

EXAMPLES = 5
SHORTLIST = 40

Origin = Literal["taught", "confirmed", "generated"]


class Example(NamedTuple):
    question: str
    template: str
    plan: Plan
    witness: tuple[Triple, ...]
    """The triples of one path that the plan took. While they exist, the plan still leads somewhere."""
    origin: Origin
    id: int = 0
    retired: bool = False


class Pick(NamedTuple):
    example: Example
    relevance: float
    verbatim: bool
    """Whether the example is the same question, word for word, apart from its topic."""


class Index:
    """Relevance is the cosine of words and pairs of words, weighted by rarity, with entities masked."""

    def __init__(self, examples: Iterable[tuple[Example, ParsedQuestion]]) -> None:
        distinct = {(parsed.tokens, e.plan.hops): (e, parsed) for e, parsed in examples}
        self._entries = list(distinct.values())
        self._buckets: dict[tuple[str, ...], list[int]] = defaultdict(list)
        postings: dict[object, list[int]] = defaultdict(list)
        for at, (_, parsed) in enumerate(self._entries):
            self._buckets[parsed.domain, parsed.aspect].append(at)
            self._buckets[parsed.domain,].append(at)
            for feature in _features(parsed):
                postings[feature].append(at)
        self._postings = {feature: np.array(places) for feature, places in postings.items()}
        self._squares = np.zeros(len(self._entries))
        for places in self._postings.values():
            self._squares[places] += self._weight(len(places))

    def _weight(self, holders: int) -> float:
        return math.log(1 + len(self._entries) / (holders + 0.5)) ** 2

    def pick(self, parsed: ParsedQuestion, *, indexed: bool, mmr_lambda: float) -> tuple[str, list[Pick]]:
        """The narrowest level of the index that has enough examples, and the best of those examples."""
        if not self._entries:
            return "none", []
        shared, square = np.zeros(len(self._entries)), 0.0
        for feature in _features(parsed):
            places = self._postings.get(feature, np.zeros(0, int))
            shared[places] += (weight := self._weight(len(places)))
            square += weight
        relevance = shared / np.sqrt(self._squares * square)

        levels = {"aspect": (parsed.domain, parsed.aspect), "domain": (parsed.domain,)} if indexed else {}
        level = next((n for n, key in levels.items() if len(self._buckets.get(key, ())) >= EXAMPLES), "all")
        pool = np.array(self._buckets[levels[level]]) if level in levels else np.arange(len(self._entries))
        shortlist = [
            Pick(self._entries[at][0], float(relevance[at]), self._entries[at][1].tokens == parsed.tokens)
            for at in pool[np.argsort(-relevance[pool], kind="stable")[:SHORTLIST]]
        ]
        return level, diverse(shortlist, mmr_lambda)


def _features(parsed: ParsedQuestion) -> list[object]:
    return list(dict.fromkeys([*parsed.tokens, *pairwise(parsed.tokens)]))


def diverse(shortlist: Sequence[Pick], mmr_lambda: float) -> list[Pick]:
    """Maximal marginal relevance, where two examples are alike as far as their plans are."""
    left = dict.fromkeys(range(len(shortlist)), 0.0)  # position -> likeness to the examples chosen
    chosen: list[Pick] = []
    while left and len(chosen) < EXAMPLES:
        best = max(left, key=lambda at: mmr_lambda * shortlist[at].relevance - (1 - mmr_lambda) * left[at])
        del left[best]
        chosen.append(shortlist[best])
        for at, alike in left.items():
            left[at] = max(alike, _overlap(shortlist[at].example.plan.hops, chosen[-1].example.plan.hops))
    return chosen


def _overlap(a: Sequence[Hop], b: Sequence[Hop]) -> float:
    return sum(x == y for x, y in zip(a, b, strict=False)) / max(len(a), len(b))


class Lessons:
    """All that is learnt from one state of the plan cache. Retired plans teach nothing."""

    def __init__(self, examples: Sequence[Example]) -> None:
        tokens = [split(example.template) for example in examples]
        is_name = Catalog({hop.relation for example in examples for hop in example.plan.hops}).has_word
        self.vocabulary = Vocabulary(tokens, is_name)
        questions = [parse(self.vocabulary.resolve(each, is_name)) for each in tokens]
        everything = list(zip(examples, questions, strict=True))
        live = [(example, parsed) for example, parsed in everything if not example.retired]
        self.index = Index(live)
        self.retired = Index(pair for pair in everything if pair[0].retired)
        self.lexicon = Lexicon(
            [Solved(q.words, e.plan.hops, [test.hop for test in e.plan.constraints]) for e, q in live]
        )
        # Generated plans have random lengths, which say nothing about what people ask.
        self._lengths = Counter(len(e.plan.hops) for e, _ in live if e.origin != "generated")

    def length_chance(self, hops: int) -> float:
        return max(0.1, (self._lengths[hops] + 5) / (max(self._lengths.values(), default=0) + 5))
