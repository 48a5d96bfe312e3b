"""What Word, PowerPoint and Excel files share: each is a ZIP archive of XML parts."""

import io
import re
import zipfile
from xml.etree.ElementTree import Element, fromstring

from db_triggers.errors import InputError
from retrieval.ingest.readers.notation import LOWERED, RAISED, with_scripts, with_symbols
from retrieval.ingest.readers.numerals import numeral
from retrieval.ingest.readers.office.equations import MATH, equation_among

DRAWING = "{http://schemas.openxmlformats.org/drawingml/2006/main}"
RELATION = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}"
DIAGRAM_PARTS = "{http://schemas.openxmlformats.org/drawingml/2006/diagram}relIds"

_STRICT = re.compile(rb"(?<=[\"'])http://purl\.oclc\.org/ooxml/(\w+)/")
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
            if unpacked > min(_ALWAYS_UNPACKED + _MAX_RATIO * len(raw), _MAX_UNPACKED):
                raise InputError(
                    f"The file would unpack to {unpacked // 1_000_000:,} MB; export it again, or split it."
                )
            is_strict = "_rels/.rels" in archive.namelist() and _STRICT.search(archive.read("_rels/.rels"))
            return _as_transitional(archive) if is_strict else io.BytesIO(raw)
    except zipfile.BadZipFile:
        raise InputError("The file is damaged, or is not what its name says; export it again.") from None


def _as_transitional(strict: zipfile.ZipFile) -> io.BytesIO:
    """Strict Open XML names the same things in other namespaces, which the libraries do not know."""
    with zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
        for name in dict.fromkeys(strict.namelist()):
            part = strict.read(name)
            if name.endswith((".xml", ".rels")):
                part = _STRICT.sub(rb"http://schemas.openxmlformats.org/\1/2006/", part)
            archive.writestr(name, part)
    return output


def drawn_text(element: Element) -> list[str]:
    """The paragraphs of a shape, a cell or a diagram."""
    texts, counts = [], dict[int, int]()
    for paragraph in element.iter(f"{DRAWING}p"):
        if (text := with_scripts(_drawn(paragraph))).strip():
            texts.append(_label(paragraph, counts) + text)
    return texts


def _drawn(element: Element) -> str:
    if element.tag == f"{DRAWING}br":
        return "\n"
    if (text := element.findtext(f"{DRAWING}t")) is None:
        return "".join(
            equation_among(child, element) if child.tag == f"{MATH}oMath" else _drawn(child)
            for child in element
            if not str(child.tag).endswith("}Fallback")
        )
    if (looks := element.find(f"{DRAWING}rPr")) is None:
        return text
    if (font := looks.find(f"{DRAWING}sym")) is not None:
        text = with_symbols(text, font.get("typeface", ""))
    if text.strip() and looks.get("strike", "noStrike") != "noStrike":
        text = f"~~{text}~~"
    shift = float(looks.get("baseline", "0").rstrip("%"))
    return text.join(RAISED if shift > 0 else LOWERED) if shift else text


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
