"""Which reader takes which suffix."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple

from retrieval.ingest.document import Document
from retrieval.ingest.outline import OutlinedDocument
from retrieval.ingest.readers.delimited import read_delimited
from retrieval.ingest.readers.json_records import read_json, read_json_lines
from retrieval.ingest.readers.markup.html import read_html
from retrieval.ingest.readers.markup.markdown import read_markdown
from retrieval.ingest.readers.markup.mdx import read_mdx

INSTALL_EXTRA = "pip install 'pgfresh[documents]'"


class IsolatedReader(NamedTuple):
    """One that needs the `documents` extra, and runs in the reader process."""

    library: str
    function: str


def _read_text(key: str, text: str, fallback_title: str) -> Document:
    return Document(key, fallback_title, text.strip(), format="text")


def _read_page(key: str, text: str, fallback_title: str) -> Document:
    outline = read_html(text)
    if not any(block.text for block in outline.blocks):
        outline.omissions.append("It shows no text; if a script writes it, save the page from a browser.")
    return OutlinedDocument.of(key, outline, fallback_title)


RECORD_READERS = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".json": read_json,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
}
TEXT_READERS: dict[str, Callable[[str, str, str], Document]] = {
    ".txt": _read_text,
    ".md": read_markdown,
    ".markdown": read_markdown,
    ".mdx": read_mdx,
    ".html": _read_page,
    ".htm": _read_page,
}
ISOLATED_READERS = {
    ".pdf": IsolatedReader("pypdfium2", f"{__package__}.pdf.extraction:read_pdf"),
    ".docx": IsolatedReader("docx", f"{__package__}.office.word:read_word"),
    ".pptx": IsolatedReader("pptx", f"{__package__}.office.slides:read_slides"),
    ".xlsx": IsolatedReader("openpyxl", f"{__package__}.office.workbook:read_workbook"),
    ".rst": IsolatedReader("docutils", f"{__package__}.markup.rst:read_rst"),
}
SUFFIXES = frozenset({*RECORD_READERS, *TEXT_READERS, *ISOLATED_READERS})


def lacks_extra(suffix: str) -> bool:
    return suffix in ISOLATED_READERS and find_spec(ISOLATED_READERS[suffix].library) is None
