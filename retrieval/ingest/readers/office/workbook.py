"""Reads an Excel workbook: sheets of records as their rows, and all others as tables."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median
from typing import IO, Any
from xml.etree.ElementTree import fromstring, iterparse

from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.cell import range_boundaries

from db_triggers.errors import InputError
from retrieval.ingest.outline import Block, Heading, Outline, Prose, numbered
from retrieval.ingest.readers.delimited import names_records
from retrieval.ingest.readers.grid import Cell, Grids
from retrieval.ingest.readers.office.cells import shown
from retrieval.ingest.readers.office.package import open_package
from retrieval.ingest.readers.unparsed import ReadOptions

MAX_CELLS = 5_000_000

Rows = dict[int, list[str]]
"""The rows that hold anything, by their numbers."""

_NUMERIC = re.compile(r"\W{0,2}\d[\d\W]*")


@dataclass
class _Layout:
    """What openpyxl does not tell of a sheet when it streams it. Rows and columns count from 1."""

    merged: list[tuple[int, int, int, int]] = field(default_factory=list)
    hidden_rows: set[int] = field(default_factory=set)
    hidden_columns: set[int] = field(default_factory=set)
    uncomputed: list[tuple[int, int, int, int]] = field(default_factory=list)
    """Like `merged`, each is a range of cells: left, top, right and bottom."""
    has_drawings: bool = False
    has_comments: bool = False


def read_workbook(raw: bytes, options: ReadOptions) -> tuple[dict[str, Rows], Outline]:
    """The sheets of records by name, and the outline of the others."""
    reader = ExcelReader(open_package(raw), read_only=True, data_only=True, keep_links=False, rich_text=True)
    reader.read()
    is_calculated = _is_calculated(reader.archive.read(reader.parser.workbook_part_name))
    records, outline, grids, room = {}, Outline(), Grids(), MAX_CELLS
    with closing(reader.wb) as workbook:
        for about, relation in reader.parser.find_sheets():
            name = about.name
            if about.state != "visible" or "chartsheet" in relation.Type:
                outline.omissions.append(f"The sheet {name!r} is hidden or is a chart, and was not read.")
                continue
            with reader.archive.open(relation.target) as part:
                layout = _layout(part, is_calculated=is_calculated)
            rows, bold = _rows(workbook[name], room)
            room -= sum(map(len, rows.values()))
            if layout.uncomputed:
                _blank(rows, layout.uncomputed)
                numbers = sorted({top for _, top, _, _ in layout.uncomputed})
                outline.omissions.append(
                    f"Formulas in {numbered('row', numbers[:100])}{' and more' * (len(numbers) > 100)} of "
                    f"{name!r} were never calculated, and are left empty; recalculate the file in a "
                    "spreadsheet program, and save it."
                )
            if names_records(rows.values(), options):
                _fill_merged(rows, layout, across=False)
                records[name] = rows
                continue
            if layout.hidden_rows & rows.keys() or layout.hidden_columns:
                outline.omissions.append(f"The hidden rows or columns of {name!r} were not read.")
            if layout.has_drawings:
                outline.omissions.append(f"The pictures, charts or text boxes of {name!r} were not read.")
            if layout.has_comments:
                outline.omissions.append(f"The comments or form controls of {name!r} were not read.")
            if blocks := [b for part in _parts(rows, layout, bold) for b in _blocks(part, grids)]:
                outline.blocks += Heading(1, name), *blocks
    return records, outline


def _is_calculated(workbook_part: bytes) -> bool:
    """A program that writes formulas without working them out asks Excel to do so on opening the file."""
    settings = fromstring(workbook_part).find("{*}calcPr")
    return settings is None or not (
        settings.get("fullCalcOnLoad") in ("1", "true") or settings.get("calcOnSave") in ("0", "false")
    )


def _layout(part: IO[bytes], *, is_calculated: bool) -> _Layout:
    layout, number = _Layout(), 0
    for _, element in iterparse(part):
        is_hidden = element.get("hidden") in ("1", "true")
        match element.tag.rpartition("}")[2]:
            case "row":
                number = int(float(element.get("r", number + 1)))
                if is_hidden:
                    layout.hidden_rows.add(number)
                for column, cell in enumerate(element, 1):
                    if len(cell) and cell[0].tag.endswith("}f") and _is_uncomputed(cell, is_calculated):
                        # An array formula stands in the first cell of those that it fills.
                        place = cell[0].get("ref") if cell[0].get("t") == "array" else cell.get("r")
                        layout.uncomputed.append(_range(place) if place else (column, number) * 2)
                element.clear()
            case "col" if is_hidden:
                last = min(int(element.get("max", 0)), 16_384)
                layout.hidden_columns.update(range(int(element.get("min", 1)), last + 1))
            case "mergeCell":
                layout.merged.append(_range(element.get("ref", "")))
            case "drawing":
                layout.has_drawings = True
            case "legacyDrawing":
                layout.has_comments = True
    return layout


def _range(reference: str) -> tuple[int, int, int, int]:
    left, top, right, bottom = range_boundaries(reference)
    return left or 1, top or 1, right or 1, bottom or 1


def _is_uncomputed(formula_cell: Any, is_calculated: bool) -> bool:
    """In place of the result, some programs store nothing, and XlsxWriter stores 0."""
    stored = formula_cell.findtext("{*}v")
    if is_calculated:
        return not stored and formula_cell.get("t") != "str"
    return stored in (None, "", "0") and formula_cell.get("t") != "b"


def _blank(rows: Rows, ranges: Sequence[tuple[int, int, int, int]]) -> None:
    last = max(rows, default=0)
    for left, top, right, bottom in ranges:
        for number in filter(rows.__contains__, range(top, min(bottom, last) + 1)):
            row = rows[number]
            row[left - 1 : right] = [""] * len(row[left - 1 : right])
            if not any(row):
                del rows[number]


def _rows(sheet: Any, room: int) -> tuple[Rows, set[int]]:
    """With the rows that follow an empty one in bold."""
    sheet.reset_dimensions()  # Some programs state a wrong size, and openpyxl would stop at it.
    rows: Rows = {}
    bold = set()
    for number, cells in enumerate(sheet.iter_rows(), 1):
        filled = [(at, cell) for at, cell in enumerate(cells) if cell.value is not None]
        texts = {at: text for at, cell in filled if (text := shown(cell.value, cell.number_format))}
        if texts:
            rows[number] = [texts.get(at, "") for at in range(max(texts) + 1)]
            if number - 1 not in rows and filled[0][1].font.b:
                bold.add(number)
            if (room := room - len(rows[number])) < 0:
                raise InputError(f"The workbook has over {MAX_CELLS:,} cells; split it, or save it as CSV.")
    return rows, bold


def _fill_merged(rows: Rows, layout: _Layout, *, across: bool) -> None:
    """Repeats a merged value in each of its rows and, with `across`, above each column that it groups."""
    last = max(rows, default=0)
    for left, top, right, bottom in layout.merged:
        if not (text := "".join(rows.get(top, [])[left - 1 : left])):
            continue
        groups_columns = across and sum(map(bool, rows[top])) > 1
        end = min(right, left + 100) if groups_columns else left
        for row in filter(None, map(rows.get, range(top, min(bottom, last) + 1))):
            row += [""] * (end - len(row))
            row[left - 1 : end] = [text] * (end - left + 1)


def _parts(rows: Rows, layout: _Layout, bold: set[int]) -> Iterator[list[list[str]]]:
    """A sheet's visible rows, split where a new table starts. An empty row alone may be mere spacing."""
    _fill_merged(rows, layout, across=True)
    part: list[list[str]] = []
    for number, cells in rows.items():
        row = ["" if column in layout.hidden_columns else cell for column, cell in enumerate(cells, 1)]
        if number in layout.hidden_rows or not any(row):
            continue
        may_be_header = part and number - 1 not in rows and not any(map(_NUMERIC.fullmatch, row))
        if may_be_header and (number in bold or any(map(_NUMERIC.fullmatch, part[-1]))):
            yield part
            part = []
        part.append(row)
    if part:
        yield part


def _blocks(rows: Sequence[Sequence[str]], grids: Grids) -> Iterator[Block]:
    """The sparse rows above the header are titles, of which the last is the table's caption."""
    start = _header_row(rows)
    titles = [" ".join(filter(None, row)) for row in rows[:start]]
    yield from map(Prose, titles[:-1])
    table = rows[start:]
    used = sorted({at for row in table for at, cell in enumerate(row) if cell})
    named = [at for at, cell in enumerate(table[0]) if cell]
    # Past the header's end and an empty column stands another table, such as a summary of this one.
    beyond = [at for at in used if at > named[-1]]
    beside = beyond if len(beyond) > 1 and beyond[0] > named[-1] + 1 else []
    # Only a merged cell has put one and the same string into two columns.
    groups_columns = len(table) > 2 and any(table[0][a] is table[0][b] for a, b in pairwise(named))
    own = used[: len(used) - len(beside)]
    cells = ([Cell(row[at]) for at in own if at < len(row)] for row in table)
    yield grids.table(cells, header_rows=2 if groups_columns else 1, caption="".join(titles[-1:]))
    if beside:
        yield from _blocks([row[beside[0] :] for row in table if any(row[beside[0] :])], grids)


def _header_row(rows: Sequence[Sequence[str]]) -> int:
    """The first that is about as full as the others. The corner of a header may be empty."""
    counts = [sum(map(bool, row)) for row in rows]
    widest, usual = max(counts), median(counts)
    first_column = min(next(at for at, cell in enumerate(row) if cell) for row in rows)
    return next(
        at
        for at, count in enumerate(counts)
        if count >= max(widest / 2, min(widest, 2)) and count + (not rows[at][first_column]) > usual * 0.7
    )
