"""Tells which character each glyph of a PDF stands for, and marks those that the file does not name."""

import ctypes
import math
import re
import unicodedata
from functools import partial
from itertools import groupby
from typing import Any

import pypdfium2.raw as pdfium

from retrieval.ingest.readers.notation import UNKNOWN, symbol

# PDFium gives a hyphen at the end of a line as this, and no line break after it.
HYPHEN = "\x02"

_MEANINGLESS = re.compile("[\0\x01\x03-\x08\x0e-\x1f\x7f-\x9f\ue000-\uf8ff\ufffe\uffff]")
_UNMAPPED = "\uffff"
_UNMAPPED_STRETCH = re.compile(rf"{_UNMAPPED}(?:[ \r\n]*+{_UNMAPPED})*+")
# Fewer glyphs in a row are symbols within other text, whose codes mislead: a minus sign may have that of 2.
_MIN_GUESSED = 4
_FIRST_DIGIT = re.compile(r"(?<![0-9])[0-9](?=\.?([0-9]))")
# A minus sign is at least this much wider than a digit.
_SIGN_WIDTH = 1.4
_RIGHT_TO_LEFT = re.compile(r"(?:(?!\d)[\u0590-\u08ff]){2,}")
# PDFium spells out a ligature that has a code of its own in the right order.
_SPELT_OUT = {unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB1D, 0xFEFD)}
_REPLACEMENTS = str.maketrans({HYPHEN: "-", "ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl"})
# Some fonts call their hyphen, which also serves as a minus sign, a soft one. Those are dropped later.
_DRAWN_SOFT_HYPHEN = re.compile(r"(?<![^\W\d])\xad|\xad(?=\d)")
_MARKS = re.compile(f"{UNKNOWN}+")


def characters(text_page: Any) -> tuple[str, bool]:
    """One for each of PDFium's, so that an index gives a place on the page; and whether any is in doubt."""
    count = pdfium.FPDFText_CountChars(text_page)
    given = "".join(chr(min(pdfium.FPDFText_GetUnicode(text_page, at), 0x10FFFF)) for at in range(count))
    found = list(given)
    for match in _MEANINGLESS.finditer(given):
        found[match.start()] = _symbol(text_page, given, match.start())
    unmapped = "".join(
        _UNMAPPED if code != " " and pdfium.FPDFText_HasUnicodeMapError(text_page, at) == 1 else code
        for at, code in enumerate(given.replace(_UNMAPPED, UNKNOWN))
    )
    # For a glyph with no mapping, PDFium gives its code in the font. In running text, that is often ASCII.
    has_guesses = False
    for stretch in _UNMAPPED_STRETCH.finditer(unmapped):
        places = [at for at in range(*stretch.span()) if unmapped[at] == _UNMAPPED]
        guessed = {at for at in places if "!" <= given[at] <= "~"}
        is_ascii = len(guessed) >= max(_MIN_GUESSED, len(places) * 0.8)
        has_guesses |= is_ascii
        for at in places:
            found[at] = given[at] if is_ascii and at in guessed else _symbol(text_page, given, at)
    for number in _FIRST_DIGIT.finditer("".join(found)):
        if _is_misnamed_sign(text_page, number.start(), number.start(1)):
            found[number.start()] = UNKNOWN
    for word in _RIGHT_TO_LEFT.finditer("".join(found)):
        for _, group in groupby(range(*word.span()), partial(_box, text_page)):
            places = list(group)
            glyph = slice(places[0], places[-1] + 1)
            found[glyph] = _ligature("".join(found[glyph]))
    text = "".join(found)
    return text, has_guesses or UNKNOWN in text


def readable(word: str) -> str:
    """A stretch of `characters` as it is stored."""
    if word.isascii() and word.isprintable():
        return word
    word = _DRAWN_SOFT_HYPHEN.sub("-", word.translate(_REPLACEMENTS))
    # A character beyond U+FFFF comes as two halves.
    return _MARKS.sub(UNKNOWN, word.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def type_size(text_page: Any, at: int) -> float:
    pdfium.FPDFText_GetMatrix(text_page, at, matrix := pdfium.FS_MATRIX())
    return abs(float(pdfium.FPDFText_GetFontSize(text_page, at))) * math.hypot(matrix.c, matrix.d)


def _is_misnamed_sign(text_page: Any, first: int, second: int) -> bool:
    """Some publishers' fonts of symbols call their minus sign "2", which turns -15 into 215."""

    def width(at: int) -> float:
        pdfium.FPDFText_GetLooseCharBox(text_page, at, box := pdfium.FS_RECTF())
        return abs(float(box.right - box.left))

    return (
        _font(text_page, first) != _font(text_page, second)
        and math.isclose(type_size(text_page, first), type_size(text_page, second), rel_tol=0.05)
        and width(first) > width(second) * _SIGN_WIDTH > 0
    )


def _font(text_page: Any, at: int) -> str:
    name = ctypes.create_string_buffer(200)
    pdfium.FPDFText_GetFontInfo(text_page, at, name, len(name), None)
    return name.value.decode("latin-1")


def _symbol(text_page: Any, given: str, at: int) -> str:
    """The usual fonts of symbols have known codes. Any other dingbat that leads a line is a bullet."""
    font, code = _font(text_page, at), ord(given[at])
    # Other codes may be the file's own, for the part of the font that it embeds.
    known = symbol(font, code) if 0xF020 <= code <= 0xF0FF else UNKNOWN
    leads_line = given[at - 1 : at] in ("", "\n") and given[at + 1 : at + 2] == " "
    return "•" if known == UNKNOWN and leads_line and "ding" in font.lower() else known


def _box(text_page: Any, at: int) -> list[float]:
    """The characters of one glyph share theirs."""
    sides = [ctypes.c_double() for _ in range(4)]
    pdfium.FPDFText_GetCharBox(text_page, at, *sides)
    return [side.value for side in sides]


def _ligature(letters: str) -> str:
    """PDFium reverses right-to-left text letter by letter, even within one glyph that stands for several."""
    return letters if letters in _SPELT_OUT and letters[::-1] not in _SPELT_OUT else letters[::-1]
