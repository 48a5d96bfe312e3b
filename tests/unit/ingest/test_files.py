"""Folders, and the formats in which a file is one document."""

import os
import sys

import pytest

from retrieval.ingest.document import Document, Problem
from retrieval.ingest.readers import FileReader, ReadOptions, Skipped, total_bytes


def read(path, *options, **progress):
    with FileReader(*options, **progress) as reader:
        return list(reader.read(path))


def test_a_folder_is_walked_in_order_with_progress(tmp_path):
    for name in ("b/z.md", "b/.draft.md", ".git/x.md", "a.txt", "logo.png", "cafe\u0301.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("text")
    (tmp_path / "b/rows.csv").write_text("id,text\n1,x\n")
    (tmp_path / "b/loop").symlink_to(tmp_path)
    counts = []
    found = read(tmp_path, progress=counts.append)
    keys = [item.key for item in found if not isinstance(item, Skipped)]
    assert keys == ["a.txt", "1", "b/z.md", "caf\u00e9.md"]
    assert [item.suffix for item in found if isinstance(item, Skipped)] == ["link to a folder", ".png"]
    assert sum(counts) == total_bytes(tmp_path) == 24


def test_unreadable_paths_are_problems(tmp_path):
    (tmp_path / "broken.md").symlink_to(tmp_path / "gone")
    os.mkfifo(tmp_path / "pipe.md")
    with (tmp_path / "vast.md").open("wb") as vast:
        vast.truncate(20_000_001)
    problems = [*read(tmp_path), *read(tmp_path / "gone")]
    (tmp_path / "x.pages").touch()
    problems += read(tmp_path / "x.pages")
    assert all(isinstance(problem, Problem) for problem in problems)
    assert [problem.key for problem in problems] == ["broken.md", "pipe.md", "vast.md", None, None]


def test_fingerprints_follow_input_and_options_and_need_no_parse(tmp_path):
    def fingerprints(**options):
        return {entry.key: entry.fingerprint for entry in read(tmp_path, ReadOptions(**options))}

    (tmp_path / "a.pdf").write_bytes(b"not parsed")
    (tmp_path / "b.csv").write_text("id,text,more\n1,x,m\n2,y,m\n")
    before = fingerprints()
    assert fingerprints(text_column="more")["1"] != before["1"]
    (tmp_path / "b.csv").write_text("id,text,more\n0,new,m\n1,x,m\n2,edited,m\n")
    assert {key for key, _ in before.items() & fingerprints().items()} == {"a.pdf", "1"}


def test_front_matter(load):
    text = "---\r\nTitle: 1984\r\nentity_type: faq\ncountry: NO\nv: 1.10\r\ntags: [a, 2, true]\n---\nBody"
    attributes = {"country": "NO", "v": "1.10", "tags": ["a", 2, True]}
    assert load("a.md", text) == [Document("a.md", "1984", "Body", entity_type="faq", attributes=attributes)]
    assert load("a.md", '+++\ntitle = "T"\n+++\nBody') == [Document("a.md", "T", "Body")]


def test_without_front_matter(load):
    assert load("a.md", "```\n# no\n```\n# The *title*\nx")[0].title == "The title"
    assert load("notes.md", "---\nJust prose\n---\nx") == [
        Document("notes.md", "notes", "---\nJust prose\n---\nx")
    ]


def test_bad_front_matter_is_located(load):
    (problem,) = load("a.md", "---\nteam: hr\ntitle: a: b\n---\nx")
    assert (problem.line, problem.key) == (3, "a.md")


def test_front_matter_that_expands_without_end_is_refused(load):
    levels = [f"k{n}: &k{n} [{f'*k{n - 1},' * 9}]" for n in range(1, 12)]
    assert "exceed" in load("a.md", "\n".join(["---", "k0: &k0 " + "x" * 99, *levels, "---"]))[0].message


def test_html_titles(load):
    pages = [
        "<title>A &amp; B</title><h1>H</h1>",
        "<svg><title>icon</title></svg><h1>H</h1>",
        "https://a.b/c",
    ]
    assert [load("page.html", page)[0].title for page in pages] == ["A & B", "H", "page"]


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("a.pdf", "pypdfium2"),
        ("a.docx", "docx"),
        ("a.pptx", "pptx"),
        ("a.xlsx", "openpyxl"),
        ("a.rst", "docutils"),
    ],
)
def test_a_named_file_without_its_extra(load, monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, module, None)
    assert "pip install 'pgfresh[documents]'" in load(name, "x")[0].message


@pytest.mark.parametrize("name", ["a.md", "a.txt", "a.html", "a.mdx", "a.rst", "a.pdf", "a.docx"])
@pytest.mark.parametrize("content", [b"", b"\0" * 100])
def test_an_emptied_file_is_a_problem_with_its_key(load, name, content):
    [problem] = load(name, content)
    assert (problem.key, "empty" in problem.message) == (name, True)


def test_a_letterhead_between_two_rules_is_text(load):
    text = "---\nAcme Ltd\n12 High Street\nPhone: 555 0100\nOpen: 9:00: weekdays\n---\nDear all"
    assert load("a.md", text) == [Document("a.md", "a", text)]


def test_a_deep_toml_key_is_refused(load):
    assert "nests more than" in load("a.md", "+++\n" + "a." * 40_000 + "a=1\n+++\nx")[0].message
