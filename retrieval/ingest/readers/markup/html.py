"""Reads HTML as a browser shows it: its title, and its visible text and tables under its headings."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

import turbohtml
from turbohtml import Element, Namespace, Node, Text

from retrieval.ingest.document import MAX_TITLE
from retrieval.ingest.outline import Block, Heading, Outline, Prose, heading_or_prose, stored_title
from retrieval.ingest.readers.grid import Cell, Grids
from retrieval.ingest.readers.markup.hidden import hidden_by_styles, is_hidden
from retrieval.ingest.readers.notation import LOWERED, RAISED, grouped, with_scripts
from retrieval.ingest.readers.numerals import numeral

LEVELS = {f"h{level}": level for level in range(1, 7)}
_BLOCKS = "p div section article header footer main aside blockquote pre table ul ol dl figure hr center form"
_LINES = "br li tr td th dt dd caption figcaption summary details address option legend fieldset text"
BREAKS = dict.fromkeys([*_BLOCKS.split(), *LEVELS], "\n\n") | dict.fromkeys(_LINES.split(), "\n")
# Before and after text whose meaning is in its looks: 10^6 is not 106, and a struck price is not the price.
MARKS = {"sup": RAISED, "sub": LOWERED} | dict.fromkeys(("del", "s", "strike"), ("~~", "~~"))
# How MathML's layouts are written on one line, from their parts.
_FORMULAS = (
    dict.fromkeys(("msup", "mover"), "{}^{} ")
    | dict.fromkeys(("msub", "munder"), "{}_{} ")
    | dict.fromkeys(("msubsup", "munderover"), "{}_{}^{} ")
    | {"mfrac": " ({}/{})", "mroot": "root({1}, {0})"}
)
_MAX_FORMULA_DEPTH = 50
_LAID_OUT = ", ".join(["table", "pre", *LEVELS])
_SPACES = re.compile(r"\s+")
_SPAN = re.compile(r"\s*([0-9]{1,5})")
_INTEGER = re.compile(r"\s*(-?[0-9]{1,9})")
# docutils gives a list's kind as its class.
_FIRSTS = {"loweralpha": "a", "upperalpha": "A", "lowerroman": "i", "upperroman": "I"}
_GAPS = ("", " ", "\n", "\n\n")


def read_html(text: str) -> Outline:
    page = turbohtml.parse(text, positions=False)
    blocks = list(_Page(hidden_by_styles(page)).blocks(page))
    titles = [
        stored_title(" ".join(tag.text.split()))
        for tag in page.select("title")
        if tag.namespace is Namespace.HTML
    ]
    titles += [block.text for block in blocks if isinstance(block, Heading) and block.level == 1]
    return Outline(blocks, next((title for title in titles if 0 < len(title) <= MAX_TITLE), ""), _urls(page))


def anchors(text: str) -> list[str]:
    return _urls(turbohtml.parse(text, positions=False))


def _urls(page: turbohtml.Document) -> list[str]:
    return [anchor.attr("href") or "" for anchor in page.select("a[href]")]


class _End(NamedTuple):
    """Of an element."""

    mark: str
    gap: str
    is_numbered: bool


class _Writer:
    """Joins text as a browser does: of the spaces and breaks between two words, only the widest shows."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self._gap = ""
        self.label = ""
        """A list item's number, which waits for the item's first words."""

    def gap(self, gap: str) -> None:
        self._gap = max(self._gap, gap, key=_GAPS.index)

    def words(self, text: str) -> None:
        text = _SPACES.sub(" ", text)
        self.gap(" " * text.startswith(" "))
        self.verbatim(text.strip())
        self.gap(" " * text.endswith(" "))

    def verbatim(self, text: str) -> None:
        if text:
            self._parts += self._gap * bool(self._parts), self.label, text
            self._gap = self.label = ""

    def take(self) -> list[Prose]:
        text, self._parts = with_scripts("".join(self._parts)), []
        return [Prose(text)] if text else []


class _Page:
    def __init__(self, hidden: set[Element]) -> None:
        self._hidden = hidden
        self._grids = Grids()

    def blocks(self, root: Node, *, flat: bool = False, preformatted: bool = False) -> Iterator[Block]:
        """With `flat`, as within a heading or a cell, everything is prose."""
        writer = _Writer()
        labels: dict[Element, str] = {}
        stack: list[Node | _End] = list(reversed(root.children))
        while stack:
            node = stack.pop()
            if isinstance(node, Text):
                (writer.verbatim if preformatted else writer.words)(node.text)
            elif isinstance(node, _End):
                writer.verbatim(node.mark)
                writer.gap(node.gap)
                if node.is_numbered:
                    writer.label = ""
            elif not isinstance(node, Element) or not self._shows(node):
                continue
            elif not flat and (block := self._block(node)):
                yield from writer.take()
                yield block
            elif preformatted and node.tag == "br":
                writer.verbatim("\n")
            elif node.tag == "img":
                writer.words(f" {alt} " if (alt := node.attr("alt")) else "")
            elif node.tag == "input":
                writer.words(_filled_in(node))
            elif node.tag == "math":
                writer.words(_formula(node))
            else:
                children = node.children
                before, after = MARKS.get(node.tag, ("", "")) if children else ("", "")
                writer.gap(gap := BREAKS.get(node.tag, ""))
                writer.verbatim(before)
                if node.tag == "ol":
                    labels.update(self._labels(node))
                writer.label += labels.get(node, "")
                stack += _End(after, gap, node in labels), *reversed(children)
        yield from writer.take()

    def _labels(self, ordered: Element) -> Iterator[tuple[Element, str]]:
        items = self._children(ordered, "li")
        first = ordered.attr("type") or _FIRSTS.get((ordered.attr("class") or "").partition(" ")[0], "1")
        step = 1 if ordered.attr("reversed") is None else -1
        number = _integer(ordered, "start", 1 if step > 0 else len(items))
        for item in items:
            number = _integer(item, "value", number)
            yield item, f"{numeral(number, first)}. "
            number += step

    def _shows(self, element: Element) -> bool:
        return element not in self._hidden and not is_hidden(element)

    def _text(self, element: Element) -> str:
        return "".join(b.text for b in self.blocks(element, flat=True, preformatted=element.tag == "pre"))

    def _block(self, element: Element) -> Block | None:
        if element.tag in LEVELS:
            return heading_or_prose(LEVELS[element.tag], self._text(element).rstrip("¶ \n"))
        if element.tag == "pre":
            return Prose(self._text(element))
        return self._table(element) if element.tag == "table" else None

    def _table(self, table: Element) -> Block | None:
        """None for a table that only lays out the page."""
        sections = self._children(table, "thead", "tbody", "tfoot")
        sections.sort(key=lambda section: section.tag == "tfoot")
        groups = [[self._children(row, "td", "th") for row in self._children(s, "tr")] for s in sections]
        rows = [row for group in groups for row in group if row]
        has_headers = any(cell.tag == "th" for row in rows for cell in row)
        if table.attr("role") in ("presentation", "none") or (
            not has_headers and (table.select_one(_LAID_OUT) or all(len(row) == 1 for row in rows))
        ):
            return None
        if sections[0].tag == "thead":
            header_rows: int | None = len(groups[0])
        else:
            header_rows = len(list(takewhile(_is_header, rows))) or (0 if rows[0][0].tag == "th" else None)
        cells = (
            [self._cell(cell, len(group) - number) for cell in row]
            for group in groups
            for number, row in enumerate(group)
        )
        caption = " ".join(" ".join(map(self._text, self._children(table, "caption"))).split())
        return self._grids.table(cells, header_rows=header_rows, caption=caption)

    def _cell(self, cell: Element, rows_left: int) -> Cell:
        # A rowspan of 0 reaches to the end of its group of rows, and none reaches further.
        return Cell(
            self._text(cell), _span(cell, "colspan") or 1, min(_span(cell, "rowspan") or rows_left, rows_left)
        )

    def _children(self, parent: Element, *tags: str) -> list[Element]:
        return [c for c in parent.children if isinstance(c, Element) and c.tag in tags and self._shows(c)]


def _filled_in(field: Element) -> str:
    kind = (field.attr("type") or "text").lower()
    if kind in ("checkbox", "radio"):
        return " ☐ " if field.attr("checked") is None else " ☒ "
    return f" {field.attr('value') or ''} " if kind in ("text", "number", "date", "email", "tel") else ""


def _formula(element: Element, depth: int = 0) -> str:
    children = [child for child in element.children if isinstance(child, Element)]
    if element.tag.startswith("annotation") or element.tag == "mphantom":
        return ""
    if not children or depth > _MAX_FORMULA_DEPTH:
        return element.text.strip()
    parts = [_formula(child, depth + 1) for child in children]
    if (layout := _FORMULAS.get(element.tag)) and layout.count("{") == len(parts):
        return layout.format(*(grouped(part.strip()) for part in parts))
    text = {"mfenced": ", ", "mtr": ", ", "mtable": "; "}.get(element.tag, "").join(parts)
    return {"msqrt": "√({})", "mfenced": "({})"}.get(element.tag, "{}").format(text)


def _is_header(row: Sequence[Element]) -> bool:
    """The corner above a column of row headers is often a plain cell."""
    return all(cell.tag == "th" for cell in row[1:] or row)


def _span(cell: Element, name: str) -> int:
    digits = _SPAN.match(cell.attr(name) or "")
    return int(digits[1]) if digits else 1


def _integer(element: Element, name: str, default: int) -> int:
    digits = _INTEGER.match(element.attr(name) or "")
    return int(digits[1]) if digits else default
