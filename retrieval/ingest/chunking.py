"""Cuts a document into chunks along its headings, so that an edit changes few of them."""

import hashlib
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from semantic_text_splitter import MarkdownSplitter, TextSplitter

from db_triggers.errors import InputError
from retrieval.ingest.document import Document
from retrieval.ingest.readers.html import html_sections
from retrieval.ingest.readers.markdown import markdown_sections
from retrieval.ingest.readers.sections import Section
from retrieval.schema import passage_text

# Raise it when the same document would be cut differently.
_VERSION = 1
_MIN_CHARACTERS = 50
_CHUNKS_PER_RUN = 4
_MAX_CHUNKS_PER_RUN = 20
_BOUNDARIES = ("\n\n", ".\n", "。", ". ", "\n", " ")
_PARAGRAPH_START = re.compile(r"(?<=\n\n)(?=\S)")


class Chunk(NamedTuple):
    heading: str
    content: str
    page: int | None = None
    """The page on which it starts, counted from 1."""


@dataclass(frozen=True, kw_only=True)
class ChunkSettings:
    max_characters: int = 1000

    def __post_init__(self) -> None:
        if self.max_characters < _MIN_CHARACTERS:
            raise InputError(f"Chunks of {self.max_characters} characters are too small; use 50 or more.")

    @property
    def fingerprint(self) -> str:
        """Leaves out `fits`: a caller who passes one adds the model's name."""
        return hashlib.sha256(f"{_VERSION} {self.max_characters}".encode()).hexdigest()[:16]


def chunk_document(
    document: Document, settings: ChunkSettings | None = None, *, fits: Callable[[str], bool] | None = None
) -> list[Chunk]:
    """In reading order. A chunk whose `passage_text` fails `fits` is split further."""
    size = (settings or ChunkSettings()).max_characters
    splitter = MarkdownSplitter if document.format == "markdown" else TextSplitter

    def fitted(heading: str, content: str) -> Iterator[Chunk]:
        if (
            fits is None
            or fits(passage_text(document.title, heading, content))
            # When the title and heading fill the window, no cut can help.
            or not fits(passage_text(document.title, heading, content[:_MIN_CHARACTERS]))
        ):
            yield Chunk(heading, content)
        else:
            for piece in splitter(len(content) * 2 // 3).chunks(content):
                yield from fitted(heading, piece)

    chunks = [
        chunk
        for heading, body in _under_paths(_sections(document), document.title)
        for run in _runs(body, size)
        for part in _bounded(run, size * _MAX_CHUNKS_PER_RUN)
        for content in splitter(size).chunks(part)
        if content.strip()
        for chunk in fitted(heading, content)
    ]
    return chunks if chunks or not document.title else [Chunk("", document.title)]


def _sections(document: Document) -> list[Section]:
    if document.format == "text":
        return [Section(0, "", document.text)]
    return (html_sections if document.format == "html" else markdown_sections)(document.text)


def _under_paths(sections: list[Section], title: str) -> list[tuple[str, str]]:
    """Each body with its heading path. A heading with nothing under it joins the text next to it."""
    bodies: list[tuple[str, list[str]]] = []
    strays: list[str] = []
    path: list[tuple[int, str]] = []
    following_levels = [section.level for section in sections[1:]] + [0]
    for (level, heading, body), following_level in zip(sections, following_levels, strict=True):
        if level == 1 and heading == title:
            heading = ""  # Every chunk carries the title already.
        path = [*(step for step in path if step[0] < level), (level, heading)]
        # An editor that trims the ends of lines must not cause the text to be embedded again.
        if body := "\n".join(line.rstrip() for line in body.split("\n")).strip("\n"):
            bodies.append((" > ".join(name for _, name in path if name), [*strays, body]))
            strays = []
        elif following_level <= level:
            in_a_path = bodies[-1][0].split(" > ") if bodies else strays
            names = [name for _, name in path if name and name not in in_a_path]
            (bodies[-1][1] if bodies else strays).extend(names)
    return [(heading, "\n\n".join(parts)) for heading, parts in bodies or [("", strays)]]


def _runs(body: str, size: int) -> Iterator[str]:
    """Cuts a long section after paragraphs chosen by their own content, every few chunks on average.

    The splitter fills each chunk in turn, so an insertion could move every later cut. These stay put.
    """
    span = size * _CHUNKS_PER_RUN
    if len(body) <= span:
        yield body
        return
    run: list[str] = []
    for paragraph in _PARAGRAPH_START.split(body):
        run.append(paragraph)
        if zlib.crc32(paragraph.encode()) % span < len(paragraph):
            yield "".join(run)
            run = []
    yield "".join(run)


def _bounded(text: str, limit: int) -> Iterator[str]:
    """The splitter takes quadratic time on a long stretch without breaks."""
    start = 0
    while len(text) - start > limit:
        found = ((text.rfind(mark, start + limit // 2, start + limit), mark) for mark in _BOUNDARIES)
        end = next((at + len(mark) for at, mark in found if at >= 0), start + limit)
        yield text[start:end]
        start = end
    yield text[start:]
