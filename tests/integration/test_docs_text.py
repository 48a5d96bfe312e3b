"""The docs' links lead somewhere, their commands parse, and they list what is public."""

import re
import shlex
from collections import defaultdict
from importlib import import_module

import click
import pytest

from pgfresh.cli import pgfresh
from tests.support.pages import DOCS, PAGES, ROOT, name_of


def links(page):
    """Each relative link, as the file that it leads to and its anchor."""
    prose = re.sub(r"^```.*?^```|`[^`\n]+`", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        yield (page.parent / target).resolve() if target else page, anchor


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere_and_commands_parse(page):
    for file, anchor in links(page):
        assert file.exists(), file
        assert not anchor or anchor in anchors(file), f"{name_of(file)}#{anchor}"
    for line in re.findall(r"^\$ (?:uv run )?pgfresh (.*)", page.read_text(), re.MULTILINE):
        command, words = pgfresh, shlex.split(line, comments=True)
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
        command.make_context("pgfresh", words)


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    assert set(DOCS.rglob("*.md")) - {file for file, _ in links(index)} == {index}


def test_the_pages_that_the_code_names_exist():
    packages = ("benchmarks", "db_triggers", "examples", "pgfresh", "retrieval")
    files = [ROOT / ".env.example", *(file for name in packages for file in (ROOT / name).rglob("*.py"))]
    named = {path for file in files for path in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text())}
    assert named
    assert {path for path in named if not (ROOT / path).exists()} == set()


def test_each_module_exports_what_the_reference_says_is_public():
    public = defaultdict(set)
    page = (DOCS / "reference/public-api.md").read_text().partition("## Errors")[0]
    for module, names in re.findall(r"^\| `([\w.]+)` \| (.*?) \|", page, re.MULTILINE):
        public[module].update(re.findall(r"`(\w+)`", names))

    assert "cached" in public["pgfresh"]
    assert {module: set(import_module(module).__all__) for module in public} == public
    for module, names in public.items():
        assert all(hasattr(import_module(module), name) for name in names)
