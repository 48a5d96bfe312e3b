"""Makes paragraphs and tables of a PDF's lines."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from statistics import median

from retrieval.ingest.outline import Block, Prose, Row, Table, heading_or_prose
from retrieval.ingest.readers.pdf.hyphens import join_broken_words
from retrieval.ingest.readers.pdf.layout import Line, Page

_MIN_TABLE_ROWS = 2
# How many lines of one row's wrapped cells may stand before the next row.
_MAX_WRAPPED = 3
_MAX_COLUMNS = 50
_LIST_ITEM = re.compile(r"(?:[•◦▪‣*–-]|\(?\w{1,3}[.)])\s")
_LEADER = re.compile(r"(?:\. ?){6,}+")
_UNSPACED = re.compile("[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]{2}")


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
        blocks += (Prose(text, number) for text in page.filled_in)
    return blocks


class _OpenTable:
    """Lines whose wide spaces lie below one another. It may go on at the top of the next page."""

    def __init__(self, header: Line) -> None:
        self.header = header
        self.rows: list[Row] = []
        self._columns = [(left, right) for _, left, right in header.cells()]

    def count_rows(self, lines: Sequence[Line], start: int) -> tuple[int, int]:
        """How many rows follow from `start`, and where the last of them ends."""
        count, end = 0, start
        for at in range(start, len(lines)):
            if self._is_row(lines[at]):
                count, end = count + 1, at + 1
            elif count and at - end < _MAX_WRAPPED and self._stays_in_its_column(lines[at]):
                # After the last row, a short line in the first column is more likely the next paragraph.
                is_close = lines[at].top - lines[at - 1].top < lines[at].size * 1.3
                if end == at and is_close and lines[at].left > self._columns[0][1]:
                    end = at + 1
            else:
                break
        return count, end

    def extend(self, lines: Sequence[Line]) -> None:
        for line in lines:
            if line.text == self.header.text:
                continue
            is_wrapped = self.rows and not self._is_row(line)
            row = self.rows.pop() if is_wrapped else Row("", [""] * len(self._columns), line.page)
            cells = list(row.cells)
            for text, left, right in line.cells():
                column = self._column(left, right)
                cells[column] = f"{cells[column]} {text}".strip()
            self.rows.append(Row.of(cells, row.page))

    def _column(self, left: float, right: float) -> int:
        """The first whose name stands above the text, or else the nearest."""
        distances = [max(start - right, left - end, 0) for start, end in self._columns]
        return distances.index(min(distances))

    def _stays_in_its_column(self, line: Line) -> bool:
        """As a wrapped cell does, and a caption or a paragraph between two tables does not."""
        starts = [start for start, _ in self._columns[1:]]
        return not any(
            left + line.size < start < right for _, left, right in line.cells() for start in starts
        )

    def _is_row(self, line: Line) -> bool:
        ours, theirs = self.header.gaps, line.gaps[:_MAX_COLUMNS]
        aligned = sum(any(left < end and start < right for start, end in theirs) for left, right in ours)
        return aligned * 2 >= len(ours) and not _LEADER.search(line.text)


def _add_body(
    blocks: list[Block], lines: Sequence[Line], paragraphs: "_Paragraphs", table: _OpenTable | None
) -> _OpenTable | None:
    """Returns the table that these lines end with, if any. `table` is the one before them."""
    done = table.count_rows(lines, 0)[1] if table else 0
    if table:
        table.extend(lines[:done])
    at = done
    while at < len(lines):
        header, at = lines[at], at + 1
        if (
            not 0 < len(header.gaps) < _MAX_COLUMNS
            or _LIST_ITEM.match(header.text)
            or _LEADER.search(header.text)
        ):
            continue
        candidate = _OpenTable(header)
        count, end = candidate.count_rows(lines, at)
        if count >= _MIN_TABLE_ROWS and lines[at].text != header.text:
            table = candidate
            table.extend(lines[at:end])
            blocks += *paragraphs.of(lines[done : at - 1]), Table(Row.of(header.text.split("\t")), table.rows)
            at = done = end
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
            parts.append(_LEADER.sub("… ", line.text).replace("\t", " "))
            if following is None or following.top - line.top > self._step * 1.2:
                yield Prose("".join(parts), line.page)
                parts = []
            else:
                parts.append(self._between(line, following))

    def _between(self, line: Line, following: Line) -> str:
        wraps = line.right - line.left > self._width * 0.8 and not _LEADER.search(line.text)
        if not wraps or (line.gaps and following.gaps) or _LIST_ITEM.match(following.text):
            return "\n"
        return "" if _UNSPACED.match(line.text[-1] + following.text[0]) else " "
