"""Whether a passage is likely to answer the query at all, which its rank cannot tell. No I/O.

A score compares passages with each other. Support compares one with what chance would give: how much of
the query it has, how rare those words are, and how much closer its meaning is than unrelated text's.
"""

from collections.abc import Iterable
from dataclasses import replace

from retrieval.repo.search import Corpus, Features
from retrieval.scoring import PassageScorer, idf
from retrieval.search.candidates import shares

ENOUGH = 0.65
# In a small corpus most words are missing by chance, so rarity is judged as if there were more passages.
IMAGINED_PASSAGES = 100
# A long question seldom has most of its words in one passage, so each rare word also counts by itself.
EACH_RARE_WORD = 0.1
# However often a passage repeats a word, that must not make up for the words that it lacks.
MOST_FOR_A_WORD = 1.5
# Meaning counts from the first cosine, and is enough by itself at the second.
MEANING_FROM, MEANING_ENOUGH = 0.35, 0.51
# Below this cosine the model takes the shared words for a coincidence, and the shortfall counts against them.
COINCIDENCE = 0.3


class Support:
    def __init__(self, corpus: Corpus, scorer: PassageScorer) -> None:
        passages, terms = corpus.passages + IMAGINED_PASSAGES, corpus.terms
        self._scorer = replace(scorer, shares=shares(corpus, passages))
        self._rarity = {
            text: terms[text].weight * idf(passages, terms[text].passages) / idf(passages, 1)
            for text in self._scorer.shares
        }

    def share(self, terms: Iterable[str]) -> float:
        """How much of the query these terms are."""
        return sum(self._scorer.shares.get(term, 0) for term in terms)

    def by_words(self, passage: Features) -> float:
        # BM25 favours short passages, but being short makes one no likelier to hold an answer.
        length = max(passage.length, round(self._scorer.mean_length))
        total = 0.0
        for term, count in passage.counts.items():
            if share := self._scorer.shares.get(term):
                total += min(self._scorer.words({term: count}, length), MOST_FOR_A_WORD * share)
                total += EACH_RARE_WORD * self._rarity[term]
        return total

    def doubt(self, passage: Features, cosine: float) -> float:
        """Nothing unless a model has read both the query and the passage."""
        read = self._scorer.vector is not None and passage.vector is not None and passage.vector.any()
        return max(0, COINCIDENCE - cosine) if read else 0


def beyond_chance(cosine: float, unrelated: float) -> float:
    """`unrelated` is the cosine that the model gives texts that have nothing to do with each other."""
    return (cosine - unrelated) / (1 - unrelated) if unrelated < 1 else 0


def by_meaning(cosine: float, unrelated: float) -> float:
    return ENOUGH * max(0, beyond_chance(cosine, unrelated) - MEANING_FROM) / (MEANING_ENOUGH - MEANING_FROM)
