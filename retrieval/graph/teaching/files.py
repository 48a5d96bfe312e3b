"""Reads triples from tables and examples from JSON Lines, as people and spreadsheets save them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TextIO, TypeVar

from db_triggers.errors import InputError
from retrieval.graph.plan import Triple
from retrieval.ingest.document import Problem, storable
from retrieval.ingest.readers.delimited import BAD_QUOTE, DELIMITERS, Line, split_line, split_rows, top_lines
from retrieval.ingest.readers.json_records import read_json_lines
from retrieval.ingest.readers.records import RecordFile, at_least_one, numbered_lines, plain_name
from retrieval.ingest.readers.text import BAD_BYTES, BAD_BYTES_MESSAGE, open_text
from retrieval.ingest.readers.unparsed import LineError, Note, ReadOptions
from retrieval.ingest.readers.walk import unreadable

T = TypeVar("T")

# For subject, relation and object: the column names that surely mean it, and those that may.
_COLUMNS = (
    (
        "subject head :start_id subjekt sujet sujeto soggetto sujeito".split(),
        "source src from entity entity1 s h".split(),
    ),
    (
        "relation predicate relationship :type beziehung prädikat prédicat relación relazione".split(),
        "rel property attribute type label p r".split(),
    ),
    ("object tail :end_id objekt objet objeto oggetto".split(), "target dst to value entity2 o t".split()),
)
_RENAME = "name the three columns subject, relation and object, in a first row."


class Record(NamedTuple):
    file: str
    line: int | None
    content: object


class _Layout(NamedTuple):
    skipped: int
    delimiter: str
    columns: Sequence[int]
    header: Sequence[str]


def read_triples(path: Path, encoding: str | None) -> Iterator[Triple | Problem | Note]:
    return _read(path, encoding, _triples)


def read_examples(path: Path, encoding: str | None) -> Iterator[Record | Problem | Note]:
    def records(stream: TextIO, file: str) -> Iterator[Any]:
        return read_json_lines(stream, _AnyRecord(file, ReadOptions()))

    return _read(path, encoding, records)


class _AnyRecord(RecordFile):
    """Takes records as they are, where a document would need a key."""

    def record(self, line: int | None, record: object, raw: str) -> Any:
        return self.problem(line, BAD_BYTES_MESSAGE) if BAD_BYTES in raw else Record(self.name, line, record)


def _read(
    path: Path, encoding: str | None, parse: Callable[[TextIO, str], Iterator[T]]
) -> Iterator[T | Problem | Note]:
    try:
        if path.exists() and not path.is_file():
            raise InputError("This is not a regular file; name one.")
        with path.open("rb") as raw:
            stream, notes = open_text(raw, str(path), encoding)
            with stream:
                yield from notes
                yield from at_least_one(parse(stream, str(path)))
    except OSError as error:
        yield Problem(str(path), None, unreadable(error))
    except InputError as error:
        yield Problem(str(path), error.line if isinstance(error, LineError) else None, str(error))


def _triples(stream: TextIO, file: str) -> Iterator[Triple | Problem | Note]:
    lines = numbered_lines(stream)
    top = top_lines(lines)
    if not any(text.strip() for _, text in top):
        return
    skipped, delimiter, columns, header = _layout(top)
    width = max(len(header), 3)
    if not header:
        yield from _doubt_about_first_row(file, top, delimiter)
    for line, row, doubt in split_rows(chain(top[skipped:], lines), delimiter, width, lambda *_: True):
        if doubt:
            yield Note(file, line, doubt)
        if row is None:
            yield Problem(file, line, BAD_QUOTE)
            continue
        cells = [cell.strip() for cell in row]
        names = [cells[at] if at < len(cells) else "" for at in columns]
        if not any(cells) or (header and all(map(_is_named, names, (header[at] for at in columns)))):
            continue
        if any(cells[width:]):
            yield Problem(file, line, f"The row has over {width} cells; quote those that hold {delimiter!r}.")
        elif not all(names):
            yield Problem(file, line, f"The row has no {Triple._fields[names.index('')]}; fill it in.")
        elif any("\n" in name and "\t" in name for name in names) and delimiter == "\t":
            yield Problem(file, line, BAD_QUOTE)  # two stray quotes have swallowed the rows between them
        elif any(BAD_BYTES in name for name in names):
            yield Problem(file, line, BAD_BYTES_MESSAGE)
        else:
            # A no-break space would make a second entity that looks like the first.
            yield Triple(*(storable(name).replace("\xa0", " ") for name in names))


def _doubt_about_first_row(file: str, top: Sequence[Line], delimiter: str) -> Iterator[Note]:
    """A header in unknown words looks like a triple, but one whose relation no other row has."""
    split = ((line, [cell.strip() for cell in split_line(text, delimiter)][:3]) for line, text in top)
    rows = [(line, cells) for line, cells in split if len(cells) == 3 and all(cells)]
    if len(rows) > 1 and not any(cells != rows[0][1] and cells[1] == rows[0][1][1] for _, cells in rows):
        line, cells = rows[0]
        shown = ", ".join(cell[:50] for cell in cells)
        yield Note(
            file, line, f"The first row ({shown}) was taken for a triple. If it is a header, {_RENAME}"
        )


def _is_named(cell: str, name: str) -> bool:
    return len(cell) < 40 and plain_name(cell) == name


def _named(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    return [names.index(name) for name in wanted if name in names]


def _layout(top: Sequence[Line]) -> _Layout:
    """Finds the layout from a header or, without one, the delimiter that gives most lines three cells."""
    threes: Counter[str] = Counter()
    for line, text in top:
        for delimiter in sorted(DELIMITERS):
            names = [plain_name(cell) for cell in split_line(text, delimiter)]
            found = [_named(names, sure)[:1] or _named(names, maybe) for sure, maybe in _COLUMNS]
            if sum(map(bool, found)) == 2 and len(names) >= 3 and all(names[:3]) and not threes[delimiter]:
                role = Triple._fields[found.index([])]
                raise LineError(line, f"This looks like a header, but names no {role}; {_RENAME}")
            if all(found):
                if rivals := next((places for places in found if len(places) > 1), None):
                    either = " and ".join(repr(names[at]) for at in rivals)
                    raise LineError(line, f"The columns {either} could mean the same; {_RENAME}")
                columns = [at for [at] in found]
                # The lines above a header are a title, or the triples of a file that was joined to this one.
                joined = threes[delimiter] > 1 and columns == [0, 1, 2]
                if threes[delimiter] and not joined:
                    raise LineError(
                        line, "This looks like a header, but follows a triple; put a header first."
                    )
                return _Layout(0 if joined else line, delimiter, columns, names)
            threes[delimiter] += len(names) >= 3 and all(names[:3]) and not any(names[3:])
    [(delimiter, count)] = threes.most_common(1)
    if count * 2 < sum(bool(text.strip(DELIMITERS + " \n")) for _, text in top):
        raise InputError(
            "These are not triples; save them as CSV or TSV, with columns named subject, relation and object."
        )
    return _Layout(0, delimiter, range(3), ())
