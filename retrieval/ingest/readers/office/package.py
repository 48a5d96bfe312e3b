"""What Word, PowerPoint and Excel files share: each is a ZIP archive of XML parts."""

import io
import zipfile
from xml.etree.ElementTree import Element, fromstring

from db_triggers.errors import InputError
from retrieval.ingest.readers.numerals import numeral

DRAWING = "{http://schemas.openxmlformats.org/drawingml/2006/main}"
RELATION = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}"
DIAGRAM_PARTS = "{http://schemas.openxmlformats.org/drawingml/2006/diagram}relIds"

_DRAWN = (f"{DRAWING}t", f"{DRAWING}br", "{http://schemas.openxmlformats.org/officeDocument/2006/math}t")
_FIRSTS = {"alphaLc": "a", "alphaUc": "A", "romanLc": "i", "romanUc": "I"}
_COMPOUND_FILE = bytes.fromhex("d0cf11e0a1b11ae1")
_ALWAYS_UNPACKED = 20_000_000
_MAX_UNPACKED = 500_000_000
_MAX_RATIO = 100


def open_package(raw: bytes) -> io.BytesIO:
    """Refuses what would unpack to too much. `zipfile` reads no more of a part than its stated size."""
    if raw.startswith(_COMPOUND_FILE):
        raise InputError(
            "The file needs a password, or is in the format of Office 2003; save a current copy without one."
        )
    try:
        with zipfile.ZipFile(io.BytesIO(raw)) as archive:
            unpacked = sum(part.file_size for part in archive.infolist())
    except zipfile.BadZipFile:
        raise InputError("The file is damaged, or is not what its name says; export it again.") from None
    if unpacked > min(_ALWAYS_UNPACKED + _MAX_RATIO * len(raw), _MAX_UNPACKED):
        raise InputError(
            f"The file would unpack to {unpacked // 1_000_000:,} MB; export it again, or split it."
        )
    return io.BytesIO(raw)


def drawn_text(element: Element) -> list[str]:
    """The paragraphs of a shape or a diagram."""
    texts, counts = [], dict[int, int]()
    for paragraph in element.iter(f"{DRAWING}p"):
        parts = (part for part in paragraph.iter() if part.tag in _DRAWN)
        text = "".join("\n" if part.tag == f"{DRAWING}br" else part.text or "" for part in parts)
        if text.strip():
            texts.append(_label(paragraph, counts) + text)
    return texts


def _label(paragraph: Element, counts: dict[int, int]) -> str:
    """Its number, if it has one. `counts` holds how many items each level of the list has had."""
    settings = paragraph.find(f"{DRAWING}pPr")
    level = 0 if settings is None else int(settings.get("lvl", 0))
    before = counts.get(level, 0)
    for ended in [depth for depth in counts if depth >= level]:
        del counts[ended]
    if (numbering := paragraph.find(f"{DRAWING}pPr/{DRAWING}buAutoNum")) is None:
        return ""
    counts[level] = before + 1
    first = _FIRSTS.get(numbering.get("type", "")[:7], "1")
    return f"{numeral(int(numbering.get('startAt', 1)) + before, first)}. "


def diagram_text(data_part: bytes) -> str:
    """The labels of a SmartArt diagram."""
    return "\n".join(drawn_text(fromstring(data_part)))
