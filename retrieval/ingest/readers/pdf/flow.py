"""Makes paragraphs and tables of a PDF's lines."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from statistics import median
from typing import NamedTuple

from retrieval.ingest.outline import Block, Prose, Row, Table, heading_or_prose
from retrieval.ingest.readers.pdf.hyphens import join_broken_words
from retrieval.ingest.readers.pdf.layout import LEADER, Line, Page
from retrieval.ingest.readers.pdf.tables import MAX_COLUMNS, Header

_MIN_TABLE_ROWS = 2
_LIST_ITEM = re.compile(r"(?:[•◦▪‣✓*–-]|\(?\w{1,3}[.)])\s")
_UNSPACED = re.compile("[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]{2}")


class _OpenTable(NamedTuple):
    """One that may go on at the top of the next page."""

    header: Header
    rows: list[Row]


def flow(pages: Sequence[Page]) -> list[Block]:
    join_broken_words([line for page in pages for line in page.lines])
    blocks: list[Block] = []
    open_table: _OpenTable | None = None
    for number, page in enumerate(pages, 1):
        lines = [line for line in page.lines if line.text]
        paragraphs = _Paragraphs(lines)
        for is_heading, group in groupby(lines, lambda line: line.level > 0):
            if is_heading:
                blocks += (heading_or_prose(line.level, line.text, number) for line in group)
                open_table = None
            else:
                open_table = _add_body(blocks, list(group), paragraphs, open_table)
        blocks += (Prose(text, number) for text in page.beside)
    return blocks


def _add_body(
    blocks: list[Block], lines: Sequence[Line], paragraphs: "_Paragraphs", table: _OpenTable | None
) -> _OpenTable | None:
    """Returns the table that these lines end with, if any. `table` is the one before them."""
    done = 0
    if table and table.header.goes_on(table.rows[-1], lines[0]):
        end = table.header.count_rows(lines, 0)[1]
        if (found := table.header.table(lines[:end])) and len(found[0].cells) == len(table.rows[-1].cells):
            table.rows.extend(found[1])
            done = end
    at = done
    while at < len(lines):
        first, at = lines[at], at + 1
        if not 0 < len(first.gaps) < MAX_COLUMNS or _LIST_ITEM.match(first.text) or LEADER.search(first.text):
            continue
        header = Header(first)
        count, end = header.count_rows(lines, at)
        if count < _MIN_TABLE_ROWS or lines[at].text == first.text:
            continue
        if not header.is_a_row_itself(lines[at - 2] if at - 1 > done else None) and (
            found := header.table(lines[at:end])
        ):
            table = _OpenTable(header, found[1])
            blocks += *paragraphs.of(lines[done : at - 1]), Table(*found)
            done = end
        at = end
    blocks += paragraphs.of(lines[done:])
    return table if done == len(lines) else None


class _Paragraphs:
    """Tells, by the spacing that is usual on one page, where a paragraph ends and where a line only wraps."""

    def __init__(self, lines: Sequence[Line]) -> None:
        steps = [below.top - above.top for above, below in pairwise(lines) if below.top > above.top + 1]
        self._step = median(sorted(steps)[: len(steps) // 2 + 1] or [0])
        self._width = sorted(line.right - line.left for line in lines)[len(lines) * 4 // 5] if lines else 0

    def of(self, lines: Sequence[Line]) -> Iterator[Prose]:
        parts: list[str] = []
        for line, following in zip(lines, [*lines[1:], None], strict=False):
            # Two spaces keep the cells `1 000` and `200` apart, and make no claim to columns.
            is_item = LEADER.search(line.text) or (_LIST_ITEM.match(line.text) and len(line.gaps) == 1)
            parts.append(LEADER.sub("… ", line.text).replace("\t", " " if is_item else "  "))
            if (
                following is None
                or following.is_sideways != line.is_sideways
                or (following.top - line.top > self._step * 1.2 and not line.is_sideways)
            ):
                yield Prose("".join(parts), line.page)
                parts = []
            else:
                parts.append(self._between(line, following))

    def _between(self, line: Line, following: Line) -> str:
        wraps = line.right - line.left > self._width * 0.8 and not LEADER.search(line.text)
        if not wraps or (line.gaps and following.gaps) or _LIST_ITEM.match(following.text):
            return "\n"
        return "" if _UNSPACED.match(line.text[-1] + following.text[0]) else " "
