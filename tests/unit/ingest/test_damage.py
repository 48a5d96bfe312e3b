"""A damaged, encrypted or hugely compressed file costs that file alone."""

import sys
from contextlib import closing

import pytest

from db_triggers.errors import InputError
from retrieval.ingest.readers import isolation
from tests.support.documents import saved, slides, with_part, word, workbook

PACKAGES = {
    "a.docx": (lambda: word("Text"), "word/document.xml"),
    "a.pptx": (lambda: slides(("Title", "Text")), "ppt/slides/slide1.xml"),
    "a.xlsx": (lambda: workbook(A=[["Text"]]), "xl/worksheets/sheet1.xml"),
}


@pytest.mark.parametrize("name", PACKAGES)
def test_office_files(load, name):
    make, part = PACKAGES[name]
    good = saved(make())
    for content, cause in [
        (good[: len(good) // 2], "damaged"),
        (with_part(good, part, lambda xml: xml[:-30]), "damaged"),
        (bytes.fromhex("d0cf11e0a1b11ae1") + bytes(500), "password"),
        (with_part(good, part, lambda xml: xml + b" " * 60_000_000), "would unpack to 60 MB"),
    ]:
        [problem] = load(name, content)
        assert cause in problem.message
    assert "Text" in load(name, good)[0].text


def test_merged_cells_that_stand_for_too_much_text(load):
    page = "<table><tr><th>a<th>b<tr><td rowspan=0>" + "x" * 100_000 + "<tr><td>y" * 1000
    assert "split the file" in load("a.html", page)[0].message


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems do not enforce both caps.")
def test_the_next_file_is_read_after_one_that_hit_a_cap(monkeypatch):
    monkeypatch.setattr(isolation, "BASE_SECONDS", 0.2)
    with closing(isolation.ReaderProcess()) as process:
        for reader, cause in [("spin", "took over"), ("hoard", "1.0 GB of memory"), ("crash", "crashed")]:
            with pytest.raises(InputError, match=cause):
                process.call(f"tests.support.bad_readers:{reader}", b"")
        assert process.call("builtins:len", b"next") == 4
