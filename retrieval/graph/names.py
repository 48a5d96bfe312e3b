"""What a relation's own name says: which words match it, and in which direction they read it. No I/O."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from retrieval.graph.reading import Voice
from retrieval.graph.words import PREPOSITIONS, name_of, same_stem
from retrieval.scoring import Vector

INFLECTED = 0.6
OTHER_PREPOSITION = 0.8
_DIRECTING = PREPOSITIONS - {"of", "by"}
# The embedder's word for a relation must be this alike, and nearly as alike as any other relation.
MIN_COSINE = 0.55
MAX_COSINE_GAP = 0.03


def likeness(word: str, others: Collection[str]) -> float:
    return 1.0 if word in others else INFLECTED * any(same_stem(word, other) for other in others)


def coverage(relation: str, question: Collection[str]) -> float:
    """How much of the name the question has."""
    content = name_of(relation).content
    return sum(likeness(word, question) > 0 for word in content) / len(content) if content else 0.0


def agreement(relation: str, following: Sequence[str]) -> float:
    """Whether the words after a verb go on as the name does. `flies_from` does not answer "flies to"."""
    own = name_of(relation).words[-1:]
    said = [word for word in following if word in _DIRECTING][:1]
    if not own or own[0] not in _DIRECTING or not said or said[0] == own[0]:
        return 1.0
    pair = {said[0], own[0]}
    return 0.0 if "from" in pair and pair & {"to", "into"} else OTHER_PREPOSITION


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
