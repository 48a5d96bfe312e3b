"""Reads reStructuredText through docutils, including the directives and roles that only Sphinx knows."""

import re
from typing import Any

from docutils import nodes
from docutils.core import publish_doctree, publish_from_doctree
from docutils.parsers.rst import Directive, directives, roles
from docutils.statemachine import StringList
from docutils.utils import unescape

from retrieval.ingest.outline import Outline
from retrieval.ingest.readers.markup.html import read_html

_SETTINGS = {
    # A document must not pull in other files or URLs, and no docutils.conf may allow it.
    "file_insertion_enabled": False,
    "_disable_config": True,
    "report_level": 5,
    "halt_level": 5,
    "traceback": True,
    "doctitle_xform": False,
    "docinfo_xform": False,
    "initial_header_level": 1,
    "line_length_limit": 1_000_000,
    "embed_stylesheet": False,
    "stylesheet_path": "",
    "output_encoding": "unicode",
    "syntax_highlight": "none",
    "footnote_backlinks": False,
    "math_output": "LaTeX",
}
_DIRECTIVE = re.compile(r"\.\.[ \t]+([\w:.+-]+?) ?::(?!\S)")
_ROLE = re.compile(r":([\w.+-]{1,50}(?::[\w.+-]{1,50})?):`")
_OPTION = re.compile(r":[\w-]+:(\s|$)")
_TARGET = re.compile(r"(?<=\S)\s*<[^<>]*>$")
_STANDARD = set("table csv-table list-table image figure replace unicode date raw role title rubric".split())
_SCRIPT_ROLES = {"sup", "superscript", "sub", "subscript"}
_VERBATIM_ROLES = set("code literal math samp file kbd command regexp".split())
_UNSEEN = set(
    "toctree index highlight contents sectnum meta default-role currentmodule module tabularcolumns "
    "section-numbering testsetup testcleanup sectionauthor moduleauthor rst-class cssclass".split()
)
_CODE = set("code code-block sourcecode doctest testcode testoutput math productionlist graphviz".split())
_INCLUDING = re.compile(
    "include|literalinclude|auto(module|class|function|method|summary|data|attribute|exception)"
)
_FETCHING = re.compile(
    r"^[ \t]*\.\. (csv-table|raw)::.*\n(?:[ \t]+:.*\n)*?[ \t]+:(?:file|url): *(.*)", re.MULTILINE
)
_UNTITLED = {"container", "only", "compound", "epigraph", "glossary", "hlist"}


def read_rst(text: str) -> Outline:
    for name in {name.lower() for name in _DIRECTIVE.findall(text)} - _STANDARD:
        directives.register_directive(name, _AnyDirective)
    for name in {name.lower() for name in _ROLE.findall(text)} - _SCRIPT_ROLES:
        roles.register_local_role(name, _any_role)
    tree = publish_doctree(text, settings_overrides=_SETTINGS)
    # What docutils cannot parse stands only within its error message, which the writer would drop.
    omissions = [part["taken_from"] for part in tree.findall(nodes.container) if "taken_from" in part]
    for message in list(tree.findall(nodes.system_message)):
        unparsed = list(message.findall(nodes.literal_block))
        if unparsed and (refused := _FETCHING.match(unparsed[0].astext())):
            omissions.append(" ".join(refused.groups()))
        message.parent.replace(message, unparsed)
    for problem in list(tree.findall(nodes.problematic)):
        problem.parent.replace(problem, nodes.Text(problem.astext()))
    html = publish_from_doctree(tree, writer="html5", settings_overrides=_SETTINGS)
    outline = read_html(re.sub("<title>.*</title>", "", html, count=1))
    if omissions:
        outline.omissions.append(f"What it takes from elsewhere was not read: {', '.join(omissions[:20])}.")
    return outline


class _AnyDirective(Directive):
    """Shows a directive's name, argument and body, which is what most of them come to on the page."""

    has_content = True

    def run(self) -> list[nodes.Node]:
        name, lines = self.name.lower(), list(self.content)
        has_argument = bool(self.block_text.partition("\n")[0].partition("::")[2].strip())
        head = lines[: (*lines, "").index("")] if has_argument or (lines and _OPTION.match(lines[0])) else []
        options = next((at for at, line in enumerate(head) if _OPTION.match(line)), len(head))
        argument, body = head[:options], lines[len(head) :]
        if name in _UNSEEN:
            return []
        if name in _CODE:
            return [nodes.literal_block(text="\n".join(argument + body if name == "math" else body))]
        label = "" if name in _UNTITLED else f"{name.rpartition(':')[2]}: {' '.join(argument)}"
        container = nodes.container()
        if _INCLUDING.fullmatch(name):
            container["taken_from"] = " ".join([name, *argument])
        container += nodes.paragraph("", "", *self.state.inline_text(label, self.lineno)[0])
        self.state.nested_parse(StringList(body, source=""), self.content_offset, container)
        return [container]


def _any_role(name: str, source: str, text: str, *_: Any, **__: Any) -> tuple[list[Any], list[Any]]:
    """Shows `the guide <setup>` as `the guide`."""
    shown = text if name.lower() in _VERBATIM_ROLES else _TARGET.sub("", text).lstrip("~!")
    return [nodes.literal(source, unescape(shown, restore_backslashes=name.lower() == "math"))], []
