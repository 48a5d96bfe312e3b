"""Reads Markdown: its title, its headings and its tables. Prose keeps its source text."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate

from markdown_it import MarkdownIt
from markdown_it.token import Token

from retrieval.ingest.document import Document, storable
from retrieval.ingest.outline import MAX_HEADING, Block, Heading, Prose, Row, Table
from retrieval.ingest.readers.markup.embedded_html import MAYBE_MARKUP, without_html
from retrieval.ingest.readers.markup.front_matter import split_front_matter

_BLOCKS = MarkdownIt().disable("inline")
_INLINE = MarkdownIt()
_MAX_HEADING_SOURCE = 20 * MAX_HEADING
_MAYBE_STRUCTURE = re.compile(r"^ {0,3}(#|[=-]+[ \t]*$)|\| *:?-|-:? *\|", re.MULTILINE)
_MAYBE_CODE = re.compile(r"```|~~~|    |\t")
_UNDER_HEADER = re.compile(r"[ \t>]*+(?=.*\|)\|?([ \t]*+:?-++:?[ \t]*+(\||$))++[ \t]*")
_BAR = re.compile(r"(?<!\\)\|")


def read_markdown(key: str, text: str, fallback_title: str) -> Document:
    attributes, body = split_front_matter(text)
    name = next((name for name in attributes if str(name).lower() == "title"), "title")
    title = attributes.pop(name, None)
    if title is None or title == "":
        headings = (block for block in markdown_blocks(storable(body)) if isinstance(block, Heading))
        title = next((text for level, text, _ in headings if level == 1 and text), fallback_title)
    if isinstance(title, int | float):
        title = str(title)
    entity_type = attributes.pop("entity_type", None) or "document"
    return Document(key, title, body.strip("\n").rstrip(), entity_type=entity_type, attributes=attributes)


def markdown_blocks(text: str) -> list[Block]:
    """A heading inside code, a list or a quotation is prose."""
    if MAYBE_MARKUP.search(text):
        text = without_html(text, _code_offsets(text))
    if not _MAYBE_STRUCTURE.search(text):
        return [Prose(text)]
    lines = text.split("\n")
    blocks: list[Block] = []
    done = 0
    for start, end, block in _structure(_BLOCKS.parse(text), lines):
        blocks += Prose("\n".join(lines[done:start])), block
        done = end
    return [*blocks, Prose("\n".join(lines[done:]))]


def _code_offsets(text: str) -> list[range]:
    if not _MAYBE_CODE.search(text):
        return []
    starts = list(accumulate((len(line) + 1 for line in text.split("\n")), initial=0))
    code = (token.map for token in _BLOCKS.parse(text) if token.type in ("fence", "code_block"))
    return [range(starts[first], starts[last]) for first, last in filter(None, code)]


def _structure(tokens: Sequence[Token], lines: Sequence[str]) -> Iterator[tuple[int, int, Block]]:
    """Each heading and table, after the numbers of its first line and of the line that follows it."""
    for at, token in enumerate(tokens):
        if token.type not in ("heading_open", "paragraph_open") or not token.map:
            continue
        start, end = token.map
        # A rule right under a table makes the parser take the table for a heading.
        tables = list(_tables(lines, start, end))
        yield from tables
        source = tokens[at + 1].content
        is_heading = token.type == "heading_open" and token.level == 0 and not tables
        if is_heading and len(source) <= _MAX_HEADING_SOURCE and len(words := _plain(source)) <= MAX_HEADING:
            yield start, end, Heading(int(token.tag[1]), words)


def _tables(lines: Sequence[str], start: int, end: int) -> Iterator[tuple[int, int, Table]]:
    """Found here, as the parser's own rule for tables would make three tokens of every cell."""
    at = start + 1
    while at < end:
        last = at + 1
        if "|" in lines[at - 1] and _UNDER_HEADER.fullmatch(lines[at]):
            while last < end and "|" in lines[last]:
                last += 1
            header = Row(f"{lines[at - 1].rstrip()}\n{lines[at]}", _cells(lines[at - 1]))
            if rows := [Row(line, _cells(line)) for line in lines[at + 1 : last]]:
                yield at - 1, last, Table(header, rows)
        at = last


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in _BAR.split(line.strip(" \t>").removeprefix("|").removesuffix("|"))]


def _plain(source: str) -> str:
    parts = _INLINE.parseInline(source)[0].children or []
    return " ".join("".join(" " if "break" in part.type else part.content for part in parts).split())
