"""Chunks follow headings, lose nothing, and stay put when text is added elsewhere."""

import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retrieval.ingest.chunking import Chunk, ChunkSettings, chunk_document
from retrieval.ingest.document import Document
from retrieval.schema import passage_text


def chunks(text, title="Guide", kind="markdown", **options):
    return chunk_document(Document("k", title, text, format=kind), **options)


def paragraphs(count, seed=0):
    choose = random.Random(seed)
    return [" ".join(f"w{choose.randrange(10**5):05}" for _ in range(40)) + "." for _ in range(count)]


def test_heading_paths():
    text = "intro\n# Guide\n## *Pay*\n### Bonus\nyearly\n```\n# code\n```\n\nLeave\n---\nweeks"
    assert chunks(text) == [
        Chunk("", "intro"),
        Chunk("Pay > Bonus", "yearly\n```\n# code\n```"),
        Chunk("Leave", "weeks"),
    ]


def test_a_heading_with_nothing_under_it_joins_its_neighbour():
    assert chunks("# A\n# B\nb\n## C\n# D\n## E") == [Chunk("B", "A\n\nb\n\nC\n\nD\n\nE")]


@pytest.mark.parametrize("text", ["", " \n", "# Guide"])
def test_a_title_alone_is_one_chunk(text):
    assert chunks(text) == [Chunk("", "Guide")]


def test_trailing_spaces_change_nothing():
    assert chunks("a \n \nb\t\n") == chunks("a\n\nb")


def test_plain_text_has_no_headings():
    assert chunks("# 1 rule", kind="text") == [Chunk("", "# 1 rule")]


def test_html_keeps_headings_and_visible_text():
    page = """<!doctype html><title>T</title><style>p{}</style><nav>Home</nav><h1>Pay</h1><!-- no -->
    <p>Paid <b>month</b>ly &amp;\n on time<p># not a heading<script>x()</script>
    <div><h2>Bands<a href="#b">¶</a></h2><table><tr><td>A</td><td>10</td></tr><tr><td>B<td>20</table></div>
    <pre>a\n  b</pre>"""
    assert chunks(page, kind="html") == [
        Chunk("Pay", "Paid monthly & on time\n\n# not a heading"),
        Chunk("Pay > Bands", "A | 10\nB | 20\n\na\n  b"),
    ]


def test_html_keeps_values_in_their_columns_and_marks_what_only_looks_tell():
    page = """<table><tr><th><th>Free<th>Pro<th>Team
    <tr><td>SSO</td><td></td><td> </td><td>yes</td></tr>
    <tr><td rowspan=2>Seats<td colspan="2">1<td>9
    <tr><td colspan=x>2<td>3<td></table><p>10<sup>6</sup> for <del>$20</del><ins>$15</ins>"""
    [chunk] = chunks(page, kind="html")
    assert chunk.content.splitlines() == [
        *("| Free | Pro | Team", "SSO | | | yes", "Seats | 1 | 1 | 9", "Seats | 2 | 3", ""),
        "10^6 for ~~$20~~$15",
    ]


def test_html_with_thousands_of_unclosed_tags():
    assert sum(chunk.content.count("x") for chunk in chunks("<p>x" * 3000, kind="html")) == 3000


def test_an_insertion_leaves_other_sections_alone():
    sections = [f"## S{number}\n\n" + "\n\n".join(paragraphs(5, number)) for number in range(20)]
    before = chunks("\n\n".join(sections))
    sections[7] = sections[7].replace("\n\n", "\n\n" + "new " * 200, 1)
    assert {chunk.heading for chunk in set(before) ^ set(chunks("\n\n".join(sections)))} == {"S7"}


def test_an_insertion_into_a_long_section_disturbs_little():
    text = paragraphs(300)
    before, after = chunks("\n\n".join(text)), chunks("\n\n".join(paragraphs(1, seed=1) + text))
    assert len(set(after) - set(before)) < len(before) / 10


def test_chinese_is_cut_between_sentences_to_fit_the_model():
    text = "".join(f"第{number}条规定，员工每年可以享受十五天带薪年假。" for number in range(200))
    result = chunks(text, fits=lambda text: len(text) <= 250)
    assert "".join(chunk.content for chunk in result) == text
    assert all(chunk.content.endswith("。") for chunk in result)
    assert all(len(passage_text("Guide", chunk.heading, chunk.content)) <= 250 for chunk in result)
    assert len(result) < 2 * len(text) / 250


@pytest.mark.parametrize("unit", ["x", "word ", "A sentence. "])
def test_long_text_without_paragraphs_is_kept_whole(unit):
    result = chunks(unit * 30_000)
    assert sum(chunk.content.count(unit.strip()) for chunk in result) == 30_000


def test_a_title_that_fills_the_window_does_not_shred_the_text():
    assert len(chunks("word " * 150, title="t" * 300, fits=lambda text: len(text) <= 250)) == 1


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(
        st.sampled_from(
            ["\n# ", "\n## ", "\n\n", "\n===\n", "\n```\n", "\n- ", " ", "。", "\n|", "\n> ", "    "]
        )
    ),
    st.sampled_from(["markdown", "text"]),
)
def test_no_word_is_lost_and_no_chunk_is_too_long(marks, kind):
    text = "".join(f"{mark}w{number}x" for number, mark in enumerate(marks))
    result = chunks(text, kind=kind, settings=ChunkSettings(max_characters=50))
    kept = " ".join(f"{chunk.heading} {chunk.content}" for chunk in result)
    assert set(re.findall(r"w\d+x", kept)) == set(re.findall(r"w\d+x", text))
    assert all(0 < len(chunk.content) <= 50 for chunk in result)


def test_settings_change_the_fingerprint():
    assert ChunkSettings().fingerprint != ChunkSettings(max_characters=500).fingerprint
