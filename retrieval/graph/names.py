"""What a relation's own name says: which words match it, and in which direction they read it. No I/O."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from retrieval.graph.reading import Voice
from retrieval.graph.words import PREPOSITIONS, name_of, same_stem
from retrieval.scoring import Vector

INFLECTED = 0.6
# The embedder's word for a relation must be this alike, and nearly as alike as any other relation.
MIN_COSINE = 0.55
MAX_COSINE_GAP = 0.03


def likeness(word: str, others: Collection[str]) -> float:
    return 1.0 if word in others else INFLECTED * any(same_stem(word, other) for other in others)


def coverage(relation: str, question: Collection[str]) -> float:
    """How much of the name the question has."""
    content = name_of(relation).content
    return sum(likeness(word, question) > 0 for word in content) / len(content) if content else 0.0


def reads_inverse(relation: str, word: str, voice: Voice) -> bool | None:
    """Whether a word in this voice leads from object to subject. `None` if grammar does not tell."""
    name = name_of(relation)
    last = name.words[-1] if name.words else ""
    if voice is Voice.UNCLEAR:
        return None
    if voice in (Voice.NOUN, Voice.WHOSE):
        describes_subject = last == "of"
    elif last in PREPOSITIONS:
        describes_subject = last != "by"
    elif last.endswith(("er", "or", "ers", "ors")) or name.words[:1] == ("has",):
        describes_subject = False
    elif likeness(word, name.content[:1]) and not last.endswith("ing"):
        describes_subject = True
    else:
        return None
    return describes_subject == (voice in (Voice.NOUN, Voice.ACTIVE))


class Catalog:
    """The graph's relations."""

    def __init__(self, relations: Iterable[str]) -> None:
        self.relations = tuple(sorted(relations))
        self.labels = sorted({name_of(relation).label for relation in self.relations} - {""})
        self._by_start: dict[str, set[str]] = defaultdict(set)
        for relation in self.relations:
            for word in name_of(relation).content:
                self._by_start[word[:3]].add(word)

    def has_word(self, word: str) -> bool:
        return likeness(word, self._by_start.get(word[:3], ())) > 0


def nearest_labels(vector: Vector, labels: Sequence[str], vectors: Mapping[str, Vector]) -> dict[str, float]:
    """The labels that a word may be a synonym of, with their cosines."""
    cosines = np.array([vectors[label] @ vector for label in labels])
    least = max(MIN_COSINE, cosines.max(initial=0) - MAX_COSINE_GAP)
    return {label: float(cosine) for label, cosine in zip(labels, cosines, strict=True) if cosine >= least}
