"""Reads records from CSV and TSV, a row at a time, as spreadsheets save them."""

import csv
import json
from collections import Counter, deque
from collections.abc import Iterator
from itertools import chain, islice
from typing import TextIO

from db_triggers.errors import InputError
from retrieval.ingest.document import Problem
from retrieval.ingest.readers.records import (
    MAX_RECORD,
    RecordFile,
    find_column,
    numbered_lines,
    plain_name,
    require_column,
)
from retrieval.ingest.readers.unparsed import LineError, ReadOptions, UnparsedDocument

DELIMITERS = ",;\t|"
HEADER_WITHIN = 50
BAD_QUOTE = 'A quote is misplaced or never closed; write "" for one in a cell.'

Line = tuple[int, str]


def read_table(stream: TextIO, source: RecordFile) -> Iterator[UnparsedDocument | Problem]:
    # The limit is the whole process's, and its default of 128 kB is less than a long article.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    lines = numbered_lines(stream)
    top = list(islice(lines, HEADER_WITHIN))
    if not any(text.strip() for _, text in top):
        return
    header_line, delimiter, names = _header(top, source.options)
    options = source.options
    roles = {"id": options.id_column, "title": options.title_column, "text": options.text_column}
    needed = max(names.index(name) for role in roles if (name := find_column(role, names, roles[role])))
    for line, row in table_rows(chain(top[header_line:], lines), delimiter):
        if row is None:
            yield source.problem(line, BAD_QUOTE)
            continue
        cells = [cell.strip() for cell in row]
        if not any(cells) or _is_header(cells, names):
            continue
        unnamed = [cell for name, cell in zip(names, cells, strict=False) if not name] + cells[len(names) :]
        # A data frame's index is saved as a first column without a name.
        if len(cells) <= needed or any(unnamed[0 if names[0] else 1 :]):
            yield source.problem(
                line,
                f"The row's {len(cells)} cells do not match the header's {sum(map(bool, names))} names; "
                f"name every column, and quote cells that hold {delimiter!r} or a line break.",
            )
            continue
        record = {name: cell for name, cell in zip(names, cells, strict=False) if name}
        yield source.entry(line, record, json.dumps(record, ensure_ascii=False))


def _is_header(cells: list[str], names: list[str]) -> bool:
    return len(cells) == len(names) and all(plain_name(c) == n for c, n in zip(cells, names, strict=True))


def _header(top: list[Line], options: ReadOptions) -> tuple[int, str, list[str]]:
    """The first line that names the key and the text under some delimiter, else an error on the likeliest."""

    def rank(candidate: tuple[int, str, list[str]]) -> tuple[int, bool, int]:
        line, _, names = candidate
        found = [find_column("id", names, options.id_column), find_column("text", names, options.text_column)]
        return sum(map(bool, found)), len(names) > 1, -line

    candidates = (
        (line, delimiter, [plain_name(cell) for cell in cells])
        for line, text in top
        for delimiter in DELIMITERS
        for cells in csv.reader([text], delimiter=delimiter, skipinitialspace=True)
    )
    line, delimiter, names = max(candidates, key=rank)
    try:
        require_column("id", names, options.id_column)
        require_column("text", names, options.text_column)
        if options.title_column is not None:
            require_column("title", names, options.title_column)
    except InputError as error:
        raise LineError(line, str(error)) from None
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise LineError(line, f"Two columns are named {repeated[0]!r}; rename one.")
    return line, delimiter, names


def table_rows(lines: Iterator[Line], delimiter: str) -> Iterator[tuple[int, list[str] | None]]:
    """None stands for a row with bad quoting. The lines that it swallowed are read again."""
    again: deque[Line] = deque()
    taken: list[Line] = []

    def feed() -> Iterator[str]:
        while line := (again.popleft() if again else next(lines, None)):
            taken.append(line)
            text = line[1]
            # Strict parsing refuses spaces after the quote that closes a line's only row.
            if len(taken) == 1 and text.count('"') % 2 == 0:
                text = text.rstrip(" \n\x1a") + "\n"
            yield text

    while True:
        try:
            for row in csv.reader(feed(), delimiter=delimiter, skipinitialspace=True, strict=True):
                yield taken[0][0], row
                taken.clear()
            return
        except csv.Error:
            number, text = taken[0]
            again.extendleft(reversed(taken[1:]))
            taken.clear()
            # Many programs write TSV without quoting, and there a quote is just a character.
            yield number, text.split("\t") if delimiter == "\t" else None
