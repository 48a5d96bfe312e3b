"""Reads a PowerPoint deck. A slide is a page, and its title is a heading."""

from collections.abc import Iterable, Iterator
from typing import Any

import pptx
from pptx.shapes.group import GroupShape
from pptx.shapes.picture import Picture

from retrieval.ingest.outline import Block, Heading, Outline, Prose, heading_or_prose, numbered
from retrieval.ingest.readers.grid import Cell, Grids
from retrieval.ingest.readers.notation import UNKNOWN
from retrieval.ingest.readers.office.cells import shown_number
from retrieval.ingest.readers.office.package import (
    DIAGRAM_PARTS,
    RELATION,
    diagram_text,
    drawn_text,
    open_package,
)
from retrieval.ingest.readers.office.reading_order import Box, in_reading_order

_RUNNING = ("ftr", "sldNum", "dt", "hdr")
_LARGE_PICTURE = 0.4
_HIDDEN = "It hides {}, so nothing there was read."
_PICTURES = "Large pictures on {} were not read."
_COMMENTS = "Comments on {} were not read."
_OBJECTS = "Embedded objects on {} were not read."
_SYMBOLS = f"Symbols on {{}} were not read, and are marked {UNKNOWN}."


def read_slides(raw: bytes) -> Outline:
    deck = pptx.Presentation(open_package(raw))
    reader = _Reader((deck.slide_width or 0) * (deck.slide_height or 0))
    blocks = [block for number, slide in enumerate(deck.slides, 1) for block in reader.slide(slide, number)]
    if pages := {block.page or 0 for block in blocks if UNKNOWN in block.text}:
        reader.unread[_SYMBOLS] = pages
    # A file's stored title is often its template's, such as "PowerPoint Presentation".
    title = next((b.text for b in blocks[:1] if isinstance(b, Heading) and b.page == 1), "")
    omissions = [message.format(numbered("slide", sorted(found))) for message, found in reader.unread.items()]
    return Outline(blocks, title, omissions=omissions)


class _Reader:
    def __init__(self, slide_area: int) -> None:
        self.unread: dict[str, set[int]] = {}
        self._large = slide_area * _LARGE_PICTURE
        self._grids = Grids()

    def slide(self, slide: Any, number: int) -> Iterator[Block]:
        if slide.element.get("show") in ("0", "false"):
            self.unread.setdefault(_HIDDEN, set()).add(number)
            return
        if any(relation.reltype.endswith("/comments") for relation in slide.part.rels.values()):
            self.unread.setdefault(_COMMENTS, set()).add(number)
        # python-pptx passes over a shape that has a fallback for old readers, as one with a formula does.
        for shape in slide.shapes.element.findall(".//{*}AlternateContent/{*}Choice/*"):
            if shape.tag.endswith(("}sp", "}grpSp", "}graphicFrame")):
                shape.getparent().getparent().addprevious(shape)
        title = slide.shapes.title
        heading = "" if title is None else " ".join(drawn_text(title.element))
        # An empty heading keeps an untitled slide from standing under the title of the one before.
        yield heading_or_prose(1, heading, number) if heading else Heading(1, "", number)
        yield from self._shapes([shape for shape in slide.shapes if shape != title], number)
        if slide.has_notes_slide and (notes := slide.notes_slide.notes_placeholder) is not None:
            yield Prose("\n".join(drawn_text(notes.element)), number)

    def _shapes(self, shapes: Iterable[Any], number: int) -> Iterator[Block]:
        boxes = [
            Box(shape.left or 0, shape.top or 0, shape.width or 0, shape.height or 0, blocks)
            for shape in shapes
            if (blocks := [block for block in self._shape(shape, number) if block.text])
        ]
        for box in in_reading_order(boxes):
            yield from box.blocks

    def _shape(self, shape: Any, number: int) -> Iterator[Block]:
        element = shape.element
        about, placeholder = element.find("*/{*}cNvPr"), element.find("*/*/{*}ph")
        if about.get("hidden") in ("1", "true") or (
            placeholder is not None and placeholder.get("type") in _RUNNING
        ):
            return
        if isinstance(shape, GroupShape):
            yield from self._shapes(shape.shapes, number)
        elif isinstance(shape, Picture):
            # Without a description of its own, a picture is often described by its file's name.
            yield Prose(text if " " in (text := about.get("descr", "")) else "", number)
            if (shape.width or 0) * (shape.height or 0) > self._large:
                self.unread.setdefault(_PICTURES, set()).add(number)
        elif getattr(shape, "has_table", False):
            yield self._table(element, number)
        elif getattr(shape, "has_chart", False):
            yield from self._chart(shape.chart.element, number)
        elif (diagram := element.find(f".//{DIAGRAM_PARTS}")) is not None:
            yield Prose(diagram_text(shape.part.related_part(diagram.get(f"{RELATION}dm")).blob), number)
        elif element.tag.endswith("graphicFrame"):
            self.unread.setdefault(_OBJECTS, set()).add(number)
        else:
            yield Prose("\n".join(drawn_text(element)), number)

    def _table(self, table: Any, number: int) -> Block:
        cells = (
            [
                Cell(" ".join(drawn_text(cell)), cell.gridSpan, cell.rowSpan)
                for cell in row.tc_lst
                if not cell.is_spanned
            ]
            for row in table.iterfind(".//{*}tr")
        )
        return self._grids.table(cells, page=number)

    def _chart(self, chart: Any, number: int) -> Iterator[Block]:
        """As tables of the values that it draws. Series that have the same categories share a table."""
        tables: dict[tuple[tuple[int, str], ...], list[tuple[str, dict[int, str]]]] = {}
        for series in chart.iterfind(".//{*}plotArea/*/{*}ser"):
            name = " ".join(value.text or "" for value in series.iterfind("{*}tx//{*}v"))
            columns = tables.setdefault(tuple(_points(series, "cat", "xVal").items()), [])
            columns.append((name, _points(series, "val", "yVal")))
            if sizes := _points(series, "bubbleSize"):
                columns.append((f"{name} size", sizes))
        for categories, series in tables.items():
            columns = [("", dict(categories)), *series]
            places = sorted({at for _, points in columns for at in points})
            rows = [
                [name for name, _ in columns],
                *([points.get(at, "") for _, points in columns] for at in places),
            ]
            cells = ([Cell(text) for text in row] for row in rows)
            yield self._grids.table(cells, caption=" ".join(drawn_text(chart)), page=number)


def _points(series: Any, *axes: str) -> dict[int, str]:
    """A series' values along one axis, by their places, as the chart shows them."""
    points: dict[int, str] = {}
    for point in (point for axis in axes for point in series.iterfind(f"{{*}}{axis}//{{*}}pt")):
        at, text = int(point.get("idx", 0)), point.findtext("{*}v") or ""
        if number_format := point.get("formatCode") or point.getparent().findtext("{*}formatCode"):
            text = shown_number(text, number_format)
        # Categories may have levels, of which the outer ones come later.
        points[at] = f"{text} {points.get(at, '')}".strip()
    return points
