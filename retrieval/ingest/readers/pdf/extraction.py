"""Takes the lines, bookmarks and form values out of a PDF, and notes the pages that hold more than that."""

import ctypes
import math
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from statistics import median
from typing import Any

import pypdfium2
import pypdfium2.raw as pdfium

from db_triggers.errors import InputError
from retrieval.ingest.document import MAX_TEXT
from retrieval.ingest.outline import Outline, numbered
from retrieval.ingest.readers.pdf.flow import flow
from retrieval.ingest.readers.pdf.headings import mark_headings
from retrieval.ingest.readers.pdf.layout import Bookmark, Line, Page, mended
from retrieval.ingest.readers.pdf.margins import remove_running_lines

Box = tuple[float, float, float, float]

# PDFium gives a hyphen at the end of a line as U+0002, and no line break after it.
_LINE = re.compile("[^\r\n\x02]+\x02?")
_WORD = re.compile(r"\S+")
_LAST_DIGITS = re.compile(r"(?<=\S)(\d{1,4})\W{0,3}$")
_UNREADABLE = re.compile("[\0\x01\x03-\x08\x0b-\x1f\ue000-\uf8ff\ufffd-\uffff]")
_REPLACEMENTS = str.maketrans({"\x02": "-", "ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl"})
# A scan often carries this much real text, as a page number or a stamp.
_STAMP_CHARACTERS = 150
_LARGE_PICTURE = 0.2
# Letters that were turned into curves have a dozen segments each, where a ruled line has two.
_LETTERED_PATH_SEGMENTS = 30

_NO_TEXT = "No text could be read on {}; run the PDF through OCR."
_PICTURES = "Large pictures on {} were not read; if they hold text, run the PDF through OCR."
_GARBLED = (
    "A font does not say which letters it draws on {}, so text may be missing; run the PDF through OCR."
)
_DAMAGED = "The PDF is damaged on {}; export it again."


def read_pdf(raw: bytes) -> Outline:
    try:
        document = pypdfium2.PdfDocument(raw)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pdfium.FPDF_ERR_PASSWORD, pdfium.FPDF_ERR_SECURITY):
            raise InputError("The PDF needs a password; save a copy without one.") from None
        raise InputError("The PDF is damaged, or is no PDF; export it again.") from None
    with closing(document):
        document.init_forms()
        pages, flaws = _pages(document)
        bookmarks = list(_bookmarks(document, pages))
        title = document.get_metadata_value("Title")
        omissions = [message.format(numbered("page", numbers)) for message, numbers in flaws.items()]
        if document.get_formtype() == pdfium.FORMTYPE_XFA_FULL:
            omissions.append("Its XFA form was not read; print it to a new PDF.")
        if document.count_attachments():
            omissions.append("The files attached to it were not read; save them beside it.")
    remove_running_lines(pages, bookmarks)
    mark_headings(pages, bookmarks)
    return Outline(flow(pages), title, omissions=omissions)


def _pages(document: Any) -> tuple[list[Page], dict[str, list[int]]]:
    pages, length = [], 0
    flaws: dict[str, list[int]] = {}
    for number in range(1, len(document) + 1):
        try:
            with closing(document[number - 1]) as source:
                page, flaw = _PageReader(source, number).read(document.formenv)
        except pypdfium2.PdfiumError:
            page, flaw = Page([], 0), _DAMAGED
        pages.append(page)
        if flaw:
            flaws.setdefault(flaw, []).append(number)
        if (length := length + sum(len(line.text) for line in page.lines)) > MAX_TEXT:
            raise InputError(f"The text has over {MAX_TEXT:,} characters; split the file.")
    return pages, flaws


def _bookmarks(document: Any, pages: list[Page]) -> Iterator[Bookmark]:
    for bookmark in document.get_toc():
        target = bookmark.get_dest()
        if target and (index := target.get_index()) is not None and index < len(pages):
            mode, view = target.get_view()
            up = view[1:2] if mode == pdfium.PDFDEST_VIEW_XYZ else view[:1]
            top = pages[index].height - up[0] if up else None
            yield Bookmark(
                bookmark.level + 1, _string(partial(pdfium.FPDFBookmark_GetTitle, bookmark)), index + 1, top
            )


class _PageReader:
    def __init__(self, page: Any, number: int) -> None:
        self._page, self._number = page, number
        self._text = page.get_textpage()
        self._bounds: Box = page.get_bbox()
        self._turns: int = page.get_rotation() // 90
        self._rectangle = pdfium.FS_RECTF()
        self._words = self._unmapped_words = 0

    def read(self, forms: Any) -> tuple[Page, str | None]:
        """With a message if the page shows text that is not among its lines."""
        handle = self._text.raw
        # One at a time, as only then does a character's place in the string give its place on the page.
        codes = (pdfium.FPDFText_GetUnicode(handle, at) for at in range(self._text.count_chars()))
        characters = "".join(chr(min(code, 0x10FFFF)) for code in codes)
        lines = mended(filter(None, map(self._line, _LINE.finditer(characters))))
        page = Page(lines, self._page.get_height(), list(filter(None, self._annotations(forms))))
        if self._unmapped_words > max(self._words / 4, 1):
            return page, _GARBLED
        length = sum(len(line.text) for line in lines)
        pictures, has_lettering = self._graphics()
        if not length and not page.filled_in:
            return page, _NO_TEXT if pictures or has_lettering else None
        if pictures > _LARGE_PICTURE or (has_lettering and length < _STAMP_CHARACTERS):
            return page, _PICTURES
        return page, None

    def _line(self, match: re.Match[str]) -> Line | None:
        found = list(_WORD.finditer(match.string, *match.span()))
        self._words += len(found)
        self._unmapped_words += sum(map(self._is_unmapped, found))
        words = {word: text for word in found if (text := _readable(self._with_raised_digits(word)))}
        if not words:
            return None
        firsts = [word.start() for word in words]
        sampled = firsts[0], firsts[len(firsts) // 2], firsts[-1]
        size = round(median(map(self._size, sampled)), 1)
        baseline = median(map(self._baseline, sampled))
        starts = [self._span(at)[0] for at in firsts]
        ends = [self._span(word.end() - 1)[1] for word in words]
        parts: list[str] = []
        gaps: list[tuple[float, float]] = []
        for text, end, following in zip(words.values(), ends, [*starts[1:], -math.inf], strict=True):
            is_wide = following - end > size
            parts += text, "\t" if is_wide else " "
            gaps += [(end, following)] * is_wide
        top = baseline - size * 0.8
        return Line("".join(parts[:-1]), self._number, starts[0], ends[-1], top, top + size, size, gaps)

    def _with_raised_digits(self, word: re.Match[str]) -> str:
        """A footnote's mark or an exponent would otherwise become a part of its word, and hide it."""
        if digits := _LAST_DIGITS.search(word.string, *word.span()):
            last, size = digits.end(1) - 1, self._size(word.start())
            if self._size(last) < size * 0.9:
                base = self._baseline(word.start())
                places = range(*digits.span(1))
                if raised := next((at for at in places if base - self._baseline(at) > size / 5), 0):
                    return f"{word.string[word.start() : raised]}^{word.string[raised : word.end()]}"
        return word[0]

    def _is_unmapped(self, word: re.Match[str]) -> bool:
        """A lone symbol is a bullet or a piece of a formula, which no search would miss."""
        return len(word[0]) > 2 and bool(
            (
                pdfium.FPDFText_HasUnicodeMapError(self._text.raw, word.start() + 1) == 1
                and not word[0].isascii()
            )
            or _UNREADABLE.search(word[0], 1)
        )

    def _span(self, at: int) -> tuple[float, float]:
        """Where a character starts and ends on its line."""
        box = self._rectangle
        pdfium.FPDFText_GetLooseCharBox(self._text.raw, at, box)
        first, second = self._shown(box.left, box.top)[0], self._shown(box.right, box.bottom)[0]
        return min(first, second), max(first, second)

    def _baseline(self, at: int) -> float:
        x, y = ctypes.c_double(), ctypes.c_double()
        pdfium.FPDFText_GetCharOrigin(self._text.raw, at, x, y)
        return self._shown(x.value, y.value)[1]

    def _shown(self, x: float, y: float) -> tuple[float, float]:
        """A point's distance from the left and from the top, on the page as it is turned for reading."""
        left, bottom, right, top = self._bounds
        distances = x - left, top - y, right - x, y - bottom
        return distances[-self._turns], distances[1 - self._turns]

    def _size(self, at: int) -> float:
        matrix = pdfium.FS_MATRIX()
        pdfium.FPDFText_GetMatrix(self._text.raw, at, matrix)
        return abs(float(pdfium.FPDFText_GetFontSize(self._text.raw, at))) * math.hypot(matrix.c, matrix.d)

    def _graphics(self) -> tuple[float, bool]:
        """The share of the page under pictures with no text over them, and whether curves may be letters."""
        area, has_lettering = 0.0, False
        for at in range(pdfium.FPDFPage_CountObjects(self._page)):
            item = pdfium.FPDFPage_GetObject(self._page, at)
            kinds = set(_graphic_kinds(item))
            has_lettering |= pdfium.FPDF_PAGEOBJ_PATH in kinds
            if pdfium.FPDF_PAGEOBJ_IMAGE in kinds:
                sides = [ctypes.c_float() for _ in range(4)]
                pdfium.FPDFPageObj_GetBounds(item, *sides)
                left, bottom, right, top = (side.value for side in sides)
                if len(self._text.get_text_bounded(left, bottom, right, top)) < _STAMP_CHARACTERS:
                    area += (right - left) * (top - bottom)
        return area / (math.prod(self._page.get_size()) or 1), has_lettering

    def _annotations(self, forms: Any) -> Iterator[str]:
        for at in range(pdfium.FPDFPage_GetAnnotCount(self._page)):
            annotation = pdfium.FPDFPage_GetAnnot(self._page, at)
            if not pdfium.FPDFAnnot_GetFlags(annotation) & pdfium.FPDF_ANNOT_FLAG_HIDDEN:
                yield _annotation_text(annotation, forms)
            pdfium.FPDFPage_CloseAnnot(annotation)


def _readable(word: str) -> str:
    if word.isascii() and word.isprintable():
        return word
    # A character beyond U+FFFF comes as two halves.
    halves = _UNREADABLE.sub("", word.translate(_REPLACEMENTS)).encode("utf-16", "surrogatepass")
    return halves.decode("utf-16", "ignore")


def _annotation_text(annotation: Any, forms: Any) -> str:
    kind = pdfium.FPDFAnnot_GetSubtype(annotation)
    if kind == pdfium.FPDF_ANNOT_WIDGET:
        value = _string(partial(pdfium.FPDFAnnot_GetFormFieldValue, forms, annotation))
        name = _string(partial(pdfium.FPDFAnnot_GetFormFieldName, forms, annotation))
        return f"{name}: {value}" if value not in ("", "Off") else ""
    if kind in (pdfium.FPDF_ANNOT_FREETEXT, pdfium.FPDF_ANNOT_TEXT):
        return _string(partial(pdfium.FPDFAnnot_GetStringValue, annotation, b"Contents"))
    return ""


def _graphic_kinds(item: Any) -> Iterator[int]:
    """Of the pictures and intricate paths that an object is or holds."""
    kind = pdfium.FPDFPageObj_GetType(item)
    if kind == pdfium.FPDF_PAGEOBJ_FORM:
        for at in range(pdfium.FPDFFormObj_CountObjects(item)):
            yield from _graphic_kinds(pdfium.FPDFFormObj_GetObject(item, at))
    elif kind == pdfium.FPDF_PAGEOBJ_IMAGE or (
        kind == pdfium.FPDF_PAGEOBJ_PATH and pdfium.FPDFPath_CountSegments(item) >= _LETTERED_PATH_SEGMENTS
    ):
        yield kind


def _string(get: Callable[[Any, int], int]) -> str:
    """PDFium first tells a string's length in bytes, and then fills a buffer of that length with UTF-16."""
    length = get(None, 0)
    buffer = (pdfium.FPDF_WCHAR * (length // 2))()
    get(buffer, length)
    return " ".join(bytes(buffer).decode("utf-16-le", "ignore").rstrip("\0").split())
