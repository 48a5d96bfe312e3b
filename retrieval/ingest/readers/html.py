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
_BREAKS = (
    dict.fromkeys([*_BLOCKS.split("|"), *_LEVELS], "\n\n")
    | dict.fromkeys(_LINES.split("|"), "\n")
    | dict.fromkeys(("td", "th"), " | ")
)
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
    gap = ""
    while stack:
        node, closing = stack.pop()
        gap = _wider(gap, closing)
        if type(node) is NavigableString:
            text = _SPACES.sub(" ", node)
            if words := text.strip():
                yield _wider(gap, " " * text.startswith(" ")) + words
                gap = ""
            gap = _wider(gap, " " * text.endswith(" "))
        elif isinstance(node, Tag) and node.name not in _UNSEEN and not node.has_attr("hidden"):
            if heading := _heading(node):
                yield _LEVELS[node.name], heading
                gap = ""
            elif node.name == "pre":
                for line_break in node.find_all("br"):
                    line_break.insert_before("\n")
                yield "\n\n" + node.get_text().strip("\n")
                gap = "\n\n"
            else:
                gap = _wider(gap, _BREAKS.get(node.name, ""))
                stack.append((None, _BREAKS.get(node.name, "")))
                stack.extend((child, "") for child in reversed(node.contents))


def _heading(tag: "Tag") -> str:
    if tag.name not in _LEVELS:
        return ""
    for line_break in tag.find_all("br"):
        line_break.insert_before(" ")
    words = " ".join(tag.get_text().split()).rstrip("¶ ")
    return words if len(words) <= MAX_HEADING else ""


def _wider(*gaps: str) -> str:
    return max(gaps, key=("", " ", " | ", "\n", "\n\n").index)
