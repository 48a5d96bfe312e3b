"""What the query says in the knowledge base's own vocabulary. Hints steer; they are no evidence."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache

from retrieval.folding import fold

# A word, or one character of a script that has no spaces.
_TOKEN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+")


@dataclass(frozen=True, slots=True)
class Hints:
    phrase: str
    terms: frozenset[str]
    """Empty when the caller chose the types, which leaves none to hint at."""

    def names_title(self, title: str) -> bool:
        words = tokens(title)
        return len(words) > 1 and f" {' '.join(words)} " in self.phrase

    def names_type(self, type_terms: Collection[str]) -> bool:
        return bool(type_terms) and self.terms.issuperset(type_terms)


def derive(query: str, terms: Iterable[str], *, types_given: bool) -> Hints:
    return Hints(f" {' '.join(tokens(query))} ", frozenset(() if types_given else terms))


@lru_cache(maxsize=256)
def tokens(text: str) -> tuple[str, ...]:
    return tuple(_TOKEN.findall(fold(text)))
