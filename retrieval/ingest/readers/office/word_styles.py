"""What a Word paragraph gets from its style and its list: a heading's level, a number, or its looks."""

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

    def look(self, run: Element, paragraph: Element, name: str) -> str | None:
        """A setting of a run's text, such as `vanish`: its own, its style's or its paragraph's style's."""
        path = f"rPr/{name}"
        return (
            value(run, path)
            or self._inherited(value(run, "rPr/rStyle"), path)
            or self._inherited(value(paragraph, "pPr/pStyle"), path)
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
        self._overrides = {
            (given.get(f"{W}numId"), level.get(f"{W}ilvl")): level
            for given in each("num")
            for level in given.iter(f"{W}lvl")
        }
        self._counts: defaultdict[str | None, dict[int, int]] = defaultdict(dict)

    def next_label(self, list_id: str | None, level: str) -> str:
        shape = self._shapes.get(list_id)
        if list_id is None or (shape, level) not in self._levels or not level.isdecimal():
            return ""

        def setting(depth: int, name: str) -> str:
            usual = self._levels.get((shape, str(depth)))
            return value(self._overrides.get((list_id, str(depth)), usual), name) or ""

        def start(depth: int) -> int:
            return int(setting(depth, "start") or 1)

        depth, counts = int(level), self._counts[shape]
        if setting(depth, "numFmt") == "bullet":
            return "- "
        if restart := self._restarts.pop((list_id, level), None):
            counts[depth] = int(restart)
        else:
            counts[depth] = counts[depth] + 1 if depth in counts else start(depth)
        for deeper in range(depth + 1, _LEVELS):
            counts.pop(deeper, None)
        label = setting(depth, "lvlText")
        for at in range(min(depth + 1, _LEVELS)):
            # Legal numbering writes the clause under Article II as 2.01.
            kind = setting(at, "numFmt")
            first = "1" if is_on(setting(depth, "isLgl")) else _FIRSTS.get(kind, "1")
            number = numeral(counts.get(at, start(at)), first)
            label = label.replace(f"%{at + 1}", number.zfill(2) if kind == "decimalZero" else number)
        return f"{label} " if label else ""
