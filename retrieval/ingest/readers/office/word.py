"""Reads a Word document as it shows with its changes accepted: text, headings, tables and notes.

python-docx opens the file. Its objects leave out tracked insertions, content controls, text boxes and
footnotes, so the XML is walked here.
"""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any
from xml.etree.ElementTree import Element

import docx
from docx.oxml import parse_xml

from retrieval.ingest.outline import Block, Heading, Outline, Prose, heading_or_prose, stored_title
from retrieval.ingest.readers.grid import Cell, Grids
from retrieval.ingest.readers.notation import LOWERED, RAISED, UNKNOWN, is_symbol_font, symbol, with_scripts
from retrieval.ingest.readers.office.equations import equation_among
from retrieval.ingest.readers.office.package import RELATION, diagram_text, open_package
from retrieval.ingest.readers.office.word_styles import Styles, W, is_on, value

_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_UNSEEN = {"del", "moveFrom", "pPr", "rPr", "sdtPr", "Fallback", "rt"}
_SCRIPTS = {"superscript": RAISED, "subscript": LOWERED}
_UNREAD = {
    "chart": "charts",
    "OLEObject": "embedded objects",
    "altChunk": "embedded documents",
    "commentReference": "comments",
}
_IN_SYMBOL_FONT = re.compile("[!-\xff\uf020-\uf0ff]")
# A quarter of a page, in Word's unit of 1/914,400 inch.
_LARGE_PICTURE = 20 * 914_400**2


def read_word(raw: bytes) -> Outline:
    document = docx.Document(open_package(raw))
    reader = _Reader(document.part, document.styles.element)
    blocks = list(reader.blocks(document.element.body))
    # A file's stored title is often its template's, so the one on the page comes first.
    title = reader.title or stored_title(document.core_properties.title)
    title = title or next((block.text for block in blocks[:1] if isinstance(block, Heading)), "")
    omissions = [f"Its {' and '.join(sorted(reader.unread))} were not read."] if reader.unread else []
    return Outline(blocks, title, reader.links, omissions)


def _name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def _area(picture: Element) -> float:
    size = picture.find(".//{*}ext[@cx]")
    return 0 if size is None else float(size.get("cx", 0)) * float(size.get("cy", 0))


def _choice(field: Element) -> str:
    """What a form's tick box or drop-down list shows."""
    if value(field, "checkBox"):
        return "☒" if is_on(value(field, "checkBox/checked") or value(field, "checkBox/default")) else "☐"
    entries = [entry.get(f"{W}val", "") for entry in field.iter(f"{W}listEntry")]
    chosen = int(value(field, "ddList/result") or value(field, "ddList/default") or 0)
    return "".join(entries[chosen : chosen + 1])


def _within(parent: Element, name: str) -> Iterator[Element]:
    """A table's rows or a row's cells, which content controls may wrap."""
    for child in parent:
        if _name(child) == name:
            yield child
        elif _name(child) in ("sdt", "sdtContent", "customXml"):
            yield from _within(child, name)


class _Reader:
    def __init__(self, part: Any, styles: Any) -> None:
        self.title = ""
        self.links: list[str] = []
        self.unread: set[str] = set()
        self._relations = part.rels
        parts = {
            kind: parse_xml(relation.target_part.blob)
            for relation in part.rels.values()
            if (kind := relation.reltype.rpartition("/")[2]) in ("numbering", "footnotes", "endnotes")
        }
        self._styles = Styles(styles, parts.pop("numbering", None))
        self._notes = {(_name(note), note.get(f"{W}id")): note for notes in parts.values() for note in notes}
        self._notes_seen = 0
        self._grids = Grids()

    def blocks(self, parent: Element) -> Iterator[Block]:
        for child in parent:
            if (name := _name(child)) == "p":
                yield from self._paragraph(child)
            elif name == "tbl":
                yield from self._table(child)
            elif name in _UNREAD:
                self.unread.add(_UNREAD[name])
            elif name not in _UNSEEN:
                yield from self.blocks(child)

    def _paragraph(self, paragraph: Element) -> Iterator[Block]:
        beside: list[Block] = []
        text = with_scripts("".join(self._words(paragraph, paragraph, beside))).strip()
        text = text.replace("~~~~", "")  # Word splits struck text into runs anywhere, even within a number.
        if UNKNOWN in text:
            self.unread.add(f"symbols that are marked {UNKNOWN}")
        if text and self._styles.is_title(paragraph) and not self.title:
            self.title = " ".join(text.split())
            yield heading_or_prose(1, text)
        elif text:
            level, text = self._styles.heading_level(paragraph), self._styles.label(paragraph) + text
            yield heading_or_prose(level, text) if level else Prose(text)
        yield from beside

    def _words(self, parent: Element, paragraph: Element, beside: list[Block]) -> Iterator[str]:
        """Adds to `beside` what the paragraph only anchors: text boxes, diagrams and notes."""
        for child in parent:
            name = _name(child)
            if name == "t":
                yield child.text or ""
            elif name in _CHARACTERS:
                yield _CHARACTERS[name]
            elif name == "sym":
                yield symbol(child.get(f"{W}font", ""), int(child.get(f"{W}char", "0"), 16))
            elif name == "symEx":  # an emoji
                yield chr(int(child.get(child.tag.replace("symEx", "char"), "FFFD"), 16))
            elif name == "ffData":
                yield _choice(child)
            elif name == "oMath":
                yield equation_among(child, parent)
            elif name == "r":
                yield self._run(child, paragraph, beside)
            elif name in ("footnoteReference", "endnoteReference"):
                yield self._note(child, beside)
            elif name == "txbxContent":
                beside += self.blocks(child)
            elif name == "relIds" and (data := self._relations.get(child.get(f"{RELATION}dm"))):
                beside.append(Prose(diagram_text(data.target_part.blob)))
            elif name == "docPr" and (description := child.get("descr")):
                yield f" {description} "
            elif name not in _UNSEEN:
                self._take_note_of(child)
                yield from self._words(child, paragraph, beside)

    def _run(self, run: Element, paragraph: Element, beside: list[Block]) -> str:
        look = partial(self._styles.look, run, paragraph)
        if is_on(look("vanish")):
            return ""
        text = "".join(self._words(run, paragraph, beside))
        fonts = run.find(f"{W}rPr/{W}rFonts")
        font = "" if fonts is None or run.find(f"{W}t") is None else fonts.get(f"{W}ascii", "")
        if is_symbol_font(font):
            text = _IN_SYMBOL_FONT.sub(lambda match: symbol(font, ord(match[0])), text)
        if text.strip() and (is_on(look("strike")) or is_on(look("dstrike"))):
            return f"~~{text}~~"
        marks = _SCRIPTS.get(look("vertAlign") or "")
        # A note's mark has its brackets already.
        return text.join(marks) if marks and run.find(f"{W}t") is not None else text

    def _note(self, reference: Element, beside: list[Block]) -> str:
        note = self._notes.pop((_name(reference).removesuffix("Reference"), reference.get(f"{W}id")), None)
        if note is None:
            return ""
        self._notes_seen += 1
        mark = f"[{self._notes_seen}]"
        beside.append(Prose(f"{mark} {self._text(note)}"))
        return mark

    def _take_note_of(self, element: Element) -> None:
        name = _name(element)
        if name in _UNREAD:
            self.unread.add(_UNREAD[name])
        elif name == "hyperlink" and (link := self._relations.get(element.get(f"{RELATION}id"))):
            self.links.append(link.target_ref)
        elif name == "pic" and _area(element) > _LARGE_PICTURE:
            self.unread.add("large pictures")

    def _text(self, parent: Element) -> str:
        return "\n".join(block.text for block in self.blocks(parent))

    def _table(self, table: Element) -> Iterator[Block]:
        rows = [row for row in _within(table, "tr") if value(row, "trPr/del") is None]
        if len(rows) < 2 or all(len(list(_within(row, "tc"))) < 2 for row in rows):
            for row in rows:  # It only frames its text.
                yield from self.blocks(row)
            return
        grid: list[list[Cell]] = []
        above: dict[int, Cell] = {}
        for row in rows:
            column = int(value(row, "trPr/gridBefore") or 0)
            grid.append([Cell("")] * min(column, 63))
            for source in _within(row, "tc"):
                cell = Cell(self._text(source), int(value(source, "tcPr/gridSpan") or 1))
                if value(source, "tcPr/vMerge") in ("on", "continue"):
                    cell = above.get(column, cell)
                grid[-1].append(cell)
                above[column] = cell
                column += cell.columns
        marked = next((at for at, row in enumerate(rows) if not is_on(value(row, "trPr/tblHeader"))), 0)
        yield self._grids.table(grid, header_rows=marked or None)
