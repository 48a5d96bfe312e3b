"""Reads HTML: its title, and its visible text under its headings."""

import codecs
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from db_triggers.errors import InputError, first_line
from retrieval.ingest.document import MAX_TITLE, Document
from retrieval.ingest.readers.sections import MAX_HEADING, Section

if TYPE_CHECKING:
    from bs4 import BeautifulSoup
    from bs4.element import PageElement, Tag

_LEVELS = {f"h{level}": level for level in range(1, 7)}
_UNSEEN = {"script", "style", "template", "noscript", "title", "svg", "nav", "iframe"}
_BLOCKS = "p|div|section|article|header|footer|main|aside|blockquote|pre|table|ul|ol|dl|figure|hr"
_LINES = "br|li|tr|dt|dd|caption|figcaption|summary|details|address|option"
_BREAKS = dict.fromkeys([*_BLOCKS.split("|"), *_LEVELS], "\n\n") | dict.fromkeys(_LINES.split("|"), "\n")
# Before and after text whose meaning is in its looks: 10^6 is not 106, and a struck price is not the price.
_MARKS = {"sup": ("^", "")} | dict.fromkeys(("del", "s", "strike"), ("~~", "~~"))
_MAX_SPAN = 50
_CHARSET = re.compile(rb"""<meta[^<>]+charset\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
_SPACES = re.compile(r"\s+")
# Browsers read these labels as their supersets, and pages rely on it.
_SUPERSETS = {"iso8859-1": "cp1252", "gb2312": "gb18030", "gbk": "gb18030"}


def declared_encoding(raw: bytes) -> str | None:
    """The legacy encoding that a <meta> names, if any."""
    match = _CHARSET.search(raw[:4096])
    try:
        name = codecs.lookup(match[1].decode()).name if match else "ascii"
        "a".encode(name)
    except (LookupError, UnicodeError):
        return None
    return None if name.startswith(("utf", "ascii")) else _SUPERSETS.get(name, name)


def read_html(key: str, text: str, fallback_title: str) -> Document:
    soup = _parse(text)
    tags = [tag for name in ("title", "h1") for tag in soup.find_all(name) if not tag.find_parent("svg")]
    titles = (" ".join(tag.get_text().split()) for tag in tags)
    title = next((title for title in titles if 0 < len(title) <= MAX_TITLE), fallback_title)
    return Document(key, title, text.strip(), format="html")


def html_sections(text: str) -> list[Section]:
    sections, level, heading = [], 0, ""
    body: list[str] = []
    for piece in _pieces(_parse(text)):
        if isinstance(piece, str):
            body.append(piece)
        else:
            sections.append(Section(level, heading, "".join(body)))
            (level, heading), body = piece, []
    return [*sections, Section(level, heading, "".join(body))]


def _parse(text: str) -> "BeautifulSoup":
    try:
        from bs4 import BeautifulSoup, ParserRejectedMarkup
    except ImportError:
        raise InputError("Reading HTML needs an extra; run: pip install 'pgfresh[documents]'") from None
    try:
        # The leading tag stops a warning about text that looks like XML, a URL or a file name.
        return BeautifulSoup("<html>" + text, "html.parser")
    except ParserRejectedMarkup as error:
        raise InputError(f"The HTML cannot be parsed ({first_line(error)}); repair its markup.") from None


def _pieces(root: "Tag") -> Iterator[str | tuple[int, str]]:
    """Text and headings in reading order. Unclosed tags nest deeper than recursion would go."""
    from bs4.element import NavigableString, Tag

    stack: list[tuple[PageElement | None, str]] = [(root, "")]
    gap, grid = "", _Grid()
    while stack:
        node, closing = stack.pop()
        gap = _wider(gap, closing)
        if type(node) is NavigableString:
            text = _SPACES.sub(" ", node)
            if words := text.strip():
                yield grid.after(_wider(gap, " " * text.startswith(" "))) + words
                gap = ""
            gap = _wider(gap, " " * text.endswith(" "))
        elif isinstance(node, Tag) and node.name not in _UNSEEN and not node.has_attr("hidden"):
            if heading := _heading(node):
                yield _LEVELS[node.name], heading
                gap, grid = "", _Grid()
            elif node.name == "pre":
                for line_break in node.find_all("br"):
                    line_break.insert_before("\n")
                yield "\n\n" + node.get_text().strip("\n")
                gap = "\n\n"
            else:
                grid.enter(node)
                gap = _wider(gap, _BREAKS.get(node.name, ""))
                stack.append((None, _BREAKS.get(node.name, "")))
                if node.name == "table":
                    stack.append((Tag(name="tr"), ""))  # ends its last row
                children = node.contents
                if children and node.name in _MARKS:
                    before, after = map(NavigableString, _MARKS[node.name])
                    children = [before, *children, after]
                stack.extend((child, "") for child in reversed(children))


class _Grid:
    """Keeps each value of a table in its column, past empty and merged cells."""

    def __init__(self) -> None:
        self._free_from: dict[int, int] = {}  # by column, the first row that no cell above reaches into
        self._row = self._next = self._column = self._written = 0

    def enter(self, tag: "Tag") -> None:
        if tag.name == "table":
            self._free_from.clear()
        elif tag.name == "tr":
            self._row += 1
            self._next = self._column = self._written = 0
        elif tag.name in ("td", "th"):
            while self._free_from.get(self._next, 0) > self._row:
                self._next += 1
            self._column, self._next = self._next, self._next + _span(tag, "colspan")
            below = self._row + _span(tag, "rowspan")
            self._free_from |= dict.fromkeys(range(self._column, self._next), below)

    def after(self, gap: str) -> str:
        """The gap before some text, with a bar for each column since the last text."""
        bars, self._written = "| " * min(self._column - self._written, _MAX_SPAN), self._column
        return _wider(gap, " ") + bars if bars else gap


def _span(cell: "Tag", name: str) -> int:
    digits = re.match(r"\s*[1-9][0-9]{0,3}", str(cell.get(name, "")))
    return min(int(digits[0]), _MAX_SPAN) if digits else 1


def _heading(tag: "Tag") -> str:
    if tag.name not in _LEVELS:
        return ""
    for line_break in tag.find_all("br"):
        line_break.insert_before(" ")
    words = " ".join(tag.get_text().split()).rstrip("¶ ")
    return words if len(words) <= MAX_HEADING else ""


def _wider(*gaps: str) -> str:
    return max(gaps, key=("", " ", "\n", "\n\n").index)
