"""JSON, JSON Lines, CSV and TSV, tidy and as people save them."""

import json
import tracemalloc

import pytest

from retrieval.ingest.document import Document, Problem
from retrieval.ingest.readers import FileReader, Note

RECORDS = [
    {"id": 1, "title": "Pay", "text": 'Say "yes", then\nwait', "cost_centre": "hr"},
    {"id": "2", "title": "VPN", "text": "Connect"},
]
DOCUMENTS = [
    Document("1", "Pay", 'Say "yes", then\nwait', attributes={"cost_centre": "hr"}),
    Document("2", "VPN", "Connect"),
]
LINES = "\n".join(map(json.dumps, RECORDS))
TABLE = 'id~title~text~cost_centre\n1~Pay~"Say ""yes"", then\nwait"~hr\n2~VPN~Connect~\n'
CSV = TABLE.replace("~", ",")


def summary(items):
    return [(item.line, item.key) if isinstance(item, Problem) else item.key for item in items]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", LINES),
        ("a.jsonl", "\ufeff" + LINES.replace("\n", "\r\n\r\n")),
        ("a.jsonl", json.dumps(RECORDS, indent=1)),
        ("a.json", json.dumps(RECORDS, indent=1).encode("utf-16")),
        ("a.json", json.dumps({"count": 2, "items": RECORDS})),
        ("a.json", LINES),
        ("a.CSV", CSV),
        ("a.csv", CSV.replace("\n", "\r")),
        ("a.csv", "sep=;\nHandbook, 2024;;\n\n" + TABLE.replace("~", ";") + ";;;\n"),
        ("a.csv", CSV.replace("id,title,text,cost_centre", " ID ,Title,TEXT,Cost Centre")),
        ("a.csv", CSV.replace("\n2", "\n\nid,title,text,cost_centre\n2").removesuffix(",\n")),
        ("a.tsv", TABLE.replace("~", "\t").replace("\n", "\r\n").encode("utf-16-le")),
    ],
)
def test_every_form_gives_the_same_documents(load, name, content):
    assert load(name, content) == DOCUMENTS


def test_columns_can_be_named(load):
    table = "Question,Answer,id\nWhy?,Because,7\n"
    assert load("a.csv", table, id_column="question", title_column="Question", text_column="Answer") == [
        Document("Why?", "Why?", "Because", attributes={"id": "7"})
    ]
    (problem,) = load("a.csv", table)
    assert "'text' among 'question', 'answer', 'id'" in problem.message
    assert "--text-column" in problem.message


def test_bad_json_lines_are_reported_and_the_rest_go_in(load):
    lines = ['{"id": "a", "text": "x"}', '{"id": ', "[1]", '{"text": "x"}', '{"id": "b"}', "[" * 10**5]
    lines += ['{"id": "c", "text": "x", "n": NaN}', '{"id": "d", "text": "x"}']
    expected = ["a", (2, None), (3, None), (4, None), (5, "b"), (6, None), (7, "c"), "d"]
    assert summary(load("a.jsonl", "\n".join(lines))) == expected


def test_a_cut_json_array_keeps_what_came_before(load):
    assert summary(load("a.json", '[{"id": "a", "text": "x"},\n{"id": "b", "te')) == ["a", (2, None)]
    assert summary(load("a.json", '[{"id": "a", "text": "x"},')) == ["a", (1, None)]


def test_bad_rows_are_reported_and_the_rest_go_in(load):
    table = 'id,text\na,one, two\nb,"open\nc,x\nd\n,x\ne,"y"\n'
    assert summary(load("a.csv", table)) == [(2, None), (3, None), "c", (5, None), (6, None), "e"]


def test_a_damaged_byte_costs_one_record(load):
    table = "id,text\na,très élégant\nb,".encode() + b"\xff\nc,x\n"
    assert summary(load("a.csv", table, encoding="utf-8")) == ["a", (3, "b"), "c"]


def test_quotes_in_unquoted_tsv_and_long_cells(load):
    first, second = load("a.tsv", 'id\ttext\na\t"No" means no\nb\t' + "x" * 200_000)
    assert (first.text, len(second.text)) == ('"No" means no', 200_000)


@pytest.mark.parametrize(("name", "content"), [("a.csv", "id,text\n"), ("a.jsonl", ""), ("a.json", "[]")])
def test_a_failed_export_is_not_taken_for_an_empty_source(load, name, content):
    (problem,) = load(name, content)
    assert "no records" in problem.message


def test_repeated_columns_are_refused(load):
    (problem,) = load("a.csv", "id,text,Text\na,b,c")
    assert "Two columns" in problem.message


@pytest.mark.parametrize(
    ("name", "header", "row"), [("a.csv", "id,text\n", "%d,%s\n"), ("a.jsonl", "", '{"id":%d,"text":"%s"}\n')]
)
def test_big_files_are_streamed(tmp_path, name, header, row):
    path = tmp_path / name
    path.write_text(header + "".join(row % (number, "x" * 5000) for number in range(2000)))
    next(FileReader().read(path))  # Imports do not count.
    tracemalloc.start()
    try:
        assert sum(len(entry.parse().text) for entry in FileReader().read(path)) == 10_000_000
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


def test_two_stray_quotes_in_tsv_do_not_join_its_rows(found):
    note, *documents = found("a.tsv", 'id\ttext\n1\t"Open\n2\tplain\n3\tA 12"\n')
    assert [document.text for document in documents] == ['"Open', "plain", 'A 12"']
    assert "Lines 2 to 4" in note.message


def test_two_stray_quotes_in_csv_are_pointed_out(found):
    note, _ = found("a.csv", 'id,text\n1,"Open\n2,plain\n3,A 12"\n')
    assert (type(note), note.line) == (Note, 2)


def test_a_cell_of_several_lines_with_commas_raises_no_doubt(found):
    [document] = found("a.csv", 'id,text\n1,"Dear all,\nas agreed, we move"\n')
    assert document.text == "Dear all,\nas agreed, we move"


def test_a_column_of_html_is_read_as_a_page(chunks_of):
    body = "<h2>Leave</h2><script>track()</script><p>Sixteen <b>weeks</b></p>"
    assert chunks_of("a.csv", f"id,body\n1,{body}\n") == [("Leave", "Sixteen weeks", None)]
