"""Tables of triples, however they were saved."""

import pytest

from retrieval.graph.teaching.files import read_examples, read_triples
from retrieval.ingest.readers import Note

TRIPLES = [("Zoë", "lives in", "Paris, TX"), ("Al", "likes", "tea")]


def read(*file):
    return [item for item in read_with_notes(*file) if not isinstance(item, Note)]


def read_with_notes(tmp_path, content, encoding="utf-8"):
    path = tmp_path / "facts.txt"
    path.write_bytes(content.encode(encoding))
    # One accent is too little to tell a code page by.
    return list(read_triples(path, encoding if encoding == "cp1252" else None))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "content",
    [
        "Zoë\tlives in\tParis, TX\nAl\tlikes\ttea",
        'subject,relation,object\r\nZoë,lives in,"Paris, TX"\r\n,,\r\nAl, likes ,tea\r\n',
        "Facts\n\n#;Tail;Head;Predicate\n1;Paris, TX;Zoë;lives in\n#;Tail;Head;Predicate\n2;tea;Al;likes\n",
        "Zoë|lives\xa0in|Paris, TX|\nAl|likes|tea|\n",
    ],
)
def test_forms_of_one_table(tmp_path, content, encoding):
    assert read(tmp_path, content, encoding) == TRIPLES


def test_triples_above_a_header_are_not_lost(tmp_path):
    assert len(read(tmp_path, "a,b,c\nd,e,f\nsubject,relation,object\ng,h,i\n")) == 3


@pytest.mark.parametrize(
    "content", ["a,b,c\nsubject,relation,object\nd,e,f", "a,b,c\nd,e,f\nvalue,property,source"]
)
def test_a_header_that_may_be_a_triple_is_not_guessed_at(tmp_path, content):
    [problem] = read(tmp_path, content)
    assert "put a header first" in problem.message


@pytest.mark.parametrize(
    "header",
    [
        "Source,Target,Type",
        "head,tail,rel",
        "src,dst,rel",
        ":START_ID,:END_ID,:TYPE",
        "subject,object,relation,source",
    ],
)
def test_an_edge_list_may_name_the_relation_last(tmp_path, header):
    assert read(tmp_path, f"{header}\nAl,tea,likes\n") == TRIPLES[1:]


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("source,target,weight", "names no relation"),
        ("from,to,type,source", "'source' and 'from'"),
        ("Source,Target,Type,Id,Label", "'type' and 'label'"),
    ],
)
def test_an_unclear_header_is_refused(tmp_path, header, cause):
    [problem] = read(tmp_path, f"{header}\nAl,tea,likes\n")
    assert cause in problem.message


def test_stray_quotes_swallow_no_rows_unnoticed(tmp_path):
    note, *triples = read_with_notes(tmp_path, 'Cy\tsaid\t"hi\nDi\tx\ty\nEd\tsaid\tbye"\nAl\tlikes\ttea\n')
    assert "Lines 1 to 3" in note.message
    assert [triple.object for triple in triples] == ['"hi', "y", 'bye"', "tea"]


def test_a_bad_row_spares_the_others(tmp_path):
    items = read(tmp_path, 'subject,relation,object\na,b\na,b,c,d\na,"b,c\nAl,likes,tea\n')
    assert [problem.line for problem in items[:3]] == [2, 3, 4]
    assert items[3:] == TRIPLES[1:]


@pytest.mark.parametrize(("content", "cause"), [("\n", "no records"), ("a,b\nc,d\n", "not triples")])
def test_a_file_without_triples(tmp_path, content, cause):
    [problem] = read(tmp_path, content)
    assert cause in problem.message


def test_examples_may_be_one_array(tmp_path):
    path = tmp_path / "solved.json"
    path.write_text('[\n{"text": "a"},\n{"text": "b"}\n]')
    assert [(record.line, record.content["text"]) for record in read_examples(path, None)] == [
        (2, "a"),
        (3, "b"),
    ]


def test_a_header_in_another_language_is_no_triple(tmp_path):
    assert read_with_notes(tmp_path, "Subjekt;Beziehung;Objekt\nAl;likes;tea\n") == TRIPLES[1:]


def test_a_first_row_that_may_be_a_header_is_pointed_out(tmp_path):
    note, *triples = read_with_notes(tmp_path, "employee,manager,department\nAl,Bo,sales\nCy,Bo,legal\n")
    assert "(employee, manager, department) was taken for a triple" in note.message
    assert len(triples) == 3
    assert not any(isinstance(item, Note) for item in read_with_notes(tmp_path, "a,likes,b\nc,likes,d\n"))
