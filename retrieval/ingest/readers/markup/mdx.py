"""Rewrites MDX as Markdown: without its JavaScript, and with the text that its components hold."""

import re

from retrieval.ingest.document import Document
from retrieval.ingest.readers.markup.embedded_html import CODE_SPAN
from retrieval.ingest.readers.markup.markdown import read_markdown

_BRACES = r"\{[^{}]*+\}"
for _ in range(3):
    _BRACES = rf"\{{(?:[^{{}}]++|{_BRACES})*+\}}"
_FENCE = r"^[ \t]*+(?P<fence>```+|~~~+)[^`\n]*+\n.*?(?:^[ \t]*+(?P=fence)[`~]*[ \t]*$|\Z)"
# A statement runs to a blank line that nothing indented follows. Prose may start with these words too.
_MODULE_LINE = (
    r"""import\s+(?:["'{*]|\w+\s*,\s*[{*]|(?:type\s+)?\w+\s+from\s+["'])"""
    r"|export\s+(?:[{*]|(?:const|let|var|function|default|async|class)\s)"
)
_TOKEN = re.compile(
    rf"{_FENCE}|{CODE_SPAN}"
    rf"|(?P<script>^(?:{_MODULE_LINE}).*?(?=\n\n[^\s)}}\]]|\n#|\Z)|\{{/\*(?:(?!\{{/\*).)*?\*/\}})"
    rf"""|<(?P<closing>/)?(?:[A-Z][\w.]*+(?P<props>\s(?:[^<>{{}}"']++|"[^"]*+"|'[^']*+'|{_BRACES})*+|/)?)?>(?P<component>)""",
    re.DOTALL | re.MULTILINE,
)
_SHOWN_PROP = re.compile(r"""\b(?:title|label|caption|alt|description|summary|question)=("[^"]*"|'[^']*')""")
_INDENT = re.compile(r"\n[ \t]+")


def read_mdx(key: str, text: str, fallback_title: str) -> Document:
    return read_markdown(key, _as_markdown(text), fallback_title)


def _as_markdown(text: str) -> str:
    parts: list[str] = []
    done = depth = 0
    for match in _TOKEN.finditer(text):
        between = text[done : match.start()]
        # Within a component, indentation is layout. Markdown would take it for code.
        parts.append(_INDENT.sub("\n", between) if depth else between)
        done = match.end()
        if match["component"] is not None:
            props = match["props"] or ""
            parts += (f"{value[1:-1]} " for value in _SHOWN_PROP.findall(props))
            depth = max(depth - 1, 0) if match["closing"] else depth + (not props.endswith("/"))
        elif match["fence"] and depth:
            indent = match[0][: match.start("fence") - match.start()]
            parts.append("\n".join(line.removeprefix(indent) for line in match[0].split("\n")))
        elif not match["script"]:
            parts.append(match[0])
    return "".join([*parts, text[done:]])
