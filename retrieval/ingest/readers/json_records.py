"""Reads records from JSON Lines, a line at a time, and from JSON."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from db_triggers.errors import InputError
from retrieval.ingest.document import Problem
from retrieval.ingest.readers.records import RecordFile, find_column, numbered_lines
from retrieval.ingest.readers.unparsed import Found, LineError

MAX_JSON = 100_000_000

_DECODER = json.JSONDecoder(strict=False)
_SPACE = re.compile(r"[\s\ufeff]*")
_GAP = re.compile(r"[\s,\ufeff]*")
_ARRAY_OF_RECORDS = re.compile(r"[\s\ufeff]*\[\s*\{")


def read_json_lines(stream: TextIO, file: RecordFile) -> Iterator[Found]:
    is_array = _ARRAY_OF_RECORDS.match(stream.read(200))
    stream.seek(0)
    if is_array:
        yield from read_json(stream, file)
        return
    for number, line in numbered_lines(stream):
        if raw := line.strip().strip("\x1a"):
            try:
                record = _DECODER.decode(raw)
            except (ValueError, RecursionError) as error:
                yield file.problem(number, f"{_invalid(error)}; write one whole record a line.")
            else:
                yield file.record(number, record, raw)


def read_json(stream: TextIO, file: RecordFile) -> Iterator[Found]:
    """An array of records, records one after another, or an object around one array of them."""
    text = stream.read(MAX_JSON + 1)
    if len(text) > MAX_JSON:
        raise InputError(f"The file has over {MAX_JSON:,} characters; convert it to JSON Lines.")
    for line, value, raw in _values(text):
        if (records := _unwrap(value, file)) is None:
            yield file.record(line, value, raw)
            continue
        for number, record in enumerate(records, 1):
            item = file.record(None, record, json.dumps(record, ensure_ascii=False))
            if isinstance(item, Problem):
                item = Problem(item.file, None, f"Record {number}: {item.message}", item.key)
            yield item


def _values(text: str) -> Iterator[tuple[int, Any, str]]:
    """Decodes one value at a time, so that each has a line number and an error spares those before it."""
    line, counted, at, in_array = 1, 0, 0, False
    while (at := _skip(_GAP if in_array else _SPACE, text, at)) < len(text):
        if text[at] == ("]" if in_array else "["):
            at, in_array = at + 1, not in_array
            continue
        line, counted = line + text.count("\n", counted, at), at
        try:
            value, end = _DECODER.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            raise LineError(
                getattr(error, "lineno", line), f"{_invalid(error)}; fix it to read on."
            ) from None
        yield line, value, text[at:end]
        at = end
    if in_array:
        raise LineError(line, "The array is never closed; check that the file is complete.")


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def _unwrap(value: Any, file: RecordFile) -> list[Any] | None:
    if not isinstance(value, dict) or find_column("id", value, file.options.id_column):
        return None
    arrays = [
        item for item in value.values() if isinstance(item, list) and item and isinstance(item[0], dict)
    ]
    return arrays[0] if len(arrays) == 1 else None


def _invalid(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"Invalid JSON at column {error.colno} ({error.msg.removesuffix(' at')})"
    return "The JSON nests too deeply or holds too long a number"
