"""What the readers are told, and what they yield."""

import hashlib
import io
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from db_triggers.errors import InputError
from retrieval.ingest.document import Document, Problem

# Raise it when the same input would parse differently, so that stored fingerprints stop matching.
_VERSION = 3


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Columns left as None are found by their usual names, and the encoding is detected."""

    id_column: str | None = None
    title_column: str | None = None
    text_column: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        try:
            io.TextIOWrapper(io.BytesIO(), "utf-8" if self.encoding is None else self.encoding)
        except (LookupError, ValueError):
            raise InputError(f"The encoding {self.encoding!r} is unknown; use a name like cp1251.") from None


@dataclass(frozen=True)
class UnparsedDocument:
    """A document that has been found but not parsed. It holds its input, so it can be parsed later."""

    key: str
    file: str
    line: int | None
    fingerprint: str
    build: Callable[[], Document] = field(repr=False, compare=False)
    size: int = 0
    """Roughly how much memory the input takes."""

    def parse(self) -> Document | Problem:
        try:
            return self.build()
        except LineError as error:
            return Problem(self.file, error.line, str(error), self.key)
        except InputError as error:
            return Problem(self.file, self.line, str(error), self.key)


class Note(NamedTuple):
    """Something that a reader had to guess. The input is stored all the same."""

    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        return str(Problem(*self))


class Omission(NamedTuple):
    """A part of a file of records that could not be read. A document's own are in its outline."""

    file: str
    message: str


class Skipped(NamedTuple):
    """A file in a folder that no reader took."""

    suffix: str
    key: str
    needs_extra: bool = False


Found = UnparsedDocument | Problem | Note | Omission | Skipped


class LineError(InputError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def fingerprint(raw: bytes, *settings: str | None) -> str:
    """Covers the input and the settings that decide how it is parsed."""
    digest = hashlib.sha256(ascii((_VERSION, settings)).encode())
    digest.update(raw)
    return digest.hexdigest()
