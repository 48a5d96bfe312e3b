"""What a Word paragraph gets from its style and its list: a heading's level, a number, or being hidden."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from xml.etree.ElementTree import Element

from retrieval.ingest.readers.numerals import numeral

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"

_LEVELS = 9
_MAX_INHERITANCE = 20
_FIRSTS = {"lowerLetter": "a", "upperLetter": "A", "lowerRoman": "i", "upperRoman": "I"}


def value(element: Element | None, path: str) -> str | None:
    """Of the setting at a path such as `pPr/pStyle`. One that is present without a value is on."""
    found = None if element is None else element.find("/".join(W + step for step in path.split("/")))
    return None if found is None else found.get(f"{W}val", "on")


def is_on(setting: str | None) -> bool:
    return setting in ("on", "1", "true")


class Styles:
    def __init__(self, styles: Element, numbering: Element | None) -> None:
        self._styles = {style.get(f"{W}styleId"): style for style in styles.iter(f"{W}style")}
        self._inherited = cache(self._look_up)
        self._lists = _Lists(numbering)

    def is_title(self, paragraph: Element) -> bool:
        return (self._inherited(value(paragraph, "pPr/pStyle"), "name") or "").lower() == "title"

    def heading_level(self, paragraph: Element) -> int:
        """0 for body text. Built-in styles keep their English names in every language."""
        name = (self._inherited(value(paragraph, "pPr/pStyle"), "name") or "").lower()
        if name.startswith("heading ") and name[8:].isdecimal():
            return int(name[8:])
        level = self._setting(paragraph, "pPr/outlineLvl") or ""
        return int(level) + 1 if level.isdecimal() and int(level) < _LEVELS else 0

    def label(self, paragraph: Element) -> str:
        """The bullet or number that Word draws before it. Call it once for each paragraph, in order."""
        level = self._setting(paragraph, "pPr/numPr/ilvl") or "0"
        return self._lists.next_label(self._setting(paragraph, "pPr/numPr/numId"), level)

    def is_hidden(self, run: Element, paragraph: Element) -> bool:
        return is_on(
            value(run, "rPr/vanish")
            or self._inherited(value(run, "rPr/rStyle"), "rPr/vanish")
            or self._inherited(value(paragraph, "pPr/pStyle"), "rPr/vanish")
        )

    def _setting(self, paragraph: Element, path: str) -> str | None:
        return value(paragraph, path) or self._inherited(value(paragraph, "pPr/pStyle"), path)

    def _look_up(self, name: str | None, path: str) -> str | None:
        for _ in range(_MAX_INHERITANCE):
            if (style := self._styles.get(name)) is None or (found := value(style, path)):
                return None if style is None else found
            name = value(style, "basedOn")
        return None


class _Lists:
    """Word stores no paragraph's number, though people cite a clause by it, so it is counted here."""

    def __init__(self, numbering: Element | None) -> None:
        def each(tag: str) -> Iterator[Element]:
            return iter(()) if numbering is None else numbering.iter(W + tag)

        self._levels = {
            (shape.get(f"{W}abstractNumId"), level.get(f"{W}ilvl")): level
            for shape in each("abstractNum")
            for level in shape.iter(f"{W}lvl")
        }
        self._shapes = {given.get(f"{W}numId"): value(given, "abstractNumId") for given in each("num")}
        self._restarts = {
            (given.get(f"{W}numId"), override.get(f"{W}ilvl")): value(override, "startOverride")
            for given in each("num")
            for override in given.iter(f"{W}lvlOverride")
        }
        self._counts: defaultdict[str | None, dict[int, int]] = defaultdict(dict)

    def next_label(self, list_id: str | None, level: str) -> str:
        shape = self._shapes.get(list_id)
        if list_id is None or (shape, level) not in self._levels or not level.isdecimal():
            return ""
        if value(self._levels[shape, level], "numFmt") == "bullet":
            return "- "
        depth, counts = int(level), self._counts[shape]
        if restart := self._restarts.pop((list_id, level), None):
            counts[depth] = int(restart)
        else:
            counts[depth] = counts[depth] + 1 if depth in counts else self._start(shape, depth)
        for deeper in range(depth + 1, _LEVELS):
            counts.pop(deeper, None)
        label = value(self._levels[shape, level], "lvlText") or ""
        for at in range(min(depth + 1, _LEVELS)):
            kind = value(self._levels.get((shape, str(at))), "numFmt") or ""
            label = label.replace(
                f"%{at + 1}", numeral(counts.get(at, self._start(shape, at)), _FIRSTS.get(kind, "1"))
            )
        return f"{label} " if label else ""

    def _start(self, shape: str | None, depth: int) -> int:
        return int(value(self._levels.get((shape, str(depth))), "start") or 1)
