"""Every chunk of a table can be read alone, whatever the format."""

import re

import pytest

from retrieval.ingest.chunking import chunk_document
from retrieval.ingest.document import Document
from tests.support.documents import pdf, saved, slides, word, workbook

HEADER = ["Country", "Allowance", "Approver"]
ROWS = [HEADER, *([f"land{n}", f"{n + 100} euros a day", f"manager{n}"] for n in range(80))]


def markdown(rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]])


def html(rows):
    return "<table>" + "".join("<tr><td>" + "<td>".join(row) for row in rows) + "</table>"


FILES = {
    "a.md": lambda: markdown(ROWS),
    "a.mdx": lambda: markdown(ROWS),
    "html.md": lambda: html(ROWS),
    "a.html": lambda: html(ROWS),
    "a.rst": lambda: ".. csv-table::\n   :header-rows: 1\n\n" + "".join(f"   {','.join(r)}\n" for r in ROWS),
    "a.docx": lambda: saved(word(ROWS)),
    "a.pptx": lambda: saved(slides(("Travel", ROWS))),
    "a.xlsx": lambda: saved(workbook(Travel=ROWS)),
    "a.pdf": lambda: pdf(map("\t".join, ROWS[:41]), map("\t".join, ROWS[41:])),
    "repeated.pdf": lambda: pdf(map("\t".join, ROWS[:41]), map("\t".join, [HEADER, *ROWS[41:]])),
}


@pytest.mark.parametrize("name", FILES)
def test_each_chunk_has_the_header_and_whole_rows(chunks_of, name):
    chunks = chunks_of(name, FILES[name]())
    tables = [
        [words for line in c.content.split("\n") if (words := re.findall(r"\w+", line))] for c in chunks
    ]
    assert len(tables) > 2
    assert all(table[0] == HEADER for table in tables)
    assert [row for table in tables for row in table[1:]] == [" ".join(row).split() for row in ROWS[1:]]


def test_a_header_of_two_rows_names_each_column(chunks_of):
    page = "<table><tr><th rowspan=2>Team<th colspan=2>2025<tr><th>Q1<th>Q2<tr><td>Sales<td>1<td>2</table>"
    assert chunks_of("a.html", page)[0].content == "Team | 2025 Q1 | 2025 Q2\nSales | 1 | 2"


def test_a_row_longer_than_a_chunk_keeps_its_name_and_its_column(chunks_of):
    chunks = chunks_of("a.html", html([["Term", "Meaning"], ["Leave", "Time off. " * 300]]))
    assert all(c.content.startswith("Term | Meaning\nLeave | ") and len(c.content) <= 1000 for c in chunks)
    assert sum(chunk.content.count("off") for chunk in chunks) == 300


def test_a_table_that_is_cut_again_for_the_model_keeps_its_header():
    chunks = chunk_document(Document("k", "T", markdown(ROWS[:15])), fits=lambda text: len(text) < 300)
    assert len(chunks) > 2
    assert all(chunk.content.startswith("| Country") for chunk in chunks)


def test_a_new_row_disturbs_few_chunks(chunks_of):
    rows = [[f"land{n}", f"{n} euros", f"manager{n}"] for n in range(2000)]
    before, after = (set(chunks_of("a.md", markdown([HEADER, *new, *rows]))) for new in ([], ROWS[1:3]))
    assert len(after - before) < len(before) / 5
