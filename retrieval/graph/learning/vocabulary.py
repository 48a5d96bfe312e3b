"""Maps the rare words of a question onto those that the examples use. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from retrieval.graph.language.words import FUNCTION_WORDS, TOPIC, same_stem

# A word is taken for a compound if a part of it is this many times as common as the whole.
COMPOUND_RATIO = 5


class Vocabulary:
    """Maps a compound to its parts, and an inflection to a known form."""

    def __init__(self, questions: Iterable[Sequence[str]], is_name: Callable[[str], bool]) -> None:
        whole = Counter(token for tokens in questions for token in tokens)
        self._parts = {word: [word] if is_name(word) else _parts(word, whole) for word in whole}
        self._known: dict[str, set[str]] = defaultdict(set)
        for parts in self._parts.values():
            for part in parts:
                self._known[part[:3]].add(part)

    def resolve(self, tokens: Iterable[str], is_name: Callable[[str], bool]) -> list[str]:
        """The tokens as known words. A compound's first part applies first, so it goes nearest the topic."""
        resolved: list[str] = []
        for token in tokens:
            parts = self._parts.get(token) or self._guess(token, is_name)
            resolved += parts if TOPIC in resolved else reversed(parts)
        return resolved

    def starting_like(self, word: str) -> set[str]:
        return self._known.get(word[:3], set()) - FUNCTION_WORDS

    def _guess(self, word: str, is_name: Callable[[str], bool]) -> list[str]:
        if word in FUNCTION_WORDS or self._knows(word) or is_name(word):
            return [word]
        if form := min((known for known in self.starting_like(word) if same_stem(word, known)), default=None):
            return [form]
        return next((parts for parts in _cuts(word) if all(map(self._knows, parts))), [word])

    def _knows(self, word: str) -> bool:
        return word in self._known.get(word[:3], ())


def _cuts(word: str) -> list[list[str]]:
    cuts = ([word[:at], word[at:]] for at in range(4, len(word) - 2)) if word.isalpha() else ()
    return [parts for parts in cuts if FUNCTION_WORDS.isdisjoint(parts) and not same_stem(word, parts[0])]


def _parts(word: str, counts: Counter[str]) -> list[str]:
    def commonest(parts: list[str]) -> int:
        return max(counts[part] for part in parts)

    best = max(_cuts(word), key=commonest, default=[word])
    return best if commonest(best) >= COMPOUND_RATIO * counts[word] else [word]
