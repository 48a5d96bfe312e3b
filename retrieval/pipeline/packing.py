"""Stage 4: writes evidence as text for a prompt, within a budget of characters. No I/O."""

import re
from collections.abc import Sequence
from typing import NamedTuple
from xml.sax.saxutils import escape

from retrieval.outcome import Evidence

# Less of a passage than this is not worth its header.
MIN_CONTENT = 120
_CLOSE = "\n</evidence>"
_SEPARATOR = "\n\n"
_OUR_TAG = re.compile(r"<(?=\s*/?\s*evidence)", re.IGNORECASE)


class Packed(NamedTuple):
    context: str
    blocks: int
    shortened: int


def pack(evidence: Sequence[Evidence], budget: int) -> Packed:
    """Keeps as many blocks as fit, best first, and shortens the longest passages to one length."""
    headers, bodies, room = [], [], budget + len(_SEPARATOR)
    reserved = 0
    for block in evidence:
        # A passage must not be able to end its own block, or to begin another.
        header, body = _header(block), _OUR_TAG.sub("&lt;", block.content)
        frame, least = len(header) + len(_CLOSE) + len(_SEPARATOR), min(len(body), MIN_CONTENT)
        if frame + reserved + least > room:
            break
        headers.append(header)
        bodies.append(body)
        room, reserved = room - frame, reserved + least

    limit = _fair_length([len(body) for body in bodies], room)
    texts = [body if len(body) <= limit else body[: limit - 1].rstrip() + "…" for body in bodies]
    context = _SEPARATOR.join(header + text + _CLOSE for header, text in zip(headers, texts, strict=True))
    return Packed(context, len(texts), sum(len(body) > limit for body in bodies))


def _header(block: Evidence) -> str:
    fields = {
        "source": block.key,
        "title": block.title,
        "heading": block.heading,
        "reasons": "; ".join(block.reasons),
        "summary": block.summary,
        "document_summary": None if block.document_summary == block.summary else block.document_summary,
    }
    attributes = "".join(f' {name}="{_quoted(value)}"' for name, value in fields.items() if value)
    return f"<evidence{attributes}>\n"


def _quoted(value: str) -> str:
    # A heading path keeps its ">", which means nothing between quotes.
    return escape(" ".join(value.split()), {'"': "&quot;"}).replace(" &gt; ", " > ")


def _fair_length(lengths: list[int], room: int) -> int:
    """The longest length to which all can be cut and still fit together."""
    for done, length in enumerate(sorted(lengths)):
        share = room // (len(lengths) - done)
        if length > share:
            return share
        room -= length
    return max(lengths, default=0)
