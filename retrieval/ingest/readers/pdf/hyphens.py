"""Joins the words that a line's end has broken, and keeps the hyphens that belong to their words."""

import re
from collections.abc import Sequence
from itertools import pairwise

from retrieval.ingest.readers.pdf.layout import Line

_HYPHENS = "-\xad\u2010"
_WORD = re.compile(r"(?<![\w-])[^\W\d_]++(?:-[^\W\d_]++)*+(?!-$)", re.MULTILINE)
_BROKEN = re.compile(rf"(?<![^\W_])([^\W_]++)([{_HYPHENS}])\n([^\W_]+)")
# These begin a compound far more often than they are the first syllable of a word.
_COMPOUNDING = {"cross", "half", "non", "self", "well"}
# Footnotes may stand between a word's two halves, when it is broken across pages.
_MAX_LINES_BETWEEN = 20


def join_broken_words(lines: Sequence[Line]) -> None:
    """Moves the rest of each broken word up to its start, which may leave a line empty."""
    spelling = _Spelling("\n".join(line.text for line in lines))
    for at, line in enumerate(lines):
        following = iter(lines[at + 1 : at + _MAX_LINES_BETWEEN])
        while not line.level and not line.is_sideways and _is_broken(line.text):
            rest = next((other for other in following if other.size > line.size * 0.9), None)
            if rest is None or rest.level or not rest.text[:1].isalnum() or _is_other_cell(line, rest):
                break
            word = rest.text.split(maxsplit=1)[0]
            line.text, rest.text = f"{line.text}\n{word}", rest.text[len(word) :].lstrip(" ")
            if rest.text:
                break
        if "\n" in line.text:
            line.text = _BROKEN.sub(spelling.joined, line.text).replace("\n", " ")


def _is_broken(text: str) -> bool:
    return len(text) > 1 and text[-1] in _HYPHENS and text[-2].isalnum()


def _is_other_cell(line: Line, rest: Line) -> bool:
    """Whether `rest` starts a table's next row, rather than going on with the cell that ends `line`."""
    return bool(line.gaps and rest.gaps) and abs(line.gaps[-1][1] - rest.gaps[-1][1]) < 1


class _Spelling:
    """The document itself is the dictionary, so this works in any language."""

    def __init__(self, text: str) -> None:
        self._words = set(_WORD.findall(_BROKEN.sub("", text).lower()))
        compounds = [word.split("-") for word in self._words if "-" in word]
        self._pairs = {pair for parts in compounds for pair in pairwise(parts)}

    def joined(self, match: re.Match[str]) -> str:
        first, hyphen, second = match.groups()
        within_compound = match.string[match.start() - 1 : match.start()] == "-"
        keeps_hyphen = hyphen != "\xad" and self._is_compound(first, second, within_compound=within_compound)
        return f"{first}-{second}" if keeps_hyphen else first + second

    def _is_compound(self, first: str, second: str, *, within_compound: bool) -> bool:
        if not (first[-1].isalpha() and second[0].isalpha()):
            return True
        halves = first.lower(), second.lower()
        if "".join(halves) in self._words:
            return False
        return (
            halves in self._pairs
            or first[-1].isupper() != second[0].isupper()
            or (halves[0] in _COMPOUNDING and len(second) > 3)
            or all(half in self._words and (len(half) > 3 or within_compound) for half in halves)
        )
