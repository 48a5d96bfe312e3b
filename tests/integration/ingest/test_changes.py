"""Ingest pays only for what changed."""

import asyncio

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from retrieval import Document
from retrieval.ingest.readers import UnparsedDocument
from retrieval.schema import content_hash, passage_text
from tests.support.knowledge import keys
from tests.support.models import HashingEmbedder

CONTENTS = "SELECT content FROM kb_chunk ORDER BY entity_id, position"


def sections(numbers):
    return "# Manual\n\n" + "".join(f"## Part {n}\n\nAll about topic{n}.\n\n" for n in numbers)


def counts(report):
    return report.added, report.changed, report.unchanged, report.embedded


async def test_unchanged_input_is_not_parsed_written_or_announced(kb, docs, silence, monkeypatch):
    docs.write("a.md", "# A\n\nSee [b](b.md).")
    docs.records("more.jsonl", {"id": 1, "text": "one"}, {"id": 2, "text": "two"})
    assert counts(await kb.ingest(docs, publish=True)) == (3, 0, 0, 3)
    monkeypatch.setattr(UnparsedDocument, "parse", lambda entry: pytest.fail(f"{entry.key} was parsed"))
    with silence():
        assert counts(await kb.ingest(docs, publish=True, prune=True)) == (0, 0, 3, 0)


async def test_other_bytes_for_the_same_text_leave_cached_searches_alone(kb, docs):
    docs.write("a.md", sections(range(3)))
    await kb.ingest(docs, publish=True)
    await kb.search("topic1")
    docs.write("a.md", sections(range(3)).replace("\n", "\r\n").encode("utf-16"))
    for dry_run in (True, False):
        assert counts(await kb.ingest(docs, publish=True, dry_run=dry_run)) == (0, 0, 1, 0)
    await kb.search("topic1")
    assert kb.cache.hits == 1


async def test_a_changed_page_outdates_cached_searches(kb, sql):
    await kb.ingest(Document("a", "", "Parental leave"), publish=True)
    await kb.search("leave")
    sql.execute("UPDATE kb_chunk SET page = 2")
    await kb.search("leave", strict=True)
    assert kb.cache.hits == 0


async def test_one_section_of_a_hundred(kb, docs, model, column):
    docs.write("a.md", sections(range(100)))
    assert counts(await kb.ingest(docs)) == (1, 0, 0, 100)
    ids = set(column("SELECT id FROM kb_chunk"))
    model.texts.clear()
    docs.write("a.md", sections([100, *range(100)]).replace("topic50.", "something else."))
    assert counts(await kb.ingest(docs)) == (0, 1, 0, 2)
    assert sorted(model.texts) == [
        "Manual\nPart 100\nAll about topic100.",
        "Manual\nPart 50\nAll about something else.",
    ]
    assert len(ids & set(column("SELECT id FROM kb_chunk"))) == 99


async def test_metadata_alone_is_stored_without_embedding(kb, docs):
    for team, expected in (("hr", (2, 0, 0, 2)), ("legal", (0, 2, 0, 0))):
        docs.write("a.md", f"---\nteam: {team}\nentity_type: {team}\n---\nParental leave")
        docs.records("b.jsonl", {"id": "b", "text": "Sick leave", "team": team, "entity_type": team})
        assert counts(await kb.ingest(docs, publish=True)) == expected
        outcome = await kb.search("leave", filters={"team": team}, entity_types=[team])
        assert sorted(keys(outcome)) == ["a.md", "b"]


async def test_moved_text_is_stored_without_embedding(kb, docs, column):
    paragraphs = [f"{word} " * 100 + "end." for word in ("alpha", "gamma", "delta")]
    docs.write("a.md", sections([0, 1, 1, 2]))
    docs.write("b.txt", "\n\n".join(paragraphs))
    await kb.ingest(docs)
    docs.write("a.md", sections([1, 2, 0, 1]))
    docs.write("b.txt", "\n\n".join(reversed(paragraphs)))
    assert counts(await kb.ingest(docs)) == (0, 2, 0, 0)
    assert column(CONTENTS) == [*(f"All about topic{n}." for n in (1, 2, 0, 1)), *reversed(paragraphs)]


async def test_a_new_title_is_indexed_and_embedded(kb):
    await kb.ingest(Document("a", "Zebra", "Stripes"), publish=True)
    assert counts(await kb.ingest(Document("a", "Tiger", "Stripes"))) == (0, 1, 0, 1)
    assert keys(await kb.search("tiger")) == ["a"]
    assert keys(await kb.search("zebra")) == []


async def test_another_chunk_size_embeds_only_what_it_cuts_differently(make_kb):
    documents = Document("short", "", "A few words."), Document("long", "", "One more sentence. " * 8)
    await make_kb().ingest(documents)
    assert counts(await make_kb(retrieval_chunk_characters=100).ingest(documents)) == (0, 1, 1, 2)


async def test_a_reader_sees_all_old_or_all_new(make_kb, kb, sql):
    def version(n):
        parts = "".join(f"## Part {part}\n\nshared v{n}\n\n" for part in range(10))
        return Document("a", f"v{n}", parts)

    async def rewrite():
        for n in range(1, 8):
            await kb.ingest(version(n))

    await kb.ingest(version(0), publish=True)
    reader, seen = make_kb(retrieval_cache_enabled=False), set()
    writing = asyncio.create_task(rewrite())
    while not writing.done():
        [block] = (await reader.search("shared")).evidence
        assert block.content == f"shared {block.title}"
        stored = sql.execute("SELECT title, content FROM kb_entity e JOIN kb_chunk ON entity_id = e.id")
        [(title, content), *others] = stored.fetchall()
        assert (content, others) == (f"shared {title}", [(title, content)] * 9)
        seen.add(title)
    await writing
    assert len(seen) > 1


async def test_a_chunk_too_long_for_the_model_is_split(make_kb, column):
    class Narrow(HashingEmbedder):
        def fits(self, text):
            return len(text.split()) <= 30

    model, words = Narrow(), [f"word{n}" for n in range(100)]
    await make_kb(embedding=model).ingest(Document("a", "Title", " ".join(words)))
    assert " ".join(column(CONTENTS)).split() == words
    assert all(map(model.fits, model.texts))
    assert len(model.texts) == len(column(CONTENTS))


async def test_a_failing_model_loses_nothing_and_the_next_run_resumes(kb, model):
    model.error = RuntimeError("out of memory")
    report = await kb.ingest(Document("a", "", "Parental leave"), publish=True)
    assert (report.added, report.ok) == (1, False)
    assert "out of memory" in report.errors[0]
    assert keys(await kb.search("leave")) == ["a"]
    model.error = None
    for dry_run in (True, False):
        assert counts(await kb.ingest(Document("a", "", "Parental leave"), dry_run=dry_run)) == (0, 0, 1, 1)


async def test_passages_do_not_flush_the_vectors_of_queries(make_kb, model):
    kb = make_kb(embedding=model, retrieval_embedding_cache_max_entries=2)
    await kb.ingest(Document("a", "", "leave"), publish=True)
    await kb.search("parental leave")
    await kb.ingest(Document("a", "", sections(range(5))))
    await kb.search("parental leave")
    assert model.texts.count("parental leave") == 1


async def test_awkward_text_is_stored_with_its_vector(kb, column):
    text = "nul\0 half\ud800 \\u0000 '; -- {} :name %s $1 😀 退款 [[x\\y]]"
    report = await kb.ingest(Document("it's: {}", text, text, attributes={text: [text, 1e300, 10**30]}))
    assert counts(report) == (1, 0, 0, 1)
    assert column(CONTENTS) == [text.replace("\0", "").replace("\ud800", "\ufffd")]
    [vector] = column("SELECT embedding FROM kb_passage JOIN kb_vector USING (content_hash)")
    assert np.linalg.norm(vector) == pytest.approx(1)


@settings(max_examples=50, suppress_health_check=list(HealthCheck))
@given(st.tuples(*[st.text(st.characters(codec="utf-8", exclude_characters="\0"))] * 3))
def test_sql_and_python_hash_a_passage_alike(sql, parts):
    stored = sql.execute("SELECT kb_hash(kb_passage_text(%s, %s, %s))", parts).fetchone()
    assert stored == (content_hash(passage_text(*parts)),)
