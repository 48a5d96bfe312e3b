"""Shortens a passage to the part that matched. No I/O."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from retrieval.folding import fold

ELLIPSIS = "…"
_SENTENCE = re.compile(r".+?(?:[.!?]\s+|[。！？\n]\s*|$)", re.DOTALL)
# A shorter stem counts only at the start of a word, as "art" says nothing about "start".
_DISTINCTIVE = 5


def excerpt(content: str, shares: Mapping[str, float], limit: int) -> str:
    """At most `limit` characters around the most of the query's terms; the start, if there are none."""
    if len(content) <= limit:
        return content
    room = limit - 2 * len(ELLIPSIS)
    pieces = list(_pieces(content, max(1, room // 2)))
    first, last = _densest(pieces, shares, room)
    room -= sum(map(len, pieces[first:last]))
    # What follows a match is the likelier to hold the answer, so it is added first.
    while True:
        before = room
        if last < len(pieces) and len(pieces[last]) <= room:
            room, last = room - len(pieces[last]), last + 1
        if first and len(pieces[first - 1]) <= room:
            room, first = room - len(pieces[first - 1]), first - 1
        if room == before:
            break
    return ELLIPSIS * (first > 0) + "".join(pieces[first:last]).strip() + ELLIPSIS * (last < len(pieces))


def _pieces(content: str, longest: int) -> Iterator[str]:
    """Sentences, of which the long ones are cut between words."""
    for sentence in _SENTENCE.findall(content):
        start = 0
        while len(sentence) - start > longest:
            end = sentence.rfind(" ", start, start + longest) + 1 or start + longest
            yield sentence[start:end]
            start = end
        yield sentence[start:]


def _densest(pieces: list[str], shares: Mapping[str, float], room: int) -> tuple[int, int]:
    """The shortest run of pieces that fits and holds the greatest share of the query, as a slice."""
    patterns = {term: _pattern(term) for term in shares}
    held = [[term for term in shares if patterns[term].search(text)] for text in map(fold, pieces)]
    best, best_slice = (0.0, 0), (0, 0)
    first, length, inside = 0, 0, Counter[str]()
    for last, terms in enumerate(held):
        inside.update(terms)
        length += len(pieces[last])
        while first <= last and (length > room or all(inside[term] > 1 for term in held[first])):
            inside.subtract(held[first])
            first, length = first + 1, length - len(pieces[first])
        merit = sum(share for term, share in shares.items() if inside[term]) if terms else 0, -length
        if merit[0] and merit > best:
            best, best_slice = merit, (first, last + 1)
    return best_slice


def _pattern(term: str) -> re.Pattern[str]:
    # A stem may end in a letter that the word lacks, as "happi" does.
    stem = fold(term.removesuffix("i").removesuffix("e") if len(term) > 3 else term)
    return re.compile(("(?<![a-z])" if len(stem) < _DISTINCTIVE and stem.isascii() else "") + re.escape(stem))
