"""Finds where a question names entities. It chooses among the spans that the database matched. No I/O."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from db_triggers.errors import InputError
from retrieval.filters import UNSTORABLE
from retrieval.graph.language.words import CJK, FUNCTION_WORDS, TOPIC, VALUE, split

MAX_CHARACTERS = 4000
MAX_PIECES = 200
MAX_NAME_PIECES = 40
MAX_MENTIONS = 6

_PIECE = re.compile(rf"[{CJK}]|(?:(?<!\S)-(?=\d))?[^\W{CJK}]+|[^\s.,-]")
# In "Henry I" and "plan a" the letter belongs to the name, so "Henry" and "plan" must not match.
_NAME_GOES_ON = re.compile(r" (?:[AI]\b|[ai] ?(?:[?.!]|['’]s\b|$))")
_FIRST_NAME = re.compile(rf"(?<![\w-])[^\W\d_{CJK}]{{2,}}(?:-[^\W\d_]+)*(?!\w)")
_MARKS = str.maketrans(TOPIC + VALUE, "  ")

Span = tuple[int, int]


class Mention(NamedTuple):
    start: int
    end: int
    entity: str

    def overlaps(self, other: "Mention") -> bool:
        return self.start < other.end and other.start < self.end


def clean(text: str) -> str:
    if not isinstance(text, str):
        raise InputError(f"A question must be a string, not {type(text).__name__}.")
    if len(text) > MAX_CHARACTERS or len(_PIECE.findall(text)) > MAX_PIECES:
        raise InputError(
            f"A question may have {MAX_PIECES} words and {MAX_CHARACTERS:,} characters. Shorten it."
        )
    return " ".join(UNSTORABLE.sub(" ", text).translate(_MARKS).split())


def spans(text: str) -> list[Span]:
    pieces = [match.span() for match in _PIECE.finditer(text)]
    return [
        (start, end) for at, (start, _) in enumerate(pieces) for _, end in pieces[at : at + MAX_NAME_PIECES]
    ]


def possible_first_names(text: str, whole: Iterable[Mention]) -> list[Span]:
    """The words outside whole names. Beside such a name, only those with a capital are worth looking up."""
    names = [mention for mention in whole if not is_grammar(text, mention)]
    words = (Mention(match.start(), match.end(), match[0]) for match in _FIRST_NAME.finditer(text))
    return [
        (word.start, word.end)
        for word in words
        if not is_grammar(text, word)
        and not any(map(word.overlaps, names))
        and (not names or not word.entity.islower())
    ]


def choose(text: str, matches: Iterable[Mention]) -> list[Mention]:
    """The longest matches, likeliest first. One inside another stays if it alone is typed as stored."""
    by_span: dict[Span, list[Mention]] = defaultdict(list)
    for mention in matches:
        if not _NAME_GOES_ON.match(text, mention.end):
            by_span[mention.start, mention.end].append(mention)
    closest = [
        mention
        for rivals in by_span.values()
        for mention in rivals
        if closeness(text, mention) == max(closeness(text, rival) for rival in rivals)
    ]

    def swallowed(inner: Mention) -> bool:
        return any(
            outer.start <= inner.start
            and inner.end <= outer.end
            and outer[:2] != inner[:2]
            and not closeness(text, outer) < _SAME_CASE <= closeness(text, inner)
            for outer in closest
        )

    def rank(mention: Mention) -> tuple[bool, int, Mention]:
        return is_grammar(text, mention), mention.start - mention.end, mention

    return sorted((mention for mention in closest if not swallowed(mention)), key=rank)[:MAX_MENTIONS]


_SAME_CASE = 2


def closeness(text: str, mention: Mention) -> int:
    """3 if the name is typed as stored, 2 if only underscores differ, 1 if case does too, else 0."""
    typed, stored = text[mention.start : mention.end], mention.entity
    if typed == stored:
        return 3
    typed, stored = (name.replace("_", " ").strip(" .") for name in (typed, stored))
    return _SAME_CASE if typed == stored else int(typed.casefold() == stored.casefold())


def is_grammar(text: str, mention: Mention) -> bool:
    """Whether the mention has only function words, such as "who", and so is probably not a name."""
    return all(word in FUNCTION_WORDS for word in split(text[mention.start : mention.end]))


def template(text: str, topic: Mention, values: Iterable[Mention] = ()) -> str:
    for mention in sorted({topic, *values}, reverse=True):
        text = f"{text[: mention.start]} {TOPIC if mention == topic else VALUE}{text[mention.end :]}"
    return text
