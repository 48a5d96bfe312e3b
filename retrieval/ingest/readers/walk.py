"""Walks a file or a folder, and hands each file to the reader of its format."""

import os
import stat
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from db_triggers.errors import InputError
from retrieval.ingest.document import MAX_KEY, Document, Problem, check_name
from retrieval.ingest.readers.encoding import decode, open_text
from retrieval.ingest.readers.html import declared_encoding, read_html
from retrieval.ingest.readers.json_records import read_json, read_json_lines
from retrieval.ingest.readers.markdown import read_markdown
from retrieval.ingest.readers.pdf import read_pdf
from retrieval.ingest.readers.records import RecordFile
from retrieval.ingest.readers.tables import read_table
from retrieval.ingest.readers.unparsed import LineError, ReadOptions, UnparsedDocument, fingerprint

MAX_FILE_BYTES = 20_000_000
MAX_PDF_BYTES = 200_000_000

_RECORD_READERS = {
    ".csv": read_table,
    ".tsv": read_table,
    ".json": read_json,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
}
SUFFIXES = frozenset({".md", ".markdown", ".txt", ".html", ".htm", ".pdf", *_RECORD_READERS})


def read(
    path: str | os.PathLike[str],
    options: ReadOptions | None = None,
    *,
    progress: Callable[[int], object] = lambda count: None,
) -> Iterator[UnparsedDocument | Problem]:
    """Every document under a path, in a stable order. Bad input yields a `Problem` and never raises.

    `progress` is told each further count of bytes read. `total_bytes(path)` is the total to expect.
    """
    for found in _files(Path(path)):
        if isinstance(found, Problem):
            yield found
        else:
            yield from _read_file(*found, options or ReadOptions(), progress)


def total_bytes(path: str | os.PathLike[str]) -> int:
    total = 0
    for found in _files(Path(path)):
        if not isinstance(found, Problem):
            with suppress(OSError):
                total += found[0].stat().st_size
    return total


def _files(root: Path) -> Iterator[tuple[Path, str] | Problem]:
    try:
        is_folder = stat.S_ISDIR(root.stat().st_mode)
    except OSError as error:
        yield Problem(str(root), None, _unreadable(error))
        return
    if is_folder:
        yield from _files_in(root, "")
    elif root.suffix.lower() in SUFFIXES:
        yield root, root.name
    else:
        known = ", ".join(sorted(SUFFIXES))
        yield Problem(str(root), None, f"This kind of file cannot be read; convert it to one of {known}.")


def _files_in(folder: Path, prefix: str) -> Iterator[tuple[Path, str] | Problem]:
    try:
        with os.scandir(folder) as listing:
            children = sorted((child.name, child.is_dir(follow_symlinks=False)) for child in listing)
    except OSError as error:
        yield Problem(str(folder), None, _unreadable(error))
        return
    for name, is_folder in children:
        child = folder / name
        if name.startswith((".", "~$")):
            continue
        if is_folder:
            yield from _files_in(child, f"{prefix}{name}/")
        elif child.suffix.lower() in SUFFIXES:
            yield child, prefix + name


def _read_file(
    path: Path, name: str, options: ReadOptions, progress: Callable[[int], object]
) -> Iterator[UnparsedDocument | Problem]:
    read_records = _RECORD_READERS.get(path.suffix.lower())
    key = None
    size = reported = 0
    try:
        if not read_records:
            # macOS spells accents apart from their letters, and the key must not depend on the machine.
            name = unicodedata.normalize("NFC", name)
            check_name("file name", name, MAX_KEY)
            key = name
        status = path.stat()
        size = status.st_size
        if not stat.S_ISREG(status.st_mode):
            raise InputError("This is not a regular file; save its content to one.")
        with path.open("rb") as stream:
            if read_records:
                with open_text(stream, options.encoding) as text:
                    for item in read_records(text, RecordFile(str(path), options)):
                        if (position := stream.tell()) > reported:
                            progress(position - reported)
                            reported = position
                        yield item
                if not reported:
                    raise InputError("The file has no records; export it again, or remove it.")
            else:
                yield _whole_file(stream, size, path, name, options.encoding)
    except OSError as error:
        yield Problem(str(path), None, _unreadable(error), key)
    except InputError as error:
        yield Problem(str(path), error.line if isinstance(error, LineError) else None, str(error), key)
    if size > reported:
        progress(size - reported)


def _whole_file(stream: BinaryIO, size: int, path: Path, key: str, encoding: str | None) -> UnparsedDocument:
    limit = MAX_PDF_BYTES if path.suffix.lower() == ".pdf" else MAX_FILE_BYTES
    if size > limit:
        raise InputError(f"The file is larger than {limit // 1_000_000} MB; split it.")
    raw = stream.read()
    return UnparsedDocument(
        key, str(path), None, fingerprint(raw, encoding), partial(_parse, key, raw, encoding), size
    )


def _parse(key: str, raw: bytes, encoding: str | None) -> Document:
    name = PurePosixPath(key)
    match name.suffix.lower():
        case ".pdf":
            return read_pdf(key, raw, name.stem)
        case ".html" | ".htm":
            return read_html(key, decode(raw, encoding, declared=declared_encoding(raw)), name.stem)
        case ".txt":
            return Document(key, name.stem, decode(raw, encoding).strip(), format="text")
    return read_markdown(key, decode(raw, encoding), name.stem)


def _unreadable(error: OSError) -> str:
    return f"It cannot be read ({error.strerror or error}); check the path and its permissions."
