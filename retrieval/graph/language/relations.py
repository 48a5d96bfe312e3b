"""What a relation's own name says: which words match it, and in which direction they read it. No I/O."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from retrieval.graph.language.parsing import Voice
from retrieval.graph.language.words import FUNCTION_WORDS, GLUE, PREPOSITIONS, same_stem, split
from retrieval.scoring import Vector

INFLECTED = 0.6
OTHER_PREPOSITION = 0.8
_DIRECTING = PREPOSITIONS - {"of", "by"}
# A word is a synonym of a relation if their cosine is this high, and this close to the best relation's.
MIN_COSINE = 0.55
MAX_COSINE_GAP = 0.03

_DOER = re.compile(r"(?:[eo]r|(?<!m)ent|ant)s?$")
_DERIVED_NOUN = re.compile(r"(?:ment|ion|ship|[ae]nc(?:e|y|ie)|...ee)s?$")
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_NAMESPACE = re.compile(r"__|[/#:]|\.(?=\w)")


class Name(NamedTuple):
    """A relation's name: /film/film/directedBy has the words `directed by`, in the namespace `film`."""

    words: tuple[str, ...]
    content: tuple[str, ...]
    namespace: tuple[str, ...]

    @property
    def label(self) -> str:
        return " ".join(self.words)


@lru_cache(maxsize=8192)
def name_of(relation: str) -> Name:
    parts = [words for part in _NAMESPACE.split(_CAMEL.sub(" ", relation[-500:])) if (words := split(part))]
    *outer, words = parts or [[]]
    content = [word for word in words if word not in FUNCTION_WORDS] or [w for w in words if w not in GLUE]
    namespace = (word for part in outer for word in part if word not in FUNCTION_WORDS)
    return Name(tuple(words), tuple(content), tuple(namespace))


def likeness(word: str, others: Collection[str]) -> float:
    return 1.0 if word in others else INFLECTED * any(same_stem(word, other) for other in others)


def coverage(relation: str, question: Collection[str]) -> float:
    """The share of the words of the relation's name that occur in the question."""
    content = name_of(relation).content
    return sum(likeness(word, question) > 0 for word in content) / len(content) if content else 0.0


def agreement(relation: str, following: Sequence[str]) -> float:
    """How well the preposition after a verb fits the name's: `flies_from` does not answer "flies to"."""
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
        describes_subject = last == "of" or _names_the_subject(word, name)
    elif last in PREPOSITIONS:
        describes_subject = last != "by"
    elif last.endswith(("er", "or", "ers", "ors")) or name.words[:1] == ("has",):
        describes_subject = False
    elif likeness(word, name.content[:1]) and not last.endswith("ing"):
        describes_subject = True
    else:
        return None
    return describes_subject == (voice in (Voice.NOUN, Voice.ACTIVE))


def _names_the_subject(noun: str, name: Name) -> bool:
    """An owner is the subject of `owns`, and an employee that of `employed_by`."""
    verb = next((word for word in name.content if word[:3] == noun[:3]), None)
    if verb is None or _DERIVED_NOUN.search(verb) or _DOER.search(verb) or name.words[0] == "has":
        return False
    if name.words[-1] == "by":
        return noun.endswith(("ee", "ees"))
    return bool(_DOER.search(noun))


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
        return likeness(word, self.starting_like(word)) > 0

    def starting_like(self, word: str) -> set[str]:
        return self._by_start.get(word[:3], set())

    def labels_with(self, words: set[str]) -> dict[str, float]:
        """The labels that have any of these words, each with the share of it that they make up."""
        names = (name_of(relation) for relation in self.relations)
        return {n.label: len(held) / len(n.content) for n in names if (held := words.intersection(n.content))}


def nearest_labels(vector: Vector, labels: Sequence[str], vectors: Mapping[str, Vector]) -> dict[str, float]:
    """The labels that a word may be a synonym of, with their cosines."""
    cosines = np.array([vectors[label] @ vector for label in labels])
    least = max(MIN_COSINE, cosines.max(initial=0) - MAX_COSINE_GAP)
    return {label: float(cosine) for label, cosine in zip(labels, cosines, strict=True) if cosine >= least}
