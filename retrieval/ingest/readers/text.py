"""Turns a file's bytes into text."""

import codecs
import io
from functools import partial
from typing import BinaryIO

from db_triggers.errors import InputError
from retrieval.ingest.readers.unparsed import LineError, Note

# Decoding marks each bad sequence, so that one damaged record does not stop the rest of its file.
MARK_ERRORS = "pgfresh-mark"
BAD_BYTES = "\udfff"
BAD_BYTES_MESSAGE = "Some bytes are not in the file's encoding; retype them, or save the file as UTF-8."
codecs.register_error(MARK_ERRORS, lambda error: (BAD_BYTES, getattr(error, "end", 0)))

_BLOCK = 2048
_SAMPLE = 1 << 16
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


def open_text(stream: BinaryIO, file: str, encoding: str | None) -> tuple[io.TextIOWrapper, list[Note]]:
    """The text, with a note if its encoding was a guess. A byte order mark overrules `encoding`."""
    import chardet

    notes = []
    stream.seek(0)
    is_marked = stream.read(4).startswith(_MARKS)
    if encoding is None or is_marked:
        sample = _sample(stream)
        guess = chardet.detect(sample, max_bytes=_SAMPLE, prefer_superset=True, compat_names=False)
        if (encoding := guess["encoding"]) is None:
            raise InputError(
                "This is a binary file, not text; export it as UTF-8, correct its name, or give --encoding."
            )
        if encoding != "utf-8" and not is_marked:
            seen = f"It was read as {encoding}, as in {_excerpt(sample.decode(encoding, 'replace'))!r}"
            notes.append(Note(file, None, f"{seen}; if that is wrong, give --encoding."))
    elif (name := codecs.lookup(encoding).name) in ("utf-16", "utf-32"):
        encoding = f"{name}-le"  # Python's stream decoders insist on a mark.
    stream.seek(0)
    return io.TextIOWrapper(stream, encoding, MARK_ERRORS), notes


def whole_text(stream: io.TextIOWrapper) -> str:
    text = stream.read().lstrip("\ufeff").rstrip("\x1a")
    if BAD_BYTES in text:
        raise LineError(text.count("\n", 0, text.index(BAD_BYTES)) + 1, BAD_BYTES_MESSAGE)
    return text


def _excerpt(text: str) -> str:
    """The words around the first letter that another encoding would spell differently."""
    at = next((at for at, character in enumerate(text) if not character.isascii()), 0)
    return " ".join(text[max(at - 15, 0) : at + 25].split())


def _sample(stream: BinaryIO) -> bytes:
    """The file's start and its parts that are not plain ASCII, as the first accent may come last."""
    stream.seek(0)
    sample = stream.read(2 * _BLOCK)
    for block in iter(partial(stream.read, _BLOCK), b""):
        sample += b"" if _is_plain(block) else block
        if len(sample) > _SAMPLE:
            break
    return b"" if _is_plain(sample) else sample


def _is_plain(block: bytes) -> bool:
    return block.isascii() and b"\0" not in block
