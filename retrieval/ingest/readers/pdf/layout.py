"""A PDF's text as it stands on its pages. Distances are in points, from the top left corner."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

# Type that is this much larger than the body's sets a line apart as a heading.
HEADING_SIZE = 1.12
# The row of dots in a table of contents.
LEADER = re.compile(r"(?:\. ?){6,}+")


@dataclass(eq=False)
class Line:
    text: str
    page: int
    left: float
    right: float
    top: float
    bottom: float
    size: float
    gaps: Sequence[tuple[float, float]] = ()
    """The wide spaces within it, as between the columns of a table. Each is a tab in its text."""
    level: int = 0
    """Of the heading that it is, if any."""
    is_sideways: bool = False
    """Whether it runs across the page's other text, as a stamp or a watermark does. Its size is then 0."""

    def cells(self) -> list[tuple[str, float, float]]:
        """The stretches of text between its gaps, each with its left and right edge."""
        edges = [self.left, *(edge for gap in self.gaps for edge in gap), self.right]
        return list(zip(self.text.split("\t"), edges[::2], edges[1::2], strict=True))


@dataclass
class Page:
    lines: list[Line]
    """In reading order."""
    height: float
    beside: Sequence[str] = ()
    """The values of its form fields, text that was typed onto it, and stamps in its margins."""


class Bookmark(NamedTuple):
    level: int
    title: str
    page: int
    top: float | None


def mended(pieces: Iterable[Line]) -> list[Line]:
    """PDFium may break a line after raised text or between cells, though it goes on at the same height."""
    lines: list[list[Line]] = []
    for piece in pieces:
        last = lines[-1][-1] if lines else None
        if (
            last
            and piece.size
            and abs(piece.bottom - last.bottom) < last.size / 2
            and piece.left > last.right - 1
        ):
            lines[-1].append(piece)
        else:
            lines.append([piece])
    return [line[0] if len(line) == 1 else _side_by_side(line) for line in lines]


def _side_by_side(pieces: Sequence[Line]) -> Line:
    main = max(pieces, key=lambda piece: len(piece.text))
    parts, gaps = [pieces[0].text], list(pieces[0].gaps)
    for before, piece in pairwise(pieces):
        if (space := piece.left - before.right) > main.size:
            gaps.append((before.right, piece.left))
        parts += "\t" if space > main.size else " ", piece.text
        gaps += piece.gaps
    return replace(main, text="".join(parts), left=pieces[0].left, right=pieces[-1].right, gaps=gaps)


def body_size(pages: Sequence[Page]) -> float:
    """The size in which most of the text is set."""
    sizes: Counter[float] = Counter()
    for page in pages:
        for line in page.lines:
            sizes[line.size] += 0 if line.is_sideways else len(line.text)
    return max(sizes, key=sizes.__getitem__, default=0.0)


def squeezed(text: str) -> str:
    """Without the differences of case, spacing and punctuation between two settings of one title."""
    return "".join(filter(str.isalnum, text)).casefold()
