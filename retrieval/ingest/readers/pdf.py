"""Reads the text layer of a PDF."""

import io
import logging

from db_triggers.errors import InputError, first_line
from retrieval.ingest.document import MAX_TEXT, MAX_TITLE, Document

_LIGATURES = str.maketrans({"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl"})

# Without a handler, every flaw that pypdf works around is printed to stderr.
logging.getLogger("pypdf").addHandler(logging.NullHandler())


def read_pdf(key: str, raw: bytes, fallback_title: str) -> Document:
    try:
        from pypdf import PdfReader
        from pypdf.errors import DependencyError, FileNotDecryptedError
    except ImportError:
        raise InputError("Reading PDF needs an extra; run: pip install 'pgfresh[documents]'") from None
    pages, length = [], 0
    try:
        reader = PdfReader(io.BytesIO(raw))
        title = str(reader.metadata.title or "").strip() if reader.metadata else ""
        for page in reader.pages:
            pages.append(page.extract_text().strip())
            length += len(pages[-1])
            if length > MAX_TEXT:
                break  # Document refuses it.
    except FileNotDecryptedError:
        raise InputError("The PDF needs a password; save a copy without one.") from None
    except DependencyError:
        raise InputError("The PDF is encrypted; run: pip install 'pypdf[crypto]'") from None
    except Exception as error:  # A damaged file makes pypdf raise nearly anything.
        raise InputError(f"The PDF is damaged ({first_line(error)}); export it again.") from None
    if not length:
        raise InputError("The PDF has no text layer; run it through OCR first.")
    text = "\n\n".join(filter(None, pages)).translate(_LIGATURES)
    return Document(key, title if 0 < len(title) <= MAX_TITLE else fallback_title, text, format="text")
