"""Rewrites the HTML within Markdown as the Markdown that a reader would see. Code stays as it is."""

import html
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from html.entities import html5

import turbohtml

from retrieval.ingest.outline import Block, Heading, Row, Table
from retrieval.ingest.readers.markup.hidden import is_hidden
from retrieval.ingest.readers.markup.html import BREAKS, LEVELS, MARKS, read_html
from retrieval.ingest.readers.notation import with_scripts

CODE_SPAN = r"(?<!`)(?P<ticks>`++)(?:[^\n]|\n(?!\n)){1,1000}?(?<!`)(?P=ticks)(?!`)|\\[`<&{]"
_MARKUP = (
    r"(?P<comment><!--)"
    r"|<(?P<closing>/)?(?P<tag>[a-zA-Z][a-zA-Z0-9]*+)(?P<attributes>[\s/][^<>]*+)?>"
    r"|(?P<entity>&#?\w{1,32};)"
    # A link definition that serves as a comment, a doctype, and a picture that is spelt out in the text.
    r"|(?P<unseen>^\[[^\]\n]{1,50}\]: *(?:#|<>) +[(\"'].*"
    r"|<!(?i:doctype)[^<>]*>|data:[\w/+.-]{1,50};base64,[\w+/=]+)"
)
MAYBE_MARKUP = re.compile(_MARKUP, re.MULTILINE)
_TOKEN = re.compile(f"{CODE_SPAN}|{_MARKUP}", re.MULTILINE)
_INLINE = "a abbr b big cite code em font i ins kbd mark q samp small span strong tt u var"
_CONTAINERS = "html head body picture video audio button label svg dialog thead tbody"
_KNOWN = {*BREAKS, *MARKS, *_INLINE.split(), *_CONTAINERS.split()} - {"text"}
_HIDEABLE = {*_KNOWN, "script", "style", "template", "noscript", "nav", "iframe"}
_NEVER_CLOSED = {"br", "hr", "img", "wbr", "p", "li", "meta", "source"}
# With no end tag to vouch for it, `<p` may be a comparison, as in "if n <p and k > 3".
_SURELY_ATTRIBUTES = re.compile(r"\s*+(?:[a-zA-Z][\w:.-]*+\s*+(?:=(?!.*\n[ \t]*+\n).*)?)?/?", re.DOTALL)
# Stands where something was taken out, until the space around it has been closed up.
_CUT = "\0"
_AROUND_CUTS = re.compile(r"(?<![ \t\n\0])[ \t\n]*+\0[ \t\n\0]*+")


def without_html(text: str, code: Sequence[range]) -> str:
    """`code` holds the offsets of the code blocks. What only looks like a tag, as `<String>` does, stays."""
    tokens = list(_tokens(text, code))
    ends = _ends(tokens)
    closings = set(ends.values())
    parts: list[str] = []
    done = 0
    for at, (match, end) in enumerate(tokens):
        if match.start() < done:
            continue
        tag = (match["tag"] or "").lower()
        if match["entity"]:
            seen = _character(match[0])
        elif not tag:
            seen = _CUT
        elif at in ends and tag in _HIDEABLE and _hides(match, tag):
            seen, end = _CUT, tokens[ends[at]][1]
        elif at in ends and tag in ("table", "pre", *LEVELS):
            end = tokens[ends[at]][1]
            blocks = read_html(text[match.start() : end]).blocks
            seen = "\n\n".join([_CUT, *(_as_markdown(block, tag) for block in blocks), _CUT])
        elif (tag in _KNOWN and (at in ends or at in closings)) or _stands_alone(match, tag):
            seen = _in_place_of(match, tag)
        else:
            continue
        parts += text[done : match.start()], seen
        done = end
    return with_scripts(_AROUND_CUTS.sub(_closed_up, "".join([*parts, text[done:]])))


def _tokens(text: str, code: Sequence[range]) -> Iterator[tuple[re.Match[str], int]]:
    """Each piece of markup outside code, with where it ends."""
    blocks = iter(code)
    block, at, last_comment_end = next(blocks, None), 0, text.rfind("-->")
    while match := _TOKEN.search(text, at):
        at = match.end()
        while block is not None and block.stop <= match.start():
            block = next(blocks, None)
        if block is not None and match.start() in block:
            at = block.stop
        elif match["comment"]:
            if at - 2 <= last_comment_end:
                at = text.index("-->", at - 2) + 3
                yield match, at
        elif match["tag"] or match["entity"] or match["unseen"]:
            yield match, at


def _ends(tokens: Sequence[tuple[re.Match[str], int]]) -> dict[int, int]:
    """For each start tag that is closed, the token that closes it."""
    ends = {}
    opened: defaultdict[str, list[int]] = defaultdict(list)
    for at, (match, _) in enumerate(tokens):
        if tag := (match["tag"] or "").lower():
            if not match["closing"]:
                opened[tag].append(at)
            elif opened[tag]:
                ends[opened[tag].pop()] = at
    return ends


def _character(entity: str) -> str:
    """`html.unescape` alone would find `&not` in `&notes;`."""
    is_known = entity.startswith("&#") or entity[1:] in html5
    return html.unescape(entity).replace("\xa0", " ") if is_known else entity


def _stands_alone(match: re.Match[str], tag: str) -> bool:
    return tag in _NEVER_CLOSED and bool(_SURELY_ATTRIBUTES.fullmatch(match["attributes"] or ""))


def _hides(match: re.Match[str], tag: str) -> bool:
    if tag in ("head", "svg") or tag not in _KNOWN:
        return True
    element = (
        turbohtml.parse(f"<span {match['attributes']}>").select_one("span") if match["attributes"] else None
    )
    return element is not None and is_hidden(element)


def _in_place_of(match: re.Match[str], tag: str) -> str:
    if tag == "img":
        return "".join(block.text for block in read_html(match[0]).blocks) + _CUT
    if tag in MARKS:
        return MARKS[tag][bool(match["closing"])]
    if tag not in BREAKS:
        return _CUT
    # A line break would end a row of a table, or a heading.
    line = match.string[max(match.start() - 1000, 0) : match.start()].rpartition("\n")[2]
    return _CUT + (" " if "|" in line or line.startswith("#") else "\n") + _CUT


def _as_markdown(block: Block, tag: str) -> str:
    def line(row: Row) -> str:
        return "| " + " | ".join(cell.replace("|", "\\|") for cell in row.cells) + " |"

    if isinstance(block, Heading):
        return f"{'#' * block.level} {block.text}"
    if isinstance(block, Table):
        rule = "|" + "---|" * max(len(block.header.cells), 1)
        return "\n".join([block.caption, "", line(block.header), rule, *map(line, block.rows)])
    return f"~~~~\n{block.text}\n~~~~" if tag == "pre" else block.text


def _closed_up(match: re.Match[str]) -> str:
    space = match[0]
    if "\n" not in space:
        return " " * bool(space.strip(_CUT))
    indent = space.rpartition("\n")[2]
    return "\n" * min(space.count("\n"), 2) + ("" if _CUT in indent else indent)
