"""Turns a file's bytes into text."""

import codecs
import io
from typing import BinaryIO

from db_triggers.errors import InputError
from retrieval.ingest.readers.unparsed import LineError, Note

# Decoding marks each bad sequence, so that one damaged record does not stop the rest of its file.
MARK_ERRORS = "pgfresh-mark"
BAD_BYTES = "\udfff"
BAD_BYTES_MESSAGE = "Some bytes are not in the file's encoding; save the file as UTF-8, or give --encoding."
codecs.register_error(MARK_ERRORS, lambda error: (BAD_BYTES, getattr(error, "end", 0)))

_SAMPLE = 200_000
# Wrong guesses at a line with one accent stay under this, and right guesses at a paragraph start here.
_MIN_CONFIDENCE = 0.12
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


def open_text(stream: BinaryIO, file: str, encoding: str | None) -> tuple[io.TextIOWrapper, list[Note]]:
    """The text, with a note if its encoding was a guess. A byte order mark overrules `encoding`."""
    notes = []
    stream.seek(0)
    start = stream.read(_SAMPLE + 1)  # The byte beyond tells chardet that the last character may be cut.
    is_marked = start.startswith(_MARKS)
    if encoding is None or is_marked:
        encoding = _detected(start)
        if encoding != "utf-8" and not is_marked:
            seen = f"It was read as {encoding}, as in {_excerpt(start, encoding)!r}"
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


def _detected(start: bytes) -> str:
    import chardet

    guess = chardet.detect(
        start,
        max_bytes=_SAMPLE,
        # Given all encodings, it takes the Windows-1252 of "Malmö" or "½" for that of HP, a Mac or Latin-9.
        # It heeds a page's `<meta charset>` only if that is among them, and old pages declare ISO 8859.
        encoding_era=chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO,
        exclude_encodings=[f"iso8859-{part}" for part in (3, 4, 10, 14, 15, 16)],
        prefer_superset=True,
        compat_names=False,
    )
    encoding = guess["encoding"]
    # chardet calls ASCII cp1252 or, if it is short and has a control character, binary. As UTF-8, a later
    # byte that does not fit is an error, not a wrong letter.
    if start[:_SAMPLE].isascii() and (encoding in ("cp1252", "utf-8") or not (encoding or b"\0" in start)):
        return "utf-8"
    if encoding is None:
        raise InputError(
            "This is a binary file, not text; export it as UTF-8, correct its name, or give --encoding."
        )
    if guess["confidence"] < _MIN_CONFIDENCE:
        raise InputError(
            f"Its encoding is ambiguous: it is not valid UTF-8, and as {encoding} it would read "
            f"{_excerpt(start, encoding)!r}; save it as UTF-8, or give --encoding."
        )
    return encoding


def _excerpt(start: bytes, encoding: str) -> str:
    """The words around the first letter that another encoding would spell differently."""
    text = start.decode(encoding, "replace")
    at = next((at for at, character in enumerate(text) if not character.isascii()), 0)
    return " ".join(text[max(at - 15, 0) : at + 25].split())
