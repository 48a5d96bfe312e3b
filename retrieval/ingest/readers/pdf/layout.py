"""A PDF's text as it stands on its pages. Distances are in points, from the top left corner."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

# Type that is this much larger than the body's sets a line apart as a heading.
HEADING_SIZE = 1.12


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
    """The wide spaces within it, as between the columns of a table."""
    level: int = 0
    """Of the heading that it is, if any."""


@dataclass
class Page:
    lines: list[Line]
    """In reading order."""
    height: float
    filled_in: Sequence[str] = ()
    """The values of its form fields, and text that was typed onto it."""


class Bookmark(NamedTuple):
    level: int
    title: str
    page: int
    top: float | None


def body_size(pages: Sequence[Page]) -> float:
    """The size in which most of the text is set."""
    sizes: Counter[float] = Counter()
    for page in pages:
        for line in page.lines:
            sizes[line.size] += len(line.text)
    return max(sizes, key=sizes.__getitem__, default=0.0)


def squeezed(text: str) -> str:
    """Without the differences of case, spacing and punctuation between two settings of one title."""
    return "".join(filter(str.isalnum, text)).casefold()
