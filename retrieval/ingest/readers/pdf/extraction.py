"""Takes the lines, bookmarks and form values out of a PDF, and notes the pages that hold more than that."""

import ctypes
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cache, partial
from itertools import groupby, pairwise
from statistics import median
from typing import Any

import pypdfium2
import pypdfium2.raw as pdfium

from db_triggers.errors import InputError
from retrieval.ingest.document import MAX_TEXT
from retrieval.ingest.outline import Outline, numbered, stored_title
from retrieval.ingest.readers.notation import LOWERED, RAISED, UNKNOWN, with_scripts
from retrieval.ingest.readers.pdf.flow import flow
from retrieval.ingest.readers.pdf.glyphs import HYPHEN, characters, readable, type_size
from retrieval.ingest.readers.pdf.headings import mark_headings
from retrieval.ingest.readers.pdf.layout import Bookmark, Line, Page, mended
from retrieval.ingest.readers.pdf.margins import remove_running_lines
from retrieval.ingest.readers.pdf.tables import Span

Box = tuple[float, float, float, float]

_LINE = re.compile(f"[^\r\n{HYPHEN}]+{HYPHEN}?")
_WORD = re.compile(r"\S+")
_DIGIT = re.compile(r"\d")
# Text that is turned by less, as on a crooked scan, counts as straight.
_ANGLE_STEP = 30
# A scan often carries this much real text, as a page number or a stamp.
_STAMP_CHARACTERS = 150
_LARGE_PICTURE = 0.2
# Letters that were turned into curves have a dozen segments each, where a ruled line has two.
_LETTERED_PATH_SEGMENTS = 30

_NO_TEXT = "No text could be read on {}; run the PDF through OCR."
_PICTURES = "Large pictures on {} were not read; if they hold text, run the PDF through OCR."
_GARBLED = (
    f"A font does not say which characters it draws on {{}}, so they are guessed, or marked {UNKNOWN}; "
    "export the PDF again, or run it through OCR."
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
        title = stored_title(document.get_metadata_value("Title"))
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
                page, messages = _PageReader(source, number).read(document.formenv)
        except pypdfium2.PdfiumError:
            page, messages = Page([], 0), [_DAMAGED]
        pages.append(page)
        for message in messages:
            flaws.setdefault(message, []).append(number)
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
        self._size = partial(type_size, self._text.raw)
        self._span = cache(self._measure)

    def read(self, forms: Any) -> tuple[Page, list[str]]:
        """With a message for each way in which the page shows more than its lines say."""
        text, is_garbled = characters(self._text.raw)
        lines, stamps = self._lines(text)
        height = self._page.get_size()[1 - (self._turns - self._page.get_rotation() // 90) % 2]
        page = Page(lines, height, [*filter(None, self._annotations(forms)), *stamps])
        length = sum(len(line.text) for line in lines)
        pictures, has_lettering = self._graphics()
        messages = [_GARBLED] * is_garbled
        if not length and not page.beside:
            messages += [_NO_TEXT] * bool(pictures or has_lettering)
        elif pictures > _LARGE_PICTURE or (has_lettering and length < _STAMP_CHARACTERS):
            messages.append(_PICTURES)
        return page, messages

    def _lines(self, text: str) -> tuple[list[Line], list[str]]:
        """And the sideways text that stands in the margins, which is no part of what it is drawn among."""
        stretches = [
            (angle, list(words))
            for line in _LINE.finditer(text)
            for angle, words in groupby(_WORD.finditer(text, *line.span()), self._angle)
        ]
        lengths: Counter[int] = Counter()
        for angle, words in stretches:
            lengths[angle] += words[-1].end() - words[0].start()
        # A wide table may be drawn sideways on an upright page, and the reader turns the page.
        upright = max(lengths, key=lengths.__getitem__, default=0)
        if upright % 90 == 0:
            self._turns = upright // 90
        lines = [
            self._line(words) if angle == upright else self._sideways(words) for angle, words in stretches
        ]
        left = min((line.left for line in lines if not line.is_sideways), default=0)
        right = max((line.right for line in lines if not line.is_sideways), default=0)
        stamps = dict.fromkeys(line for line in lines if line.is_sideways and not left <= line.left <= right)
        return mended(line for line in lines if line not in stamps), [line.text for line in stamps]

    def _sideways(self, words: Sequence[re.Match[str]]) -> Line:
        x, y = self._origin(words[0].start())
        text = " ".join(readable(word[0]) for word in words)
        return Line(text, self._number, x, x, y, y, size=0, is_sideways=True)

    def _line(self, words: Sequence[re.Match[str]]) -> Line:
        firsts = [word.start() for word in words]
        sampled = firsts[0], firsts[len(firsts) // 2], firsts[-1]
        size = round(median(map(self._size, sampled)), 1)
        baseline = median(map(self._baseline, sampled))
        words = [piece for word in words for piece in self._pieces(word, size)]
        starts = [self._span(word.start())[0] for word in words]
        ends = [self._span(word.end() - 1)[1] for word in words]
        parts: list[str] = []
        gaps: list[tuple[float, float]] = []
        for text, end, following in zip(map(self._word, words), ends, [*starts[1:], -math.inf], strict=True):
            is_wide = following - end > size
            parts += text, "\t" if is_wide else " "
            gaps += [(end, following)] * is_wide
        top = baseline - size * 0.8
        return Line("".join(parts[:-1]), self._number, starts[0], ends[-1], top, top + size, size, gaps)

    def _pieces(self, word: re.Match[str], size: float) -> list[re.Match[str]]:
        """PDFium sees no space in a gap that character spacing makes: cells of 1, 4 and 20 come as 1420."""
        start, end = word.span()
        is_stretched = self._span(end - 1)[1] - self._span(start)[0] > (end - start) * size
        if not is_stretched and not _DIGIT.search(word[0]):
            return [word]
        cuts = [at for at in range(start + 1, end) if _are_apart(self._span(at - 1), self._span(at), size)]
        return [
            piece for span in pairwise([start, *cuts, end]) for piece in _WORD.finditer(word.string, *span)
        ]

    def _word(self, word: re.Match[str]) -> str:
        """A footnote's mark or an exponent would otherwise hide its word, or change its number."""
        if len(word[0]) < 2 or not _DIGIT.search(word[0]):
            return readable(word[0])
        places = range(*word.span())
        baselines = list(map(self._baseline, places))
        if max(baselines) - min(baselines) < 0.5:
            return readable(word[0])
        sizes = list(map(self._size, places))
        size = max(sizes)
        base = baselines[sizes.index(size)]
        parts = []
        for character, own_size, baseline in zip(word[0], sizes, baselines, strict=True):
            is_script = own_size < size * 0.9 and not -size / 10 < base - baseline < size / 5
            parts.append(character.join(RAISED if baseline < base else LOWERED) if is_script else character)
        return readable(with_scripts("".join(parts)))

    def _measure(self, at: int) -> Span:
        """Where a character starts and ends on its line."""
        box = self._rectangle
        pdfium.FPDFText_GetLooseCharBox(self._text.raw, at, box)
        first, second = self._shown(box.left, box.top)[0], self._shown(box.right, box.bottom)[0]
        return min(first, second), max(first, second)

    def _baseline(self, at: int) -> float:
        return self._origin(at)[1]

    def _origin(self, at: int) -> tuple[float, float]:
        x, y = ctypes.c_double(), ctypes.c_double()
        pdfium.FPDFText_GetCharOrigin(self._text.raw, at, x, y)
        return self._shown(x.value, y.value)

    def _angle(self, word: re.Match[str]) -> int:
        """In degrees anticlockwise, on the page as it is stored."""
        pdfium.FPDFText_GetMatrix(self._text.raw, word.start(), matrix := pdfium.FS_MATRIX())
        is_upside_down = pdfium.FPDFText_GetFontSize(self._text.raw, word.start()) < 0
        degrees: float = math.degrees(math.atan2(matrix.b, matrix.a)) + 180 * is_upside_down
        return round(degrees / _ANGLE_STEP) * _ANGLE_STEP % 360

    def _shown(self, x: float, y: float) -> tuple[float, float]:
        """A point's distance from the left and from the top, on the page as it is turned for reading."""
        left, bottom, right, top = self._bounds
        distances = x - left, top - y, right - x, y - bottom
        return distances[-self._turns], distances[1 - self._turns]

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


def _are_apart(first: Span, second: Span, size: float) -> bool:
    """Whether another character would fit between these. In a heading of spaced letters, none does."""
    return second[0] - first[1] > max(size / 2, first[1] - first[0], second[1] - second[0])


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
