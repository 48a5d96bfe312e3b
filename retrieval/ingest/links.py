"""Finds the links in a document, and the keys that they point at."""

import posixpath
import re
import unicodedata
from collections.abc import Iterator
from urllib.parse import unquote

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline

from db_triggers.errors import InputError
from retrieval.ingest.document import MAX_KEY, Document, check_name
from retrieval.ingest.outline import OutlinedDocument
from retrieval.ingest.readers import SUFFIXES
from retrieval.ingest.readers.markup.html import anchors

_WIKI_LINK = re.compile(r"(!?)\[\[([^\[\]\n]{1,1000})\]\](?!\()")
_EXTERNAL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:|//|www\.")
_IMAGE = re.compile(r"\.(png|jpe?g|gif|svg|webp|avif|bmp)$", re.IGNORECASE)


def link_targets(document: Document) -> list[str]:
    """Each internal target once, in order, without fragment or query. A wiki link's is `[[name]]`.

    They depend on `linking_text` alone, so they can be stored by content.
    """
    found: Iterator[str]
    if isinstance(document, OutlinedDocument):
        found = map(_internal, document.outline.links)
    elif document.format == "html":
        found = _anchors(document.text)
    elif document.format == "markdown" and ("[" in document.text or "<" in document.text):
        found = _markdown_targets(document.text)
    else:
        return []
    return list(dict.fromkeys(filter(None, found)))


def linking_text(document: Document) -> str:
    if isinstance(document, OutlinedDocument):
        return f"outline {document.outline.links}"
    return f"{document.format} {document.text}"


def resolve(target: str, key: str) -> str | None:
    """The key that a target means in the document `key`; None for itself, or for what cannot be a key.

    Paths are relative to the document, or with a leading slash to the folder that was ingested, as is a wiki
    link with any slash. Between files, a missing suffix is the linking file's, and a folder means its index.
    """
    if target.startswith("[[") and target.endswith("]]"):
        target = target[2:-2]
        if "/" in target and not target.startswith("."):
            target = "/" + target
    path = posixpath.join(posixpath.dirname(key), target).lstrip("/")
    suffix = posixpath.splitext(key)[1]
    if suffix.lower() in SUFFIXES:
        if posixpath.basename(path) in ("", ".", ".."):
            path = posixpath.join(path, "index")
        if posixpath.splitext(path)[1].lower() not in SUFFIXES:
            path += suffix
    path = unicodedata.normalize("NFC", posixpath.normpath(path))
    try:
        check_name("key", path, MAX_KEY)
    except InputError:
        return None
    return None if path == key or path.partition("/")[0] in (".", "..") else path


def _internal(url: str) -> str:
    url = url.strip()
    path = re.split("[#?]", url, maxsplit=1)[0]
    return "" if _EXTERNAL.match(url) or _IMAGE.search(path) else unquote(path).replace("\0", "")


def _wiki_rule(state: StateInline, silent: bool) -> bool:
    match = _WIKI_LINK.match(state.src, state.pos, state.posMax)
    if not match:
        return False
    if not silent:
        # In a table, the bar before an alias is escaped.
        state.push("wiki_link", "", 0).content = re.split(r"#|\\?\|", match[2], maxsplit=1)[0].strip()
    state.pos = match.end()
    return True


_MARKDOWN = MarkdownIt()
_MARKDOWN.inline.ruler.before("link", "wiki_link", _wiki_rule)


def _markdown_targets(text: str) -> Iterator[str]:
    for block in _MARKDOWN.parse(text):
        for token in block.children or [block]:
            if token.type == "link_open":
                yield _internal(str(token.attrs["href"]))
            elif token.type in ("html_inline", "html_block"):
                yield from _anchors(token.content)
            elif token.type == "wiki_link" and (name := token.content):
                yield "" if "://" in name or _IMAGE.search(name) else f"[[{name}]]"


def _anchors(html: str) -> Iterator[str]:
    return map(_internal, anchors(html) if "href" in html.lower() else [])
