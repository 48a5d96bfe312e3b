"""Makes paragraphs and tables of a PDF's lines."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from statistics import median

from retrieval.ingest.outline import Block, Prose, Row, Table, heading_or_prose
from retrieval.ingest.readers.pdf.hyphens import join_broken_words
from retrieval.ingest.readers.pdf.layout import Line, Page

_MIN_TABLE_ROWS = 4
# How many lines of one row's wrapped cells may stand before the next row.
_MAX_WRAPPED = 3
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

    def count_rows(self, lines: Sequence[Line], start: int) -> tuple[int, int]:
        """How many rows follow from `start`, and where the last of them ends."""
        count, end = 0, start
        for at in range(start, len(lines)):
            if self._is_row(lines[at]):
                count, end = count + 1, at + 1
            elif at - end >= _MAX_WRAPPED or not count:
                break
        return count, end

    def extend(self, lines: Sequence[Line]) -> None:
        for line in lines:
            if line.text == self.header.text:
                continue
            if self._is_row(line):
                self.rows.append(Row(line.text, [line.text], line.page))
            else:
                text = f"{self.rows[-1].text} {line.text}" if self.rows else line.text
                self.rows[-1:] = [Row(text, [text], self.rows[-1].page if self.rows else line.page)]

    def _is_row(self, line: Line) -> bool:
        columns = self.header.gaps
        aligned = sum(
            any(left < end and start < right for start, end in line.gaps[:50]) for left, right in columns[:50]
        )
        return aligned * 2 > len(columns[:50]) and not _LEADER.search(line.text)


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
        if not header.gaps or _LIST_ITEM.match(header.text) or _LEADER.search(header.text):
            continue
        candidate = _OpenTable(header)
        count, end = candidate.count_rows(lines, at)
        if count >= _MIN_TABLE_ROWS and lines[at].text != header.text:
            table = candidate
            table.extend(lines[at:end])
            blocks += *paragraphs.of(lines[done : at - 1]), Table(Row(header.text, [header.text]), table.rows)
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
            parts.append(_LEADER.sub(" … ", line.text))
            if following is None or following.top - line.top > self._step * 1.2:
                yield Prose("".join(parts), line.page)
                parts = []
            else:
                parts.append(self._between(line, following))

    def _between(self, line: Line, following: Line) -> str:
        wraps = line.right - line.left > self._width * 0.8 and not _LEADER.search(line.text)
        if not wraps or _LIST_ITEM.match(following.text):
            return "\n"
        return "" if _UNSPACED.match(line.text[-1] + following.text[0]) else " "
