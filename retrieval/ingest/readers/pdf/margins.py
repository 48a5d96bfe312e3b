"""Removes running headers and footers. In doubt a line stays, since noise costs less than lost text."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from retrieval.ingest.readers.pdf.layout import HEADING_SIZE, Bookmark, Line, Page, body_size, squeezed

# Shares of the page's height. Between the two, a line must also be set apart from the body.
_MARGIN = 0.08
_WIDEST_MARGIN = 0.2
_MAX_ROWS = 3
_SAME_HEIGHT = 4.0
_PAGE_NUMBER = re.compile(
    r"[-–—|\[( ]*(?:(?:page|p\.)\s*)?(?:\d+|[ivxlc]{1,6})(?:\s*(?:/|of)\s*\d+)?[-–—|\]). ]*", re.IGNORECASE
)
_NUMBER = re.compile(r"\d{1,5}")
_WORD = re.compile(r"[^\W\d]+")


def remove_running_lines(pages: Sequence[Page], bookmarks: Sequence[Bookmark]) -> None:
    written = [page for page in pages if page.lines]
    if len(written) < 2:
        return
    largest = body_size(pages) * HEADING_SIZE
    title_words = {word for bookmark in bookmarks for word in _WORD.findall(bookmark.title.casefold())}
    by_height = defaultdict(list)
    for page in written:
        for from_top in (True, False):
            for line in _in_margin(page, from_top=from_top):
                height = line.top if from_top else line.top - page.height
                by_height[round(height / _SAME_HEIGHT)].append(line)
    running: set[Line] = set()
    for lines in by_height.values():
        running.update(_running(lines, len(written), largest, title_words))
    # Where most pages would be left empty, what repeats is their content, as on labels or tickets.
    if sum(running.issuperset(page.lines) for page in written) * 2 > len(written):
        running = {line for line in running if _PAGE_NUMBER.fullmatch(line.text)}
    for page in written:
        page.lines = [line for line in page.lines if line not in running]


def _in_margin(page: Page, *, from_top: bool) -> list[Line]:
    """The lines at one end of a page that lie outside its body."""

    def reach(line: Line) -> tuple[float, float]:
        return (line.top, line.bottom) if from_top else (page.height - line.bottom, page.height - line.top)

    lines = sorted(page.lines, key=reach)
    outside = rows = 0
    for at, line in enumerate(lines):
        near, far = reach(line)
        space = reach(lines[at + 1])[0] - far if at + 1 < len(lines) else page.height
        if near > page.height * _WIDEST_MARGIN or rows == _MAX_ROWS:
            break
        rows += space > -line.size / 2
        if space > line.size * 0.8:
            return lines[: at + 1]
        # The header of a table that runs over many pages repeats too, and is followed by its rows.
        if far < page.height * _MARGIN and not (line.gaps and lines[at + 1].gaps):
            outside = at + 1
    return lines[:outside]


def _running(lines: Sequence[Line], page_count: int, largest: float, title_words: set[str]) -> Iterator[Line]:
    """Those of the lines at one height that repeat, that count the pages, or that name the section."""
    alike = defaultdict(list)
    for line in lines:
        for form in _forms(line):
            alike[form].append(line)
    repeated = set()
    for twins in alike.values():
        count = len({line.page for line in twins})
        if count > max(page_count / 2, 1) or (count > 1 and all(line.size < largest for line in twins)):
            repeated.update(twins)
    names_section = {line for line in lines if line.size < largest and _is_made_of(line, title_words)}
    # A few lines that happen to repeat, such as the same first line on two pages, are no running header.
    if len({line.page for line in repeated | names_section}) >= max(page_count * 0.4, 2) and repeated:
        yield from repeated | names_section
    yield from (line for line in lines if _PAGE_NUMBER.fullmatch(line.text) and line in repeated)


def _forms(line: Line) -> Iterator[tuple[str, int | None]]:
    """What a line shares with its twins: its text, or a number that keeps in step with the pages."""
    yield "".join(line.text.split()).casefold(), None
    if _PAGE_NUMBER.fullmatch(line.text):
        # A number that does not keep in step is a value, such as the total at the foot of each page.
        printed = _NUMBER.search(line.text)
        yield "", line.page - int(printed[0]) if printed else None
    for number in _NUMBER.finditer(line.text[:200]):
        # Front matter makes printed numbers lag. One that runs ahead counts something else, such as invoices.
        if (lag := line.page - int(number[0])) >= 0:
            yield squeezed(line.text[: number.start()] + line.text[number.end() :]), lag


def _is_made_of(line: Line, title_words: set[str]) -> bool:
    """But for a word such as `Chapter`, and one that was cut short."""
    words = _WORD.findall(line.text.casefold())
    known = sum(word in title_words for word in words)
    return known >= max(len(words) - 2, len(words) / 2, 1) and line.text[-1] not in "!;,"
