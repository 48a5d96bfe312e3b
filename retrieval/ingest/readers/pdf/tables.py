"""Finds the columns of lines that look like a table. If they are in doubt, the lines make no table."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from retrieval.ingest.outline import Row
from retrieval.ingest.readers.pdf.layout import LEADER, Line

MAX_COLUMNS = 50

Span = tuple[float, float]

# How many lines of one row's wrapped cells may stand before the next row.
_MAX_WRAPPED = 3
_NUMBER = re.compile(r"\W*\d[\d\W]*")
_YEARS = re.compile(r"(?:19|20)\d\d(?:\W{1,3}\d{2,4})?\W?")
_DIGIT = re.compile(r"\d")


class Header:
    """A line whose wide spaces may be those between a table's columns."""

    def __init__(self, line: Line) -> None:
        self.line = line
        self._spans = [(left, right) for _, left, right in line.cells()]

    def count_rows(self, lines: Sequence[Line], start: int) -> tuple[int, int]:
        """How many rows follow from `start`, and where the last of them ends."""
        count, end, widest_step = 0, start, 0.0
        for at in range(start, len(lines)):
            line, step = lines[at], lines[at].top - lines[at - 1].top if at else 0
            if line.is_sideways or (count > 1 and abs(step) > max(widest_step * 2.2, line.size * 3)):
                break
            widest_step = max(widest_step, step)
            if self._is_row(line):
                count, end = count + 1, at + 1
            elif count and at - end < _MAX_WRAPPED and self._stays_in_its_column(line):
                # After the last row, a short line in the first column is more likely the next paragraph.
                if end == at and step < line.size * 1.3 and line.left > self._spans[0][1]:
                    end = at + 1
            else:
                break
        return count, end

    def is_a_row_itself(self, above: Line | None) -> bool:
        """Whether it holds values, or the names of the columns start above it."""
        names = self.line.text.split("\t")[1:]
        return any(_NUMBER.fullmatch(name) and not _YEARS.fullmatch(name) for name in names) or bool(
            above and (above.is_sideways or (above.gaps and 0 < self.line.top - above.top < above.size * 2.5))
        )

    def goes_on(self, last: Row, first: Line) -> bool:
        """Whether a page's first line may be of this table, and is not the header of another."""
        return first.text == self.line.text or bool(_DIGIT.search(first.text)) >= bool(
            _DIGIT.search(last.text)
        )

    def table(self, lines: Sequence[Line]) -> tuple[Row, list[Row]] | None:
        """The header and the rows, or None if any value might land under the wrong name."""
        lines = [line for line in lines if line.text != self.line.text]
        columns = _merged((left, right) for line in lines for _, left, right in line.cells())
        names = self.line.text.split("\t")
        if (places := self._places(columns)) is None:
            return None
        if places[:1] == [-1]:
            names, places = ["", *names], [place + 1 for place in places]
        row_step = min((b.top - a.top for a, b in pairwise(lines) if self._is_row(b)), default=0)
        rows: list[Row] = []
        for above, line in pairwise([self.line, *lines]):
            cells = [""] * len(names)
            for text, left, _ in line.cells():
                place = places[max(sum(start <= left for start, _ in columns) - 1, 0)]
                if cells[place]:
                    return None  # Some other cell spans two columns.
                cells[place] = text
            if any(cell and cell == name for cell, name in zip(cells[1:], names[1:], strict=True)):
                return None  # A name that is also a value, such as "Yes", is that of a row.
            is_close = line.top - above.top < row_step * 0.9
            if rows and not self._is_row(line) and _wraps(rows[-1].cells, cells, is_close=is_close):
                cells = [f"{a} {b}".strip() for a, b in zip(rows.pop().cells, cells, strict=True)]
            rows.append(Row.of(cells, line.page))
        return Row.of(names), rows

    def _places(self, columns: Sequence[Span]) -> list[int] | None:
        """For each column of values, the index of its name. Only the first may have none, which is -1."""
        distances = [
            [max(start - right, left - end) for start, end in self._spans] for left, right in columns
        ]
        places = [row.index(min(row)) for row in distances]
        names_above = [sum(distance < 0 for distance in row) for row in distances]
        if places[:2] == [0, 0] and names_above[:2] == [0, 1]:
            places[0], names_above[0] = -1, 1
        is_one_to_one = len(set(places)) == len(places) and max(names_above, default=0) < 2
        # A name with nothing under it may belong to the values beside it, if they stand under no name.
        is_complete = len(set(places) - {-1}) == len(self._spans) or all(names_above)
        return places if is_one_to_one and is_complete else None

    def _stays_in_its_column(self, line: Line) -> bool:
        """As a wrapped cell does, and a caption or a paragraph between two tables does not."""
        starts = [start for start, _ in self._spans[1:]]
        return not any(
            left + line.size < start < right for _, left, right in line.cells() for start in starts
        )

    def _is_row(self, line: Line) -> bool:
        ours, theirs = self.line.gaps, line.gaps[:MAX_COLUMNS]
        aligned = sum(any(left < end and start < right for start, end in theirs) for left, right in ours)
        return aligned * 2 >= len(ours) and not LEADER.search(line.text)


def _merged(spans: Iterable[Span]) -> list[Span]:
    """From left to right, with those that overlap made one."""
    merged: list[Span] = []
    for left, right in sorted(spans):
        if merged and left < merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], right)
        else:
            merged.append((left, right))
    return merged


def _wraps(row: Sequence[str], below: Sequence[str], *, is_close: bool) -> bool:
    """Whether a sparse line goes on with the cells above it. In doubt it is a row, which claims nothing."""
    return all(
        cell
        and not _NUMBER.fullmatch(cell)
        and not _NUMBER.fullmatch(rest)
        and (is_close or rest[0].islower())
        for cell, rest in zip(row, below, strict=True)
        if rest
    )
