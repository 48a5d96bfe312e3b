"""HTML, Markdown, MDX and reStructuredText give what their rendered pages show."""

import pytest

from retrieval.ingest.chunking import chunk_document
from retrieval.ingest.links import link_targets


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.html", '<p>seen<span style="DISPLAY: none">unseen</span>', "seen"),
        ("a.html", "<style>.x{display:none}</style><p>seen<p class=x>unseen", "seen"),
        ("a.html", "<style>@media print{.x{display:none}}</style><p class=x>seen", "seen"),
        ("a.html", "<style>.tab{display:none}.tab:target{display:block}</style><p class=tab>seen", "seen"),
        ("a.html", '<p>See<img src=a.png alt="the floor plan">here', "See the floor plan here"),
        ("a.html", "<div role=navigation><h3>Menu</h3>next</div>seen", "seen"),
        ("a.html", "<b><p>one</b> two<table>three</table>", "one twothree"),
        ("a.md", "seen <!-- unseen\n\n# too --> here", "seen here"),
        ("a.md", "no\xa0break, soft\xadly", "no break, softly"),
        ("a.md", "seen\n\n[//]: # (unseen)", "seen"),
        ("a.md", "seen<div hidden>unseen</div><script>unseen()</script>", "seen"),
        ("a.md", '<img alt="floor plan" src="a.png"> R&amp;D', "floor plan R&D"),
        ("a.md", "`<!-- code -->` and List<String>", "`<!-- code -->` and List<String>"),
        ("a.md", "If n <p we shrink.\n\nStop at k > 3.", "If n <p we shrink.\n\nStop at k > 3."),
        ("a.md", "0.01<p =0.05 at age >65", "0.01<p =0.05 at age >65"),
        ("a.md", "one<br />two<hr noshade>three<p class=x>four", "one\ntwo\nthree\nfour"),
        ("a.md", "terms&notes; caf&eacute; &#8364;5", "terms&notes; café €5"),
        (
            "a.html",
            "<ol start=3><li><p>Ask<li hidden>no<li value=7>Wait<li></ol>Go",
            "3. Ask\n\n7. Wait\n\nGo",
        ),
        ("a.html", "<ol reversed><li><ol type=I><li>Ask</ol><li>Wait</ol>", "2. I. Ask\n\n1. Wait"),
        ("a.rst", "(c) Ask\n(d) Wait\n\n#. Go", "c. Ask\n\nd. Wait\n\n1. Go"),
        (
            "a.html",
            "10<sup>-3</sup>, 2<sup>n+1</sup>, <sup>1</sup>5, 1<sup>st</sup>",
            "10^-3, 2^(n+1), ^1 5, 1st",
        ),
        ("a.md", "H<sub>2</sub>O, 101<sub>2</sub>, a<sub>n+1</sub>", "H2O, 101_2, a_(n+1)"),
        ("a.md", "<sub>Small print here</sub>", "Small print here"),
        (
            "a.html",
            "<math><semantics><mrow><mn>1</mn><mfrac><mn>1</mn><msup><mi>x</mi><mn>2</mn></msup></mfrac>"
            "</mrow><annotation>tex</annotation></semantics></math>",
            "1 (1/(x^2))",
        ),
        (
            "a.html",
            "<input type=checkbox checked>Pay <input value=12><input type=hidden value=x>",
            "☒ Pay 12",
        ),
        ("a.rst", r":code:`!List<int>` and :math:`\pi` of 101\ :sub:`2`", r"!List<int> and \pi of 101_2"),
        ("a.md", "```\n<!-- code -->\n```", "```\n<!-- code -->\n```"),
        ("a.mdx", "import Tabs from './tabs'\n\nimport duties apply {/* unseen */}", "import duties apply"),
        ("a.mdx", '<Note title="Careful" on={() => a > b}>\n    Hot\n</Note>', "Careful\nHot"),
        ("a.rst", "seen\n\n.. unseen\n\n.. toctree::\n\n   unseen", "seen"),
        ("a.rst", "Call :func:`run` in :ref:`the guide <setup>`.", "Call run in the guide."),
        ("a.rst", ".. versionadded:: 2.0\n\n   Tabs.", "versionadded: 2.0\n\nTabs."),
        ("a.rst", ".. code-block:: python\n   :linenos:\n\n   x = *y", "x = *y"),
    ],
)
def test_what_shows(chunks_of, name, content, expected):
    assert [chunk.content for chunk in chunks_of(name, content)] == [expected]


def test_a_placeholder_title_gives_way_to_the_heading(load):
    assert load("a.html", "<title>Untitled Document</title><h1>Leave</h1>Ask")[0].title == "Leave"


def test_rst_headings_and_links(load):
    [document] = load("a.rst", "Guide\n=====\n\nPay\n---\n\nSee `leave <leave.rst>`_.\n")
    assert (document.title, link_targets(document)) == ("Guide", ["leave.rst"])
    assert chunk_document(document) == [("Pay", "See leave.", None)]


def test_rst_reads_no_other_file_and_says_so(load, tmp_path):
    (other := tmp_path / "other.txt").write_text("private")
    [document] = load("a.rst", f"Text\n\n.. include:: {other}\n\n.. raw:: html\n   :file: {other}\n")
    assert "private" not in document.text
    assert str(other) in document.outline.omissions[0]


@pytest.mark.parametrize(
    ("page", "word", "count"),
    [
        ("<h1>word " * 4000, "word", 4000),
        ("<pre>" + "line<br>" * 8000, "line", 8000),
        ("<b>log</b> line<br>" * 32_000, "log", 32_000),
        ("<div>deep " * 5000, "deep", 5000),
        ("<table><tr><th>cell<td>" * 2000, "cell", 2000),
    ],
    ids=["headings", "pre", "inline", "nested", "tables"],
)
def test_degenerate_html_is_kept_whole(load, page, word, count):
    assert load("a.html", page)[0].text.count(word) == count


def test_rst_names_the_tables_and_data_that_it_would_fetch(load):
    [document] = load(
        "a.rst", ".. autodata:: LIMIT\n\n.. csv-table:: Rates\n   :widths: 1\n   :file: rates.csv\n"
    )
    assert document.outline.omissions[0].endswith("autodata LIMIT, csv-table rates.csv.")
