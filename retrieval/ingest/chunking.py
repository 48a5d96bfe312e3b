"""Cuts a document into chunks along its headings, so that an edit changes few of them."""

import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from semantic_text_splitter import MarkdownSplitter, TextSplitter

from db_triggers.errors import InputError
from retrieval.ingest.cutting import Splitter, cut_prose, cut_table
from retrieval.ingest.document import Document
from retrieval.ingest.outline import Block, Heading, OutlinedDocument, Prose, Row, Table, searchable
from retrieval.ingest.readers.markup.html import read_html
from retrieval.ingest.readers.markup.markdown import markdown_blocks
from retrieval.schema import passage_text

# Raise it when the same document would be cut differently.
_VERSION = 3
_MIN_CHARACTERS = 50

Piece = tuple[str, int | None]
"""Text, and the page on which it starts."""


class Chunk(NamedTuple):
    heading: str
    content: str
    page: int | None = None
    """The page on which it starts, counted from 1."""


@dataclass(frozen=True, kw_only=True)
class ChunkSettings:
    max_characters: int = 1000

    def __post_init__(self) -> None:
        if self.max_characters < _MIN_CHARACTERS:
            raise InputError(f"Chunks of {self.max_characters} characters are too small; use 50 or more.")

    @property
    def fingerprint(self) -> str:
        """Leaves out `fits`: a caller who passes one adds the model's name."""
        return hashlib.sha256(f"{_VERSION} {self.max_characters}".encode()).hexdigest()[:16]


def chunk_document(
    document: Document, settings: ChunkSettings | None = None, *, fits: Callable[[str], bool] | None = None
) -> list[Chunk]:
    """In reading order. A chunk whose `passage_text` fails `fits` is split further."""
    size = (settings or ChunkSettings()).max_characters
    splitter: Splitter = MarkdownSplitter if document.format == "markdown" else TextSplitter

    def overflows(heading: str, content: str) -> bool:
        return (
            fits is not None
            and not fits(passage_text(document.title, heading, content))
            # When the title and heading fill the window, no cut can help.
            and fits(passage_text(document.title, heading, content[:_MIN_CHARACTERS]))
        )

    chunks = [
        Chunk(heading, content, page)
        for heading, blocks in _under_paths(_blocks(document), document.title)
        for content, page in _Body(blocks, splitter, partial(overflows, heading)).pieces(size)
        if content.strip()
    ]
    return chunks if chunks or not document.title else [Chunk("", document.title)]


def _blocks(document: Document) -> Sequence[Block]:
    if isinstance(document, OutlinedDocument):
        return document.outline.blocks
    if document.format == "text":
        return [Prose(document.text)]
    return read_html(document.text).blocks if document.format == "html" else markdown_blocks(document.text)


def _under_paths(blocks: Sequence[Block], title: str) -> list[tuple[str, list[Prose | Table]]]:
    """What stands under each heading, with its path. A heading with nothing under it joins its neighbour."""
    sections: list[tuple[Heading, list[Prose | Table]]] = [(Heading(0, ""), [])]
    for block in blocks:
        if isinstance(block, Heading):
            sections.append((block, []))
        elif (tidied := _tidied(block)).text:
            sections[-1][1].append(tidied)
    bodies: list[tuple[str, list[Prose | Table]]] = []
    strays: list[Prose | Table] = []
    path: list[Heading] = []
    placed: set[str] = set()
    following_levels = [heading.level for heading, _ in sections[1:]] + [0]
    for ((level, text, page), body), following_level in zip(sections, following_levels, strict=True):
        # Every chunk carries the title already.
        heading = Heading(level, "" if level == 1 and text == title else searchable(text), page)
        path = [*(step for step in path if step.level < level), heading]
        names = [step for step in path if step.text]
        if body:
            bodies.append((" > ".join(step.text for step in names), [*strays, *body]))
            strays, placed = [], {step.text for step in names}
        elif following_level <= level:
            unplaced = [Prose(step.text, step.page) for step in names if step.text not in placed]
            (bodies[-1][1] if bodies else strays).extend(unplaced)
            placed.update(prose.text for prose in unplaced if not bodies)
    return bodies or [("", strays)]


def _tidied(block: Prose | Table) -> Prose | Table:
    if isinstance(block, Prose):
        # An editor that trims the ends of lines must not cause the text to be embedded again.
        lines = searchable(block.text).split("\n")
        return Prose("\n".join(line.rstrip() for line in lines).strip("\n"), block.page)
    header, *rows = (
        Row(searchable(row.text).rstrip(), list(map(searchable, row.cells)), row.page)
        for row in (block.header, *block.rows)
    )
    return Table(header, rows, searchable(block.caption))


class _Body:
    """All that stands under one heading. A table shares a chunk with its neighbours only if it fits whole."""

    def __init__(
        self, blocks: Sequence[Prose | Table], splitter: Splitter, overflows: Callable[[str], bool]
    ) -> None:
        self._blocks, self._splitter, self._overflows = blocks, splitter, overflows
        texts = [block.text for block in blocks]
        self._text = "\n\n".join(texts)
        self._starts = list(accumulate((len(text) + 2 for text in texts), initial=0))

    def pieces(self, size: int) -> Iterator[Piece]:
        return self._between(0, len(self._text), size)

    def _between(self, start: int, end: int, size: int) -> Iterator[Piece]:
        for at in range(bisect_left(self._starts, start), bisect_left(self._starts, end)):
            block, block_start, block_end = self._blocks[at], self._starts[at], self._starts[at + 1] - 2
            if isinstance(block, Table) and block_end - block_start > size and block_end <= end:
                yield from self._prose(start, block_start, size)
                yield from self._table(block, size)
                start = block_end
        yield from self._prose(start, end, size)

    def _prose(self, start: int, end: int, size: int) -> Iterator[Piece]:
        for offset, piece in cut_prose(self._text[start:end], size, self._splitter):
            at = start + offset
            if self._overflows(piece):
                yield from self._between(at, at + len(piece), len(piece) * 2 // 3)
            else:
                yield piece, self._blocks[bisect_right(self._starts, at) - 1].page

    def _table(self, table: Table, size: int) -> Iterator[Piece]:
        for part in cut_table(table, size):
            if self._overflows(text := part.text):
                yield from self._table(part, len(text) * 2 // 3)
            else:
                yield text, part.page
