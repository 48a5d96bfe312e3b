"""A document holds only what Postgres can store."""

import datetime
from uuid import UUID

import pytest

from db_triggers.errors import InputError
from retrieval.ingest.document import Document, Problem, digest


def test_nul_and_lone_surrogates_are_made_storable():
    document = Document("k", " A\0\n title ", "a\0b\ud800\r\nc", attributes={"x\0": ["\udc00"]})
    assert (document.title, document.text) == ("A title", "ab\ufffd\nc")
    assert document.attributes == {"x": ["\ufffd"]}


def test_a_row_of_a_table_makes_a_document():
    assert Document(7, None, "x") == Document("7", "", "x")
    assert Document(UUID(int=1), "t", "x").key == "00000000-0000-0000-0000-000000000001"


def test_attributes_are_copied_as_json():
    given = {"tags": ["a"], "on": datetime.date(2024, 5, 1), 3: (1, None)}
    document = Document("k", "t", "", attributes=given)
    given["tags"].append("b")
    assert document.attributes == {"tags": ["a"], "on": "2024-05-01", "3": [1, None]}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"key": " "}, "empty"),
        ({"key": 7.5}, "string"),
        ({"key": "k" * 501}, "500"),
        ({"key": "a\0"}, "control character"),
        ({"title": "t" * 1001}, "1,000"),
        ({"text": None}, "string"),
        ({"format": "rst"}, "unknown"),
        ({"attributes": []}, "mapping"),
        ({"attributes": {"a": float("nan")}}, "JSON"),
        ({"attributes": {"a": b""}}, "bytes"),
    ],
)
def test_refusals(fields, message):
    with pytest.raises(InputError, match=message):
        Document(**{"key": "k" * 500, "title": "t" * 1000, "text": ""} | fields)


def test_the_fingerprint_follows_content_but_not_attribute_order():
    def fingerprint(**fields):
        return digest(Document("k", "t", "x", **fields))

    assert fingerprint(attributes={"a": 1, "b": 2}) == fingerprint(attributes={"b": 2, "a": 1})
    variants = [{}, {"attributes": {"a": 1}}, {"format": "text"}, {"entity_type": "faq"}]
    assert len({fingerprint(**fields) for fields in variants}) == 4


def test_a_problem_prints_as_one_harmless_line():
    assert str(Problem("a\x1b\n.csv", 3, "Bad.")) == "a\ufffd\ufffd.csv:3: Bad."
