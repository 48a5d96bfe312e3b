"""Opens each file under a path, and hands it to the reader of its format."""

import os
import stat
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import BinaryIO, Self

from db_triggers.errors import InputError
from retrieval.ingest.document import MAX_KEY, Document, Problem, check_name
from retrieval.ingest.outline import Outline, OutlinedDocument
from retrieval.ingest.readers import formats
from retrieval.ingest.readers.delimited import read_sheet
from retrieval.ingest.readers.isolation import ReaderProcess
from retrieval.ingest.readers.notation import UNKNOWN
from retrieval.ingest.readers.records import RecordFile, at_least_one
from retrieval.ingest.readers.text import open_text, whole_text
from retrieval.ingest.readers.unparsed import (
    Found,
    LineError,
    Omission,
    ReadOptions,
    UnparsedDocument,
    fingerprint,
)
from retrieval.ingest.readers.walk import File, files, unreadable

MAX_TEXT_BYTES = 20_000_000
MAX_BINARY_BYTES = 200_000_000

_BINARY = (".pdf", ".docx", ".pptx", ".xlsx")
# A failed copy or export leaves such a file, which must not replace what is stored.
_EMPTY = "The file is empty; restore it, or remove it."


class FileReader:
    """For one ingest. Its documents must be parsed before its `with` block ends.

    `progress` is told each further count of bytes read. `total_bytes(path)` is the total to expect.
    """

    def __init__(
        self, options: ReadOptions | None = None, progress: Callable[[int], object] = lambda count: None
    ) -> None:
        self._options = options or ReadOptions()
        self._progress = progress
        self._process = ReaderProcess()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.close()

    def read(self, path: str | os.PathLike[str]) -> Iterator[Found]:
        """Everything under a path, in a stable order. Bad input yields a `Problem` and never raises."""
        for found in files(Path(path)):
            yield from self._file(found) if isinstance(found, File) else [found]

    def _file(self, file: File) -> Iterator[Found]:
        path, suffix = file.path, file.path.suffix.lower()
        key = None  # It stays so for a file that may hold records, as their keys are unknown.
        size = reported = 0
        try:
            if suffix not in formats.RECORD_READERS:
                check_name("file name", file.key, MAX_KEY)
                key = None if suffix == ".xlsx" else file.key
            status = path.stat()
            size = status.st_size
            if not stat.S_ISREG(status.st_mode):
                raise InputError("This is not a regular file; save its content to one.")
            with path.open("rb") as stream:
                read = self._records if suffix in formats.RECORD_READERS else self._whole
                for item in read(stream, file, suffix):
                    if (position := stream.tell()) > reported:
                        self._progress(position - reported)
                        reported = position
                    yield item
        except OSError as error:
            yield Problem(str(path), None, unreadable(error), key)
        except InputError as error:
            yield Problem(str(path), error.line if isinstance(error, LineError) else None, str(error), key)
        if size > reported:
            self._progress(size - reported)

    def _records(self, stream: BinaryIO, file: File, suffix: str) -> Iterator[Found]:
        text, notes = open_text(stream, str(file.path), self._options.encoding)
        with text:
            yield from notes
            yield from at_least_one(
                formats.RECORD_READERS[suffix](text, RecordFile(str(file.path), self._options))
            )

    def _whole(self, stream: BinaryIO, file: File, suffix: str) -> Iterator[Found]:
        if formats.lacks_extra(suffix):
            raise InputError(f"Reading {suffix} files needs an extra; run: {formats.INSTALL_EXTRA}")
        limit = MAX_BINARY_BYTES if suffix in _BINARY else MAX_TEXT_BYTES
        if os.fstat(stream.fileno()).st_size > limit:
            raise InputError(f"The file is larger than {limit // 1_000_000} MB; split it.")
        if not (raw := stream.read()).strip(b"\0"):
            raise InputError(_EMPTY)
        digest = fingerprint(raw, self._options.encoding)
        unparsed = partial(UnparsedDocument, file.key, str(file.path), None, size=len(raw))
        if suffix == ".xlsx":
            yield from self._workbook(raw, file, unparsed)
        elif suffix in _BINARY:
            yield unparsed(digest, partial(self._parse, file.key, suffix, raw))
        else:
            text, notes = open_text(stream, str(file.path), self._options.encoding)
            with text:
                yield from notes
                yield unparsed(digest, partial(self._parse, file.key, suffix, whole_text(text)))

    def _parse(self, key: str, suffix: str, content: bytes | str) -> Document:
        if isinstance(content, str) and not content.strip():
            raise InputError(_EMPTY)
        if isinstance(content, str) and suffix in formats.TEXT_READERS:
            return formats.TEXT_READERS[suffix](key, content, PurePosixPath(key).stem)
        return _outlined(key, self._process.call(formats.ISOLATED_READERS[suffix].function, content))

    def _workbook(self, raw: bytes, file: File, unparsed: Callable[..., UnparsedDocument]) -> Iterator[Found]:
        """It is opened even if unchanged, as only its sheets tell which keys it holds."""
        sheets, outline = self._process.call(formats.ISOLATED_READERS[".xlsx"].function, raw, self._options)
        if outline.blocks or not sheets:
            yield unparsed(fingerprint(raw, *sheets), partial(_outlined, file.key, outline))
        else:
            yield from (Omission(str(file.path), message) for message in outline.omissions)
        for name, rows in sheets.items():
            place = f"{file.path}[{name}]"
            try:
                yield from at_least_one(read_sheet(rows, RecordFile(place, self._options)))
            except InputError as error:
                yield Problem(place, error.line if isinstance(error, LineError) else None, str(error))


def _outlined(key: str, outline: Outline) -> Document:
    if not any(block.text.replace(UNKNOWN, "").strip() for block in outline.blocks):
        raise InputError(" ".join(["The file has no text that can be read.", *outline.omissions]))
    return OutlinedDocument.of(key, outline, PurePosixPath(key).stem)
