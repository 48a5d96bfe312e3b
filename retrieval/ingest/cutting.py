"""Cuts prose and tables into pieces of a given size, at places that an edit elsewhere does not move."""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from semantic_text_splitter import MarkdownSplitter, TextSplitter

from retrieval.ingest.outline import Row, Table

T = TypeVar("T")
Splitter = type[MarkdownSplitter] | type[TextSplitter]

_PIECES_PER_RUN = 4
_MAX_PIECES_PER_RUN = 20
_BOUNDARIES = ("\n\n", ".\n", "。", ". ", "\n", " ")
_PARAGRAPH_START = re.compile(r"(?<=\n\n)(?=\S)")
_NO_HEADER = Row("", ())
_BAR = len(" | ")


def cut_prose(text: str, size: int, splitter: Splitter = TextSplitter) -> Iterator[tuple[int, str]]:
    """Each piece with its offset in `text`."""
    start = 0
    for paragraphs in _runs(_PARAGRAPH_START.split(text), str, size):
        for part in _bounded("".join(paragraphs), size * _MAX_PIECES_PER_RUN):
            yield from ((start + at, piece) for at, piece in splitter(size).chunk_indices(part))
            start += len(part)


def cut_table(table: Table, size: int) -> Iterator[Table]:
    """Smaller tables, each with the caption and the header, so that it can be read alone."""
    if len(table.caption) > size // 4:
        yield from _once(table.caption, size, table.page)
        table = Table(table.header, table.rows)
    room = size - len(Table(table.header, (), table.caption).text)
    names = None
    for run in _runs(table.rows, lambda row: row.text, size):
        rows: list[Row] = []
        used = 0
        for row in run:
            if rows and used + len(row.text) >= room:
                yield Table(table.header, rows, table.caption)
                rows, used = [], 0
            if len(row.text) < room:
                rows.append(row)
                used += len(row.text) + 1
                continue
            if names is None:
                names = [name[: size // 6] for name in table.header.cells]
                if names != list(table.header.cells):
                    yield from _once(table.header.text, size, table.page)
            yield from _cut_row(names, row, table.caption, size)
        if rows:
            yield Table(table.header, rows, table.caption)


def _once(text: str, size: int, page: int | None) -> Iterator[Table]:
    """For a caption or a column's name that is too long to repeat."""
    return (Table(_NO_HEADER, [Row.of([piece], page)]) for _, piece in cut_prose(text, size))


def _cut_row(names: Sequence[str], row: Row, caption: str, size: int) -> Iterator[Table]:
    """Cuts a long row between its columns, or within one. Every piece keeps a short first cell."""
    columns = [(names[at] if at < len(names) else "", cell) for at, cell in enumerate(row.cells) if cell]

    def length(column: tuple[str, str]) -> int:
        return sum(len(text) + _BAR for text in column)

    def table(chosen: Sequence[tuple[str, str]]) -> Table:
        header, cells = zip(*lead, *chosen, strict=True)
        return Table(Row.of(header), [Row.of(cells, row.page)], caption)

    lead = columns[:1] if len(columns) > 1 and length(columns[0]) <= size // 4 else []
    room = size - len(caption) - sum(map(length, lead))
    chosen: list[tuple[str, str]] = []
    used = 0
    for name, cell in columns[len(lead) :]:
        for _, piece in cut_prose(cell, max(room - length((name, "")), 1)):
            if chosen and used + length((name, piece)) > room:
                yield table(chosen)
                chosen, used = [], 0
            chosen.append((name, piece))
            used += length((name, piece))
    if chosen:
        yield table(chosen)


def _runs(units: Sequence[T], text_of: Callable[[T], str], size: int) -> Iterator[Sequence[T]]:
    """Ends a run after paragraphs or rows chosen by their own content, every few pieces on average.

    Pieces are filled in turn, so an insertion could move every later cut. The ends of runs stay put.
    """
    span, start = size * _PIECES_PER_RUN, 0
    texts = list(map(text_of, units))
    if sum(map(len, texts)) > span:
        for end, text in enumerate(texts, 1):
            if zlib.crc32(text.encode(errors="replace")) % span < len(text):
                yield units[start:end]
                start = end
    yield units[start:]


def _bounded(text: str, limit: int) -> Iterator[str]:
    """The splitter takes quadratic time on a long stretch without breaks."""
    start = 0
    while len(text) - start > limit:
        found = ((text.rfind(mark, start + limit // 2, start + limit), mark) for mark in _BOUNDARIES)
        end = next((at + len(mark) for at, mark in found if at >= 0), start + limit)
        yield text[start:end]
        start = end
    yield text[start:]
