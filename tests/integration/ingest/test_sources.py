"""Who owns a key, what pruning may remove, and what becomes of bad input."""

import json

import pytest

from retrieval import Document, PgfreshError
from retrieval.ingest import sources
from retrieval.ingest.readers import FileReader
from tests.support.knowledge import add

KEYS = "SELECT key FROM kb_entity ORDER BY key"


async def test_two_documents_with_one_key(kb, docs, column):
    docs.records("a.jsonl", {"id": "x", "text": "first"}, {"id": "x", "text": "second"})
    for _ in range(2):
        [problem] = (await kb.ingest(docs)).problems
        assert str(problem).startswith(f"{docs}/a.jsonl:2: The key 'x' was already used by {docs}/a.jsonl:1")
        assert column("SELECT content FROM kb_chunk") == ["first"]


async def test_a_key_of_another_source(kb, docs, sql, column, silence):
    add(sql, "by-hand.md", "mine")
    docs.write("hr/index.md", "people")
    await kb.ingest(docs.path / "hr")
    docs.write("hr/it/index.md", "laptops")
    docs.write("hr/it/by-hand.md", "printers")
    with silence():
        report = await kb.ingest(docs.path / "hr/it", prune=True)
    assert ["--prefix" in problem.message for problem in report.problems] == [True, True]
    assert (await kb.ingest(docs.path / "hr/it", prefix="it/")).ok
    assert column(KEYS) == ["by-hand.md", "index.md", "it/by-hand.md", "it/index.md"]


async def test_ids_that_were_given_in_sql_are_passed_over(kb, sql, column):
    sql.execute("INSERT INTO kb_entity (id, key) SELECT n, n FROM generate_series(2, 500) AS n")
    report = await kb.ingest(Document(key, "", "text") for key in "abc")
    assert (report.added, report.failed) == (3, 0)
    assert column("SELECT id FROM kb_entity WHERE source = 'python' ORDER BY key") == [1, 501, 502]


async def test_a_file_alone_and_with_its_folder(kb, docs, column):
    alone = docs.write("a.md", "one"), docs.records("b.jsonl", {"id": "b", "text": "two"})
    await kb.ingest(*alone)
    assert (await kb.ingest(docs)).unchanged == 2
    assert (await kb.ingest(docs.write("a.md", "three"), prune=True)).changed == 1
    assert column("SELECT DISTINCT source FROM kb_entity") == [str(docs.path.resolve())]


async def test_a_nested_file_alone_does_not_become_a_second_document(kb, docs, column):
    file = docs.write("hr/pay.md", "one")
    await kb.ingest(docs)
    [problem] = (await kb.ingest(file)).problems
    assert f"stored as 'hr/pay.md'. Ingest {docs.path.resolve()}" in problem.message
    assert column(KEYS) == ["hr/pay.md"]


async def test_a_file_that_moved_to_another_source_gets_there(kb, docs, column):
    docs.write("old/stays.md", "one")
    docs.write("new/other.md", "two")
    file, folders = docs.write("old/moves.md", "three"), (docs.path / "new", docs.path / "old")
    await kb.ingest(*folders)
    file.rename(docs.path / "new/moves.md")
    assert "prune that source first" in (await kb.ingest(*folders, prune=True)).problems[0].message
    assert (await kb.ingest(*folders, prune=True)).ok
    assert column("SELECT key FROM kb_entity WHERE source LIKE '%new' ORDER BY 1") == ["moves.md", "other.md"]


async def test_a_moved_folder_keeps_its_documents_by_name(kb, docs, tmp_path):
    docs.write("a.md", "one")
    await kb.ingest(docs, source="handbook")
    moved = docs.path.rename(tmp_path / "moved")
    assert "--source" in (await kb.ingest(moved)).problems[0].message
    assert (await kb.ingest(moved, source="handbook")).unchanged == 1


async def test_prune_removes_from_its_own_source_alone(kb, docs, sql, column):
    add(sql, "sql", "text")
    files = [docs.write(name, name) for name in ("broken.md", "gone.md", "kept.md")]
    await kb.ingest(docs, Document("python", "", "text"))
    files[0].write_text("---\ntitle: [\n---\ntext")
    files[1].unlink()
    assert (await kb.ingest(docs)).removed == 0
    report = await kb.ingest(docs, prune=True)
    assert (report.removed, report.failed) == (1, 1)
    assert column(KEYS) == ["broken.md", "kept.md", "python", "sql"]


@pytest.mark.parametrize("left", ["", '{"id": "a", "text": "one"}\n{"id": "b", "te', None])
async def test_prune_refuses_a_damaged_or_missing_export(kb, docs, column, left):
    file = docs.records("all.jsonl", {"id": "a", "text": "one"}, {"id": "b", "text": "two"})
    await kb.ingest(file)
    file.unlink() if left is None else file.write_text(left)
    [error] = (await kb.ingest(file, prune=True, allow_empty=True)).errors
    assert error.startswith("Nothing was pruned")
    assert column(KEYS) == ["a", "b"]


async def test_prune_refuses_an_empty_folder_unless_allowed(run, docs, column):
    file = docs.write("a.md", "one")
    await run("ingest", docs)
    file.unlink()
    assert "--allow-empty" in (await run("ingest", docs, "--prune", status=1)).stderr
    assert column(KEYS) == ["a.md"]
    await run("ingest", docs, "--prune", "--allow-empty")
    assert column(KEYS) == []


async def test_a_dry_run_writes_nothing_and_foretells_the_counts(run, docs, endpoint, server, silence):
    for name in ("changed.md", "gone.md", "same.md"):
        docs.write(name, name)
    await run("ingest", docs, **endpoint)
    docs.write("changed.md", "other")
    docs.write("new.md", "new")
    (docs.path / "gone.md").unlink()
    server.requests.clear()
    command = "ingest", docs, "--prune", "--publish"
    with silence():
        lines = (await run(*command, "--dry-run", **endpoint)).stdout.splitlines()
    assert not server.requests
    assert lines[:-1] == [
        *("change changed.md", "add new.md"),
        *("publish changed.md", "publish new.md", "publish same.md", "remove gone.md"),
    ]
    assert lines[-1] == "Dry run: " + (await run(*command, **endpoint)).stdout.strip()


async def test_bad_input_is_named_and_the_rest_goes_in(run, docs, column, monkeypatch):
    monkeypatch.chdir(docs.path.parent)
    docs.write("bad.pdf", b"%PDF-1.4 nothing")
    docs.write("good.md", "fine")
    docs.write("rows.csv", "id;text\n1;one\n;no key\n3;three\n")
    docs.write("rows.jsonl", '{"id": "4", "text": "four"}\n{oops\n')
    done = await run("ingest", "docs", "absent", "--json", status=1)
    report = json.loads(done.stdout)
    assert (report["added"], report["failed"]) == (4, 4)
    places = {line.split(": ")[0] for line in done.stderr.splitlines()}
    assert places >= {"docs/bad.pdf", "docs/rows.csv:3", "docs/rows.jsonl:2", "absent"}
    assert column(KEYS) == ["1", "3", "4", "good.md"]


async def test_flags_name_other_columns(run, docs, sql):
    file = docs.write("faq.csv", "Ref,Question,Answer,Team\n7,Why?,Because.,hr\n")
    assert "--id-column" in (await run("ingest", file, status=1)).stderr
    await run("ingest", file, "--id-column=ref", "--title-column=question", "--text-column=answer")
    stored = sql.execute("SELECT key, title, content, attributes FROM kb_entity, kb_chunk").fetchall()
    assert stored == [("7", "Why?", "Because.", {"team": "hr"})]


async def test_wrong_arguments(kb, docs):
    with pytest.raises(PgfreshError, match=r"ingest\(\*paths\)"):
        await kb.ingest([docs.path])
    with pytest.raises(PgfreshError, match="RETRIEVAL_LANGUAGE_MODEL"):
        await kb.ingest(docs, summarize=True)


async def test_large_documents_make_small_batches():
    documents = (Document(str(n), "", "x" * (sources.BATCH_SIZE // 2)) for n in range(5))
    [source] = sources.sources([documents], None, FileReader())
    assert [len(batch) async for batch in source.batches()] == [2, 2, 1]
