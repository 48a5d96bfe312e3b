"""Lays out a table's merged cells, and finds its header, whatever the format that it came in."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from db_triggers.errors import InputError
from retrieval.ingest.document import MAX_TEXT
from retrieval.ingest.outline import Prose, Row, Table

# A longer value across several columns is a remark on the row, and is written once.
_MAX_REPEATED = 40
_MAX_HEADER_ROWS = 4
_MAX_SPAN = 100


class Cell(NamedTuple):
    text: str
    columns: int = 1
    rows: int = 1


_EMPTY = Cell("")


class Grids:
    """Makes one document's tables. It counts their text, as a few merged cells can stand for gigabytes."""

    def __init__(self) -> None:
        self._room = MAX_TEXT

    def table(
        self,
        cells: Iterable[Sequence[Cell]],
        *,
        header_rows: int | None = None,
        caption: str = "",
        page: int | None = None,
    ) -> Table | Prose:
        """Unless the format marks `header_rows`, the header is the first row that is not a title."""
        rows = self._laid_out(cells)
        if len(rows) > 2 and _is_title(rows[0]) and not _is_title(rows[1]):
            caption = " ".join(filter(None, [caption, rows.pop(0)[0].text]))
            if header_rows:  # If only the title was marked, the header is yet to be found.
                header_rows = header_rows - 1 or None
        if header_rows is None:
            groups_columns = len(rows) > 2 and any(cell.text and cell.columns > 1 for cell in rows[0])
            header_rows = 2 if groups_columns else 1
        if header_rows > _MAX_HEADER_ROWS:
            header_rows = 1
        header = Row.of(_names(rows[:header_rows]), page)
        body = [Row.of(_values(row), page) for row in rows[header_rows:]]
        table = Table(header, body, caption)
        return table if body else Prose(table.text, page)

    def _laid_out(self, cells: Iterable[Sequence[Cell]]) -> list[list[Cell]]:
        """The rows that hold any text, with each merged cell in every place that it covers."""
        rows = []
        above: dict[int, tuple[Cell, int]] = {}  # by column, a cell and the last row that it reaches
        for number, given in enumerate(cells):
            above = {column: (cell, last) for column, (cell, last) in above.items() if last >= number}
            placed = {column: cell for column, (cell, _) in above.items()}
            column = 0
            for text, columns, height in given:
                cell = Cell(" ".join(text.split()), min(columns, _MAX_SPAN), height)
                while column in placed:
                    column += 1
                for _ in range(cell.columns):
                    placed[column] = cell
                    if height > 1:
                        above[column] = cell, number + height - 1
                    column += 1
            row = [placed.get(column, _EMPTY) for column in range(max(placed, default=-1) + 1)]
            self._room -= sum(len(value) + 3 for value in _values(row))
            if self._room < 0:
                raise InputError(f"The tables hold over {MAX_TEXT:,} characters; split the file.")
            if any(cell.text for cell in row):
                rows.append(row)
        return rows


def _is_title(row: Sequence[Cell]) -> bool:
    """Whether one cell spans the whole row."""
    return len(row) > 1 and row[0] is row[-1]


def _names(header: Sequence[Sequence[Cell]]) -> list[str]:
    """A column under `2024` and `Q1` is named `2024 Q1`."""
    columns = zip_longest(*map(_values, header), fillvalue="")
    return [" ".join(dict.fromkeys(filter(None, names))) for names in columns]


def _values(row: Sequence[Cell]) -> list[str]:
    if _is_title(row):
        return [row[0].text]
    return [
        "" if at and cell is row[at - 1] and len(cell.text) > _MAX_REPEATED else cell.text
        for at, cell in enumerate(row)
    ]
