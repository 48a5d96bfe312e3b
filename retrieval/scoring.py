"""The score of a passage for a query. It is defined here alone: SQL only proposes candidates.

A score depends on the query, the passage and the statistics snapshot, and never on other results.
That is what lets a cached search be proved unaffected by a write.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from db_triggers.errors import InputError

Vector = NDArray[np.float32]

K1 = 1.2
B = 0.75
# For a corpus with no statistics yet.
DEFAULT_MEAN_LENGTH = 80.0
DEFAULT_MIN_SIMILARITY = 0.3
# Scores are rounded, so that the order of floating-point operations cannot show in a result.
DIGITS = 6


@dataclass(frozen=True, slots=True)
class Weights:
    """How much words and meaning each count."""

    lexical: float = 0.4
    dense: float = 0.6

    def __post_init__(self) -> None:
        if not (0 <= self.lexical < math.inf and 0 <= self.dense < math.inf and self.lexical + self.dense):
            raise InputError(f"Weights must not be negative, nor both zero: {self!r}.")


WORDS_ONLY = Weights(1.0, 0.0)


def idf(passages: int, containing: int) -> float:
    return math.log(1 + (max(passages - containing, 0) + 0.5) / (containing + 0.5))


def cosines(rows: NDArray[np.floating[Any]], columns: Vector) -> NDArray[np.float64]:
    """Between vectors of length one or zero. Opposite meaning counts as none."""
    return np.clip(rows.astype(np.float64, copy=False) @ columns.astype(np.float64).T, 0, 1)


@dataclass(frozen=True, slots=True)
class PassageScorer:
    """One query, ready to score any passage."""

    shares: Mapping[str, float]
    """Each query term's weighted IDF, over the sum of them all."""
    mean_length: float
    vector: Vector | None
    weights: Weights
    min_similarity: float

    def words(self, counts: Mapping[str, int], length: int) -> float:
        """BM25 over the sum of the IDFs: 1 for each term once in a passage of mean length."""
        damping = K1 * (1 - B + B * length / self.mean_length)
        total = 0.0
        for term, share in self.shares.items():
            if count := counts.get(term):
                total += share * count / (count + damping)
        # The shares add up to more than one while the index is in two languages.
        return min(total, 1) * (K1 + 1)

    def score(self, counts: Mapping[str, int], length: int, cosine: float) -> float | None:
        """From 0 to 1, or `None` if the passage is not relevant.

        It never falls as counts or the cosine rise, or as the length falls.
        """
        weights = self.weights
        words = weights.lexical * self.words(counts, length) if counts else 0.0
        if not words and not (weights.dense and cosine > 0 and cosine >= self.min_similarity):
            return None
        highest = weights.lexical * (K1 + 1) + weights.dense
        return round((words + weights.dense * cosine) / highest, DIGITS)
