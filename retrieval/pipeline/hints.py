"""Stage 1: what the query says in the knowledge base's own vocabulary. Hints steer; they are no evidence."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache

from retrieval.repo.search import EntityType
from retrieval.schema import DEFAULT_ENTITY_TYPE

# A word, or one character of a script that has no spaces.
_TOKEN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+")


@dataclass(frozen=True, slots=True)
class Hints:
    phrase: str
    terms: frozenset[str]
    """Empty when the caller chose the types, which leaves none to hint at."""
    types: tuple[str, ...] = ()
    witnesses: tuple[int, ...] = ()
    """For each hinted type, an entity that has it."""

    def names_title(self, title: str) -> bool:
        words = tokens(title)
        return len(words) > 1 and f" {' '.join(words)} " in self.phrase

    def names_type(self, name: str, terms: Collection[str]) -> bool:
        return name != DEFAULT_ENTITY_TYPE and bool(terms) and self.terms.issuperset(terms)


def derive(query: str, terms: Iterable[str], types: Iterable[EntityType], *, types_given: bool) -> Hints:
    hints = Hints(f" {' '.join(tokens(query))} ", frozenset(() if types_given else terms))
    named = [kind for kind in types if hints.names_type(kind.name, kind.terms)]
    return Hints(hints.phrase, hints.terms, tuple(k.name for k in named), tuple(k.witness for k in named))


@lru_cache(maxsize=256)
def tokens(text: str) -> tuple[str, ...]:
    return tuple(_TOKEN.findall(unicodedata.normalize("NFKC", text).casefold()))
