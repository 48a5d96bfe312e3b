"""Turns a record, from JSON or a table, into a document: which field is the key, the title and the text."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TextIO, TypeVar

from db_triggers.errors import InputError
from retrieval.ingest.document import MAX_KEY, MAX_TEXT, Document, Format, Problem, check_name
from retrieval.ingest.readers.text import BAD_BYTES, BAD_BYTES_MESSAGE
from retrieval.ingest.readers.unparsed import LineError, ReadOptions, UnparsedDocument, fingerprint

T = TypeVar("T")

MAX_RECORD = MAX_TEXT

_USUAL_NAMES = {"id": ("id", "_id", "key"), "title": ("title",), "text": ("text", "content", "body")}
_SEPARATORS = re.compile(r"(?<=\S)[\s-]+(?=\S)")
_HTML_START = re.compile(
    r"<(!doctype|html|head|body|article|section|main|div|p|h[1-6]|ul|ol|table)[\s>]", re.I
)
_MARKDOWN_LINE = re.compile(r"^(#{1,6} |```)", re.MULTILINE)


def plain_name(name: str) -> str:
    """A column's name without the differences of case and spacing that people do not mean."""
    return _SEPARATORS.sub("_", name.strip().lower())


def find_column(role: str, names: Iterable[str], chosen: str | None) -> str | None:
    names = list(names)
    for wanted in _USUAL_NAMES[role] if chosen is None else (chosen,):
        if wanted in names:
            return wanted
        if found := [name for name in names if plain_name(name) == plain_name(wanted)]:
            return found[0]
    return None


def require_column(role: str, names: Iterable[str], chosen: str | None) -> str:
    names = list(names)
    if (found := find_column(role, names, chosen)) is None:
        present = ", ".join(repr(name[:30]) for name in names[:10]) or "nothing"
        raise InputError(f"There is no {chosen or role!r} among {present}; add it, or give --{role}-column.")
    return found


def numbered_lines(stream: TextIO) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(partial(stream.readline, MAX_RECORD + 1), ""), 1):
        if len(line) > MAX_RECORD:
            raise LineError(number, f"The line has over {MAX_RECORD:,} characters; split it to read on.")
        # Files that were joined with `cat` keep their byte order marks.
        yield number, line.lstrip("\ufeff")


def at_least_one(records: Iterator[T]) -> Iterator[T]:
    """A failed export leaves a file without records, which must not pass for an empty source."""
    if (first := next(records, None)) is None:
        raise InputError("The file has no records; export it again, or remove it.")
    yield first
    yield from records


@dataclass(frozen=True)
class RecordFile:
    name: str
    options: ReadOptions

    def record(self, line: int | None, record: object, raw: str) -> UnparsedDocument | Problem:
        """`raw` must change whenever the record does."""
        if not isinstance(record, dict):
            return self.problem(line, 'This is not a record; write {"id": ..., "title": ..., "text": ...}.')
        options = self.options
        try:
            column = require_column("id", record, options.id_column)
            key = _scalar(column, record[column]).strip()
            check_name("key", key, MAX_KEY)
        except InputError as error:
            return self.problem(line, str(error))
        if BAD_BYTES in raw:
            return Problem(self.name, line, BAD_BYTES_MESSAGE, key)
        columns = (options.id_column, options.title_column, options.text_column)
        digest = fingerprint(raw.encode(errors="surrogatepass"), *columns)
        return UnparsedDocument(
            key, self.name, line, digest, partial(self._document, key, column, record), len(raw)
        )

    def problem(self, line: int | None, message: str) -> Problem:
        return Problem(self.name, line, message)

    def _document(self, key: str, id_column: str, record: Mapping[str, Any]) -> Document:
        text_column = require_column("text", record, self.options.text_column)
        find_title = find_column if self.options.title_column is None else require_column
        title_column = find_title("title", record, self.options.title_column)
        title = "" if title_column is None else _scalar(title_column, record[title_column])
        text = _scalar(text_column, record[text_column]).strip()
        if not (title.strip() or text):
            raise InputError("The record has neither title nor text; fill one in, or remove the record.")
        used = (id_column, title_column, text_column)
        attributes = {name: value for name, value in record.items() if name not in used and value != ""}
        entity_type = attributes.pop("entity_type", None) or "document"
        if isinstance(attributes.get("attributes"), dict):
            attributes = attributes.pop("attributes") | attributes
        kind = format_of(text)
        return Document(key, title, text, entity_type=entity_type, attributes=attributes, format=kind)


def format_of(text: str) -> Format:
    """Content systems keep pages as HTML. Markdown may start with a tag too, but has lines of its own."""
    text = text.strip()
    is_html = _HTML_START.match(text) and text.endswith(">") and not _MARKDOWN_LINE.search(text)
    return "html" if is_html else "markdown"


def _scalar(column: str, value: object) -> str:
    match value:
        case None:
            return ""
        case str() | int() if not isinstance(value, bool):
            return str(value)
        case float() if value.is_integer() and abs(value) < 2**53:
            return str(int(value))
    raise InputError(f"The field {column!r} holds a {type(value).__name__}; make it a string.")
