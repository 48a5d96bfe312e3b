"""Tells which encoding a file is in, or refuses to guess."""

import codecs
import io
import re
from functools import partial
from typing import BinaryIO

from db_triggers.errors import InputError
from retrieval.ingest.readers.unparsed import LineError

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_BLOCK = 1 << 20
_SAMPLE = 1 << 16
_CONTROL = re.compile(b"[\0-\x08\x0e-\x19]")
_NON_ASCII = re.compile(r"[^\0-\x7f]+")
# What Central European letters turn into when they are read as Windows-1252.
_SYMBOL_IN_WORD = re.compile(r"[a-z][¹³¿±¾¼¥£¶][a-z]")

# Decoding marks each bad sequence, so that one damaged record does not stop the rest of its file.
MARK_ERRORS = "pgfresh-mark"
BAD_BYTES = "\udfff"
BAD_BYTES_MESSAGE = "Some bytes are not in the file's encoding; retype them, or save the file as UTF-8."
codecs.register_error(MARK_ERRORS, lambda error: (BAD_BYTES, getattr(error, "end", 0)))


def decode(raw: bytes, encoding: str | None, *, declared: str | None = None) -> str:
    with open_text(io.BytesIO(raw), encoding, declared=declared) as stream:
        text = stream.read().lstrip("\ufeff")
    if BAD_BYTES in text:
        raise LineError(text.count("\n", 0, text.index(BAD_BYTES)) + 1, BAD_BYTES_MESSAGE)
    return text


def open_text(stream: BinaryIO, encoding: str | None, *, declared: str | None = None) -> io.TextIOWrapper:
    """A byte order mark overrules `encoding`. What the file `declared` counts only if it is not UTF-8."""
    head = stream.read(4096)
    stream.seek(0)
    marked = next((name for bom, name in _BOMS.items() if head.startswith(bom)), None)
    if not marked and encoding and codecs.lookup(encoding).name in ("utf-16", "utf-32"):
        encoding = codecs.lookup(encoding).name + "-le"  # Python's stream decoders insist on a mark.
    encoding = marked or encoding or _unmarked_utf16(head) or _detect(stream, head, declared)
    stream.seek(0)
    return io.TextIOWrapper(stream, encoding, MARK_ERRORS)


def _unmarked_utf16(head: bytes) -> str | None:
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) < max(2, len(head) // 40) or min(even, odd) * 3 > max(even, odd):
        return None
    return "utf-16-le" if odd > even else "utf-16-be"


def _detect(stream: BinaryIO, head: bytes, declared: str | None) -> str:
    if len(_CONTROL.findall(head)) > max(2, len(head) // 50):
        raise InputError("This is a binary file, not text; export it as UTF-8 text, or correct its name.")
    # The first accent may be on the last line, so the sample is drawn from the whole file.
    valid, invalid = 0, bytearray()
    for line in iter(partial(stream.readline, _BLOCK), b""):
        if line.isascii():
            continue
        text = line.decode(errors="replace")
        bad = text.count("\ufffd") - line.count("\ufffd".encode())
        good = len(text) - len(text.encode("ascii", "ignore")) - bad
        if good > bad:
            valid += good
        else:
            invalid += line
        if valid + len(invalid) > _SAMPLE:
            break
    if not invalid or valid >= sum(byte > 127 for byte in invalid):
        return "utf-8"
    return declared or _legacy(bytes(invalid[:_SAMPLE]))


def _legacy(sample: bytes) -> str:
    """Detectors confuse the Latin code pages on short texts, so the two common cases are tested directly."""
    western, chinese = _is_western(sample), _is_chinese(sample)
    if western != chinese:
        return "cp1252" if western else "gb18030"
    from charset_normalizer import from_bytes

    best = from_bytes(sample).best()
    if best and best.encoding == "gb18030" and best.language == "Chinese" and best.coherence > 0.1:
        return "gb18030"
    hint = f" (perhaps {best.encoding})" if best else ""
    raise InputError(f"The encoding is not UTF-8 and is unclear{hint}; save it as UTF-8, or give --encoding.")


def _is_western(sample: bytes) -> bool:
    """Accents and typographic marks stand alone or in pairs among plain letters."""
    text = sample.decode("cp1252", "replace")
    runs = _NON_ASCII.findall(text)
    long = sum(len(run) for run in runs if len(run) > 3 and len(set(run)) > 1)
    return "\ufffd" not in text and long * 4 < sum(map(len, runs)) and not _SYMBOL_IN_WORD.search(text)


def _is_chinese(sample: bytes) -> bool:
    """Nearly everything is punctuation or one of the 3,755 common characters, which GB2312 puts first."""
    text = codecs.getincrementaldecoder("gb18030")("replace").decode(sample)
    characters = "".join(_NON_ASCII.findall(text))
    rows = [character.encode("gb2312", "replace")[0] for character in characters]
    common = sum(0xA1 <= row <= 0xA3 or 0xB0 <= row <= 0xD7 for row in rows)
    # Korean in EUC-KR fills the first 25 of those 40 rows, and no others.
    korean = len(rows) >= 8 and sum(row > 0xC8 for row in rows) * 20 < len(rows)
    return common > 0.8 * len(rows) and text.count("\ufffd") * 100 < len(rows) and not korean
