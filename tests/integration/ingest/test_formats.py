"""What an ingest stores and reports of each format, and of documents that an older reader stored."""

import json
import sys

from retrieval import Document
from retrieval.ingest import preparing
from retrieval.ingest.readers import unparsed
from tests.support.documents import pdf, saved, scan, slides, word, workbook

KEYS = "SELECT key FROM kb_entity ORDER BY key"


async def test_a_mixed_folder_is_read_and_the_rest_is_counted(run, docs, sql):
    docs.write("a.docx", saved(word("one")))
    docs.write("b.xlsx", saved(workbook(Sheet=[["two"]])))
    docs.write("c.pptx", saved(slides(("Title", "three"))))
    docs.write("d.rst", "four")
    docs.write("e.mdx", "<Note>five</Note>")
    docs.write("f.pdf", pdf(scan, ["six"], scan))
    for name in ("g.pages", "h.PNG", "i.png", "~$a.docx"):
        docs.write(name, "x")

    done = await run("ingest", docs)
    assert done.stdout.endswith("1 file partly read. 3 files skipped: 2 .png, 1 .pages.\n")
    assert f"Partly read: {docs}/f.pdf: No text could be read on pages 1, 3" in done.stderr
    assert dict(sql.execute("SELECT content, page FROM kb_chunk").fetchall()) == {
        **dict.fromkeys(["one", "two", "four", "five"]),
        "three": 1,
        "six": 2,
    }

    again = json.loads((await run("ingest", docs, "--json")).stdout)
    assert (again["unchanged"], again["skipped"]) == (6, {".pages": 1, ".png": 2})
    assert [item["key"] for item in again["partly_read"]] == ["f.pdf"]


async def test_without_the_extra_files_are_counted_and_not_pruned(kb, docs, column, monkeypatch):
    docs.write("a.docx", saved(word("one")))
    docs.write("b.xlsx", saved(workbook(Faq=[["id", "text"], ["b", "two"]])))
    docs.write("c.md", "three")
    await kb.ingest(docs)
    for library in ("docx", "openpyxl"):
        monkeypatch.setitem(sys.modules, library, None)
    report = await kb.ingest(docs, prune=True)
    assert report.skipped == {".docx": 1, ".xlsx": 1}
    assert any("pgfresh[documents]" in note for note in report.notes)
    assert column(KEYS) == ["a.docx", "b", "c.md"]


async def test_an_emptied_file_keeps_what_is_stored(kb, docs, column):
    docs.write("a.md", "one")
    await kb.ingest(docs, publish=True)
    docs.write("a.md", "")
    [problem] = (await kb.ingest(docs, publish=True, prune=True)).problems
    assert "empty" in problem.message
    assert column("SELECT content FROM kb_chunk") == ["one"]


async def test_a_guessed_encoding_is_named(run, docs, column):
    text = "Сотрудники получают отпуск каждый год."
    assert "read as cp1251" in (await run("ingest", docs.write("a.txt", text.encode("cp1251")))).stderr
    assert column("SELECT content FROM kb_chunk") == [text]


async def test_one_cause_in_many_records_gives_a_few_lines_and_a_count(run, docs):
    docs.write("lock.json", json.dumps([{f"package{number}": number} for number in range(900)] + [7]))
    docs.write("other.json", '{"name": "x"}')
    lines = (await run("ingest", docs, status=1)).stderr.splitlines()
    assert [line.count("There is no 'id'") for line in lines] == [1, 1, 1, 1, 1, 0, 1, 0]
    assert ("not a record" in lines[5], lines[-1]) == (True, "And 895 more problems.")


async def test_a_better_reader_reaches_stored_documents_and_embeds_what_differs(
    kb, docs, column, monkeypatch
):
    chunk_document = preparing.chunk_document

    def glued(document, *settings, **options):
        chunks = chunk_document(document, *settings, **options)
        return [c._replace(content=c.content.replace("sixteen ", "sixteen"), page=None) for c in chunks]

    docs.write("a.pptx", saved(slides(("Pay", "monthly"), ("Leave", "sixteen weeks"))))
    docs.write("b.md", "the same")
    with monkeypatch.context() as older:
        older.setattr(unparsed, "_VERSION", 0)
        older.setattr(preparing, "chunk_document", glued)
        await kb.ingest(docs)
    report = await kb.ingest(docs)
    assert (report.changed, report.unchanged, report.embedded) == (1, 1, 1)
    stored = column("SELECT concat(page, content) FROM kb_chunk ORDER BY 1")
    assert stored == ["1monthly", "2sixteen weeks", "the same"]


async def test_pruning_says_when_it_reaches_past_the_prefix(kb, column):
    documents = [Document("x", "", "text")]
    await kb.ingest(documents, prefix="A/")
    report = await kb.ingest(documents, prefix="B/", prune=True)
    assert any("'A/x'" in note and "--source" in note for note in report.notes)
    await kb.ingest(documents, prefix="C/", source="C", prune=True)
    assert column(KEYS) == ["B/x", "C/x"]


async def test_rows_from_an_async_iterable(kb, column):
    async def rows():
        for number in range(60):
            yield Document(number, None, f"text {number}")

    assert (await kb.ingest(rows())).added == 60
    assert set(column(KEYS)) == set(map(str, range(60)))
