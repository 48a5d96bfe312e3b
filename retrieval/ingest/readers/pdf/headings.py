"""Finds a PDF's headings: by its bookmarks if it has any, and otherwise by the size of their type."""

from collections.abc import Iterator, Sequence

from retrieval.ingest.outline import MAX_HEADING
from retrieval.ingest.readers.pdf.layout import HEADING_SIZE, Bookmark, Line, Page, body_size, squeezed

_MAX_LINES = 5
# What a printed heading may have before its bookmark's title, as in `Appendix B.12`.
_MAX_LABEL = 12
_MAX_LEVEL = 6


def mark_headings(pages: Sequence[Page], bookmarks: Sequence[Bookmark]) -> None:
    """Makes each heading one line, with its level set."""
    largest = body_size(pages) * HEADING_SIZE
    for bookmark in bookmarks:
        if squeezed(bookmark.title):
            _mark(pages[bookmark.page - 1].lines, bookmark, largest)
    if not bookmarks:
        _mark_by_size(pages, largest)


def _mark(lines: list[Line], bookmark: Bookmark, largest: float) -> None:
    def likelihood(span: tuple[int, int]) -> tuple[bool, float, float]:
        first, last = lines[span[0]], lines[span[1] - 1]
        distance = abs(last.top - bookmark.top) if bookmark.top is not None else last.top
        return first.size >= largest, -distance, span[1] - span[0]

    if spans := list(_printed(lines, squeezed(bookmark.title), largest)):
        start, end = max(spans, key=likelihood)
        lines[start:end] = [_joined(lines[start:end], bookmark.level)]
        return
    top = bookmark.top or 0.0
    at = next((at for at, line in enumerate(lines) if line.bottom > top and not line.level), len(lines))
    lines.insert(at, Line(bookmark.title, bookmark.page, 0, 0, top, top, largest, level=bookmark.level))


def _printed(lines: Sequence[Line], title: str, largest: float) -> Iterator[tuple[int, int]]:
    """The stretches of lines that spell the title."""
    texts = [squeezed(line.text) for line in lines]
    for end, last in enumerate(texts, 1):
        if not last or last[-1] != title[-1]:
            continue
        for start in range(end - 1, max(end - _MAX_LINES, 0) - 1, -1):
            text = "".join(texts[start:end])
            if lines[start].level or len(text) > len(title) + _MAX_LABEL:
                break
            label = text[: -len(title)]
            is_label = lines[start].size >= largest or (
                len(label) < len(texts[start]) and not label.isalpha()
            )
            if text.endswith(title) and (not label or is_label):
                yield start, end


def _mark_by_size(pages: Sequence[Page], largest: float) -> None:
    sizes = {round(line.size) for page in pages for line in page.lines if line.size >= largest}
    levels = {size: min(level, _MAX_LEVEL) for level, size in enumerate(sorted(sizes, reverse=True), 1)}
    for page in pages:
        groups: list[list[Line]] = []
        for line in page.lines:
            last = groups[-1][-1] if groups else None
            if last and last.size == line.size >= largest and 0 < line.top - last.top < 1.6 * line.size:
                groups[-1].append(line)
            else:
                groups.append([line])
        page.lines = []
        for group in groups:
            heading = _joined(group, levels.get(round(group[0].size), 0))
            is_heading = (
                heading.size >= largest and len(group) < _MAX_LINES and len(heading.text) <= MAX_HEADING
            )
            # A large initial letter, or a large figure, names no section.
            page.lines += [heading] if is_heading and sum(map(str.isalpha, heading.text)) > 1 else group


def _joined(lines: Sequence[Line], level: int) -> Line:
    first = lines[0]
    text = "\n".join(line.text.replace("\t", " ") for line in lines)
    return Line(
        text, first.page, first.left, first.right, first.top, lines[-1].bottom, first.size, level=level
    )
