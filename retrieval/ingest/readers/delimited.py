"""Reads records from CSV and TSV, a row at a time, and from the rows of a spreadsheet."""

import csv
import json
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import NamedTuple, TextIO

from db_triggers.errors import InputError
from retrieval.ingest.readers.records import (
    MAX_RECORD,
    RecordFile,
    find_column,
    numbered_lines,
    plain_name,
    require_column,
)
from retrieval.ingest.readers.unparsed import Found, LineError, Note, ReadOptions

DELIMITERS = ",;\t|"
HEADER_WITHIN = 50
BAD_QUOTE = 'A quote is misplaced or never closed; write "" for one in a cell.'

Line = tuple[int, str]
Likeness = Callable[[Sequence[str], Sequence[str]], bool]
"""Whether the cells of a line within quotes look like a row of the same file as the second row."""

_DIGITS = re.compile(r"\d+")


class SplitRow(NamedTuple):
    line: int
    cells: list[str] | None
    """None if its quoting is bad."""
    doubt: str | None = None
    """A message, if its quotes could be read in another way."""


def read_delimited(stream: TextIO, file: RecordFile) -> Iterator[Found]:
    lines = numbered_lines(stream)
    top = top_lines(lines)
    if not any(text.strip() for _, text in top):
        return
    candidates = [
        (line, delimiter, split_line(text, delimiter)) for line, text in top for delimiter in DELIMITERS
    ]
    header_line, delimiter, cells = max(candidates, key=lambda row: _rank(row[0], row[2], file.options))
    remedy = f"name every column, and quote cells that hold {delimiter!r} or a line break"
    header = _Header(header_line, cells, file, remedy)
    rest = chain(top[header_line:], lines)
    for line, row, doubt in split_rows(rest, delimiter, len(cells), header.has_like_key):
        if row is None:
            yield file.problem(line, BAD_QUOTE)
            continue
        if doubt:
            yield Note(file.name, line, doubt)
        yield from header.records(line, row)


def read_sheet(rows: Mapping[int, Sequence[str]], file: RecordFile) -> Iterator[Found]:
    top = list(islice(rows, HEADER_WITHIN))
    header_line = max(top, key=lambda line: _rank(line, rows[line], file.options))
    header = _Header(header_line, rows[header_line], file, "name every column")
    for line, row in rows.items():
        if line > header_line:
            yield from header.records(line, [*row, *[""] * (len(rows[header_line]) - len(row))])


def names_records(rows: Iterable[Sequence[str]], options: ReadOptions) -> bool:
    """Whether one of the first rows names a key and a text."""
    return any(_rank(0, row, options)[0] == 2 for row in islice(rows, HEADER_WITHIN))


def _rank(line: int, cells: Sequence[str], options: ReadOptions) -> tuple[int, bool, int]:
    """The header is the first line that names the key and the text. Failing that, the likeliest is blamed."""
    found = [find_column("id", cells, options.id_column), find_column("text", cells, options.text_column)]
    return sum(map(bool, found)), len(cells) > 1, -line


class _Header:
    def __init__(self, line: int, cells: Sequence[str], file: RecordFile, remedy: str) -> None:
        self._file, self._remedy = file, remedy
        self._names = names = [plain_name(cell) for cell in cells]
        options = file.options
        find_title = find_column if options.title_column is None else require_column
        try:
            key = require_column("id", names, options.id_column)
            text = require_column("text", names, options.text_column)
            title = find_title("title", names, options.title_column)
        except InputError as error:
            raise LineError(line, str(error)) from None
        if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
            raise LineError(line, f"Two columns are named {repeated[0]!r}; rename one.")
        self._key = names.index(key)
        self._last_needed = max(names.index(name) for name in (key, text, title) if name)

    def records(self, line: int, row: Sequence[str]) -> Iterator[Found]:
        """The row's record, or none if the row is empty or repeats the header."""
        names, cells = self._names, [cell.strip() for cell in row]
        if not any(cells) or (len(cells) == len(names) and all(map(_is_named, cells, names))):
            return
        unnamed = [cell for name, cell in zip(names, cells, strict=False) if not name] + cells[len(names) :]
        # A data frame's index is saved as a first column without a name.
        if len(cells) <= self._last_needed or any(unnamed[0 if names[0] else 1 :]):
            counts = f"{len(cells)} cells do not match the header's {sum(map(bool, names))} names"
            yield self._file.problem(line, f"The row's {counts}; {self._remedy}.")
        else:
            record = {name: cell for name, cell in zip(names, cells, strict=False) if name}
            yield self._file.record(line, record, json.dumps(record, ensure_ascii=False))

    def has_like_key(self, cells: Sequence[str], row: Sequence[str]) -> bool:
        """Prose has commas too, so a line passes for a row only if its key is spelt like that of `row`."""
        if self._key >= min(len(cells), len(row)):
            return False
        ours, theirs = cells[self._key].strip(), row[self._key].strip()
        return " " not in ours and bool(_DIGITS.search(ours)) == bool(_DIGITS.search(theirs))


def _is_named(cell: str, name: str) -> bool:
    return plain_name(cell) == name


def top_lines(lines: Iterator[Line]) -> list[Line]:
    """Those that may hold the header."""
    # The limit is the whole process's, and its default of 128 kB is less than a long article.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    return list(islice(lines, HEADER_WITHIN))


def split_line(text: str, delimiter: str) -> list[str]:
    return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))


def split_rows(lines: Iterator[Line], delimiter: str, width: int, is_like: Likeness) -> Iterator[SplitRow]:
    """After a row with bad quoting, the lines that it took are read again.

    Many programs write TSV without quoting, and there a quote is just a character.
    """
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
                yield from _rows_of(taken, row, delimiter, width, is_like)
                taken.clear()
            return
        except csv.Error:
            number, text = taken[0]
            again.extendleft(reversed(taken[1:]))
            taken.clear()
            yield SplitRow(number, text.split("\t") if delimiter == "\t" else None)


def _rows_of(
    taken: Sequence[Line], row: list[str], delimiter: str, width: int, is_like: Likeness
) -> list[SplitRow]:
    """Two stray quotes make one valid row of the rows between them, whose lines each have all cells."""
    first, last = taken[0][0], taken[-1][0]
    lines = (
        [(number, text.split(delimiter)) for number, text in taken if text.strip()] if last > first else []
    )
    if len(lines) < 2 or any(len(cells) < width or not cells[0].strip() for _, cells in lines):
        return [SplitRow(first, row)]
    are_like = all(is_like(cells, row) for _, cells in lines[1:])
    if are_like and delimiter == "\t":
        doubt = f"Lines {first} to {last} were read as a row each, though quotes enclose them."
        return [SplitRow(number, cells, doubt if number == first else None) for number, cells in lines]
    doubt = (
        f'Quotes join lines {first} to {last} into one row; if each is a row, write "" for a quote in a cell.'
    )
    return [SplitRow(first, row, doubt if are_like or delimiter == "\t" else None)]
