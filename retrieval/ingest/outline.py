"""What every format is reduced to before it is cut: headings, prose and tables, in reading order."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from retrieval.ingest.document import MAX_TITLE, Document, storable

# Anything longer is prose that was marked up as a heading, and would crowd every chunk under it.
MAX_HEADING = 300

# What programs store as the title when nobody has given one.
_PLACEHOLDER_TITLE = re.compile(
    r"\W*(untitled( \w+)?|no title|title|unknown|unspecified|anonymous|none|null|(new |word )?document"
    r"|(powerpoint )?presentation|slide|book|sheet|layout|print|sans titre|sin título|senza titolo|sem título"
    r"|unbenannt|ohne titel|dokument|documento|powerpoint-präsentation|présentation powerpoint|без названия"
    r"|документ|無題|无标题|未命名|新規文書|제목 없음)?[\s_-]*\d{0,2}\W*"
    r"|microsoft (word|powerpoint|excel) - .*"
    r"|.*\.(docx?|xls[xm]?|pptx?|od[tsp]|rtf|pdf|indd|qxd|cdr|psd|dvi|tex|tmp)",
    re.IGNORECASE,
)


class Heading(NamedTuple):
    level: int
    text: str
    page: int | None = None


class Prose(NamedTuple):
    text: str
    page: int | None = None


class Row(NamedTuple):
    text: str
    cells: Sequence[str]
    page: int | None = None

    @classmethod
    def of(cls, cells: Sequence[str], page: int | None = None) -> Self:
        """Bars keep each value in its column, past empty cells."""
        last = max((at for at, cell in enumerate(cells) if cell), default=-1)
        return cls(" ".join(" | ".join(cells[: last + 1]).split()), cells, page)


class Table(NamedTuple):
    header: Row
    rows: Sequence[Row]
    caption: str = ""

    @property
    def text(self) -> str:
        return "\n".join(filter(None, [self.caption, self.header.text, *(row.text for row in self.rows)]))

    @property
    def page(self) -> int | None:
        return self.rows[0].page


Block = Heading | Prose | Table


@dataclass
class Outline:
    blocks: list[Block] = field(default_factory=list)
    title: str = ""
    links: list[str] = field(default_factory=list)
    """URLs, as they are written."""
    omissions: list[str] = field(default_factory=list)
    """A sentence on each thing that the file shows and that could not be read."""


@dataclass(frozen=True, kw_only=True)
class OutlinedDocument(Document):
    """A document whose reader has found its structure already, as its text alone would not show it."""

    outline: Outline = field(repr=False, hash=False)

    @classmethod
    def of(cls, key: str, outline: Outline, fallback_title: str) -> Self:
        title = outline.title if 0 < len(outline.title.strip()) <= MAX_TITLE else fallback_title
        return cls(key, title, "\n\n".join(b.text for b in outline.blocks), format="text", outline=outline)


def stored_title(title: str) -> str:
    """The title in a file's properties, or none if it is a placeholder such as `untitled`."""
    return "" if len(title) > MAX_TITLE or _PLACEHOLDER_TITLE.fullmatch(title.strip()) else title


def heading_or_prose(level: int, text: str, page: int | None = None) -> Heading | Prose:
    words = " ".join(text.split())
    return Heading(level, words, page) if 0 < len(words) <= MAX_HEADING else Prose(text, page)


def searchable(text: str) -> str:
    """Without the soft hyphens and no-break spaces that a reader cannot see, but that change its words."""
    return storable(text).replace("\xad", "").replace("\xa0", " ")


def numbered(noun: str, numbers: Sequence[int]) -> str:
    """Such as `pages 2-4, 7`, from ascending numbers."""
    spans: list[list[int]] = []
    for number in numbers:
        if spans and spans[-1][1] == number - 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    listed = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)
    return f"{noun}{'s' * (len(numbers) > 1)} {listed}"
