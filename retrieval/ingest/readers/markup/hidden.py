"""Tells which elements of an HTML page a browser would not show."""

import re
from collections.abc import Iterator
from contextlib import suppress

import turbohtml
from turbohtml import Element

_UNSEEN = frozenset("script style template noscript title desc metadata defs nav iframe datalist rp".split())
_HIDING = re.compile(r"(?<![\w-])(display\s*:\s*none|visibility\s*:\s*(hidden|collapse))", re.IGNORECASE)
_SHOWING = re.compile(r"(?<![\w-])(display\s*:\s*+(?!none)|visibility\s*:\s*visible)", re.IGNORECASE)
_CSS_COMMENT = re.compile(r"/\*.*?(\*/|\Z)", re.DOTALL)
_BRACE = re.compile(r"([^{}]*+)([{}]|\Z)")
# Each selector costs a pass over the page, and one with a colon depends on what the reader does.
_MAX_SELECTORS = 200
_SIMPLE_SELECTOR = re.compile(r"[\w.#-]+([ >]+[\w.#-]+){0,2}")


def is_hidden(element: Element) -> bool:
    """By its own tag and attributes."""
    if element.tag in ("html", "body"):
        return False  # A page that starts hidden is shown by its script.
    return (
        element.tag in _UNSEEN
        or element.attr("role") == "navigation"
        or element.attr("class") == "katex-html"  # A formula's glyphs in drawing order, beside its MathML.
        or element.attr("hidden") not in (None, "until-found")
        or (element.tag == "dialog" and element.attr("open") is None)
        or bool(_HIDING.search(element.attr("style") or ""))
    )


def hidden_by_styles(page: turbohtml.Document) -> set[Element]:
    """What the page's own `<style>` hides, unless anything might show it again, as with a tab or a menu."""
    hiding: dict[str, None] = {}
    showing: dict[str, None] = {}
    for style in page.select("style"):
        for selector, declarations, conditional in _rules(style.text):
            if not _HIDING.search(declarations):
                if _SHOWING.search(declarations):
                    showing[re.split("[:[]", re.split(r"[\s>+~]", selector)[-1])[0]] = None
            elif not conditional and style.attr("media") in (None, "all", "screen"):
                hiding[selector] = None
    # A rule for a bare tag, such as `div {display: block}`, loses to any class that hides.
    shown = [selector for selector in showing if "." in selector or "#" in selector or selector in hiding]
    hidden = _selected(page, list(hiding))
    if not hidden or len(shown) > _MAX_SELECTORS:
        return set()
    return {
        element
        for element in hidden - _selected(page, shown)
        if element.tag not in ("html", "body") and not _SHOWING.search(element.attr("style") or "")
    }


def _rules(sheet: str) -> Iterator[tuple[str, str, bool]]:
    """Each selector with its declarations, and whether it stands within a rule such as `@media`."""
    opened: list[str] = []
    for text, brace in _BRACE.findall(_CSS_COMMENT.sub("", sheet)):
        if brace == "{":
            opened.append(text.rpartition(";")[2])
        elif opened:
            for selector in opened.pop().split(",")[:_MAX_SELECTORS]:
                yield " ".join(selector.split()), text, bool(opened)


def _selected(page: turbohtml.Document, selectors: list[str]) -> set[Element]:
    found: set[Element] = set()
    for selector in filter(_SIMPLE_SELECTOR.fullmatch, selectors[:_MAX_SELECTORS]):
        with suppress(turbohtml.SelectorSyntaxError):  # A browser ignores such a rule too.
            found.update(page.select(selector))
    return found
