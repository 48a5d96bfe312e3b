"""Reads a PowerPoint deck. A slide is a page, and its title is a heading."""

from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any

import pptx
from pptx.shapes.group import GroupShape
from pptx.shapes.picture import Picture

from retrieval.ingest.outline import Block, Heading, Outline, Prose, heading_or_prose, numbered
from retrieval.ingest.readers.grid import Cell, Grids
from retrieval.ingest.readers.office.package import (
    DIAGRAM_PARTS,
    RELATION,
    diagram_text,
    drawn_text,
    open_package,
)

_RUNNING = ("ftr", "sldNum", "dt", "hdr")
_LARGE_PICTURE = 0.4
_HIDDEN = "It hides {}, so nothing there was read."
_PICTURES = "Large pictures on {} were not read."
_COMMENTS = "Comments on {} were not read."
_OBJECTS = "Embedded objects on {} were not read."


def read_slides(raw: bytes) -> Outline:
    deck = pptx.Presentation(open_package(raw))
    reader = _Reader((deck.slide_width or 0) * (deck.slide_height or 0))
    blocks = [block for number, slide in enumerate(deck.slides, 1) for block in reader.slide(slide, number)]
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
        title = slide.shapes.title
        heading = "" if title is None else " ".join(drawn_text(title.element))
        # An empty heading keeps an untitled slide from standing under the title of the one before.
        yield heading_or_prose(1, heading, number) if heading else Heading(1, "", number)
        yield from self._shapes([shape for shape in slide.shapes if shape != title], number)
        # python-pptx passes over a shape that has a fallback for old readers, as one with a formula does.
        for choice in slide.shapes.element.iterfind("{*}AlternateContent/{*}Choice"):
            yield Prose("\n".join(drawn_text(choice)), number)
        if slide.has_notes_slide and (notes := slide.notes_slide.notes_placeholder) is not None:
            yield Prose("\n".join(drawn_text(notes.element)), number)

    def _shapes(self, shapes: Iterable[Any], number: int) -> Iterator[Block]:
        for shape in sorted(shapes, key=lambda shape: (shape.top or 0, shape.left or 0)):
            element = shape.element
            about, placeholder = element.find("*/{*}cNvPr"), element.find("*/*/{*}ph")
            if about.get("hidden") in ("1", "true") or (
                placeholder is not None and placeholder.get("type") in _RUNNING
            ):
                continue
            if isinstance(shape, GroupShape):
                yield from self._shapes(shape.shapes, number)
            elif isinstance(shape, Picture):
                # Without a description of its own, a picture is often described by its file's name.
                yield Prose(text if " " in (text := about.get("descr", "")) else "", number)
                if (shape.width or 0) * (shape.height or 0) > self._large:
                    self.unread.setdefault(_PICTURES, set()).add(number)
            elif getattr(shape, "has_table", False):
                yield self._table(shape.table, number)
            elif getattr(shape, "has_chart", False):
                yield from self._chart(shape.chart, number)
            elif (diagram := element.find(f".//{DIAGRAM_PARTS}")) is not None:
                yield Prose(diagram_text(shape.part.related_part(diagram.get(f"{RELATION}dm")).blob), number)
            elif element.tag.endswith("graphicFrame"):
                self.unread.setdefault(_OBJECTS, set()).add(number)
            else:
                yield Prose("\n".join(drawn_text(element)), number)

    def _table(self, table: Any, number: int) -> Block:
        cells = (
            [Cell(cell.text, cell.span_width, cell.span_height) for cell in row.cells if not cell.is_spanned]
            for row in table.rows
        )
        return self._grids.table(cells, page=number)

    def _chart(self, chart: Any, number: int) -> Iterator[Block]:
        """As the table of the values that it draws."""
        title = " ".join(drawn_text(chart.element))
        try:
            tables = [
                zip_longest(
                    ["", *plot.categories], *([series.name, *series.values] for series in plot.series)
                )
                for plot in chart.plots
            ]
        except (ValueError, NotImplementedError):  # python-pptx does not know every kind of chart.
            self.unread.setdefault(_OBJECTS, set()).add(number)
            return
        for rows in tables:
            cells = (
                [Cell(f"{item:.15g}" if isinstance(item, float) else item or "") for item in row]
                for row in rows
            )
            yield self._grids.table(cells, caption=title, page=number)
