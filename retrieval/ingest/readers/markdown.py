"""Reads Markdown: its front matter, its title and its headings."""

import re
import tomllib
from typing import Any, ClassVar

import yaml
from markdown_it import MarkdownIt

from db_triggers.errors import first_line
from retrieval.ingest.document import Document
from retrieval.ingest.readers.sections import MAX_HEADING, Section
from retrieval.ingest.readers.unparsed import LineError

_BLOCKS = MarkdownIt().disable("inline")
_INLINE = MarkdownIt()
_MAYBE_HEADING = re.compile(r"^ {0,3}(#|[=-]+[ \t]*$)", re.MULTILINE)
_FRONT_MATTER = re.compile(r"\s*(---|\+\+\+)[ \t]*\n(.*?)^(?:\1|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_FIELD = re.compile(r"""^["']?\w[\w -]*["']?[ \t]*[:=]""", re.MULTILINE)


class _Loader(yaml.SafeLoader):
    """Leaves as text what YAML 1.1 would change: `NO`, `1.10`, `007`, `12:30` and dates."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


for _tag, _pattern in {
    "null": "~|null|",
    "bool": "[Tt]rue|TRUE|[Ff]alse|FALSE",
    "int": "0|-?[1-9][0-9]*",
    "float": r"-?(0|[1-9][0-9]*)\.[0-9]*[1-9]",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


def read_markdown(key: str, text: str, fallback_title: str) -> Document:
    attributes, body = _front_matter(text)
    name = next((name for name in attributes if str(name).lower() == "title"), "title")
    title = attributes.pop(name, None)
    if title is None or title == "":
        title = next(
            (s.heading for s in markdown_sections(body) if s.level == 1 and s.heading), fallback_title
        )
    if isinstance(title, int | float):
        title = str(title)
    entity_type = attributes.pop("entity_type", None) or "document"
    return Document(key, title, body.strip("\n").rstrip(), entity_type=entity_type, attributes=attributes)


def _front_matter(text: str) -> tuple[dict[Any, Any], str]:
    match = _FRONT_MATTER.match(text)
    if not match or not _FIELD.search(match[2]):
        return {}, text  # Two horizontal rules, at most.
    try:
        fields = tomllib.loads(match[2]) if match[1] == "+++" else yaml.load(match[2], _Loader)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = text.count("\n", 0, match.start(2)) + 1 + (mark.line if mark else 0)
        cause = getattr(error, "problem", None) or first_line(error)
        raise LineError(line, f"The front matter is invalid ({cause}); try quoting the value.") from None
    return (fields, text[match.end() :]) if isinstance(fields, dict) else ({}, text)


def markdown_sections(text: str) -> list[Section]:
    """Bodies keep their source text. A heading inside code, a list or a quotation starts no section."""
    if not _MAYBE_HEADING.search(text):
        return [Section(0, "", text)]
    lines = text.split("\n")
    tokens = _BLOCKS.parse(text)
    sections, level, heading, start = [], 0, "", 0
    for at, token in enumerate(tokens):
        if token.type == "heading_open" and token.level == 0 and token.map:
            words = _plain(tokens[at + 1].content)
            if len(words) <= MAX_HEADING:
                sections.append(Section(level, heading, "\n".join(lines[start : token.map[0]])))
                level, heading, start = int(token.tag[1]), words, token.map[1]
    return [*sections, Section(level, heading, "\n".join(lines[start:]))]


def _plain(source: str) -> str:
    parts = _INLINE.parseInline(source)[0].children or []
    words = (" " if "break" in part.type else part.content for part in parts if part.type != "html_inline")
    return " ".join("".join(words).split())
