"""The passages that answer, the verdict that none does, pages of results, and reading on."""

import pickle

import numpy as np
import pytest

from retrieval import Document, PgfreshError
from retrieval.models.local import LocalEmbedder
from retrieval.repo import passages
from tests.support.knowledge import add, embed, keys
from tests.support.models import HashingEmbedder, KeywordReranker

LEAVE = "## France\n\nLeave is 25 days.\n\n## Canteen\n\nIt opens at noon.\n\n## Germany\n\nLeave is 30 days."


async def test_the_context_holds_each_section_that_is_asked_about(kb, tmp_path):
    (tmp_path / "leave.md").write_text(f"# Handbook\n\n{LEAVE}")
    await kb.ingest(tmp_path, publish=True)
    outcome = await kb.search("leave in France and Germany")
    [block] = outcome.evidence
    assert [(each.heading, each.position) for each in block.passages] == [("France", 0), ("Germany", 2)]
    assert outcome.context.index("25 days") < outcome.context.index("30 days")
    assert "noon" not in outcome.context


async def test_evidence_carries_what_a_citation_needs_and_no_caller_can_change_it(kb, sql):
    add(sql, "manual", "wool", url="https://docs.example/wool", tags=["care"])
    sql.execute("UPDATE kb_chunk SET page = 7")
    outcome = await kb.search("wool")
    [block] = outcome.evidence
    assert block.attributes == {"url": "https://docs.example/wool", "tags": ["care"]}
    assert (block.passages[0].page, block.passages[0].position) == (7, 1)
    assert 'page="7" position="1"' in outcome.context
    with pytest.raises(TypeError):
        block.attributes["tags"].append("changed")
    assert pickle.loads(pickle.dumps(outcome)) == outcome


async def test_of_a_long_document_the_matches_are_read_with_their_neighbours(make_kb, sql):
    chunks = [f"Section {n}." for n in range(passages.LONG + 10)]
    chunks[20] = chunks[90] = "wool"
    add(sql, "long", *chunks)
    [block] = (await make_kb(embedding=None).search("wool")).evidence
    assert [each.position for each in block.passages] == [20, 21, 22, 90, 91, 92]


@pytest.mark.parametrize("model", [None, LocalEmbedder()], ids=["words", "model"])
async def test_a_word_in_common_is_weak_and_a_gap_each_time(make_kb, sql, model):
    kb = make_kb(embedding=model, retrieval_max_staleness_seconds=30)
    await kb.ingest(Document("analyze", "", "Run ANALYZE on the parent table"), publish=True)
    for _ in range(2):
        outcome = await kb.search("How long is parental leave?")
        assert (outcome.found, outcome.weak, keys(outcome)) == (True, True, ["analyze"])
        assert "unlikely to answer" in outcome.message
    assert kb.cache.hits == 1
    assert not (await kb.search("How do I analyze a parent table?")).weak
    await kb.close()
    assert sql.execute("SELECT query_text, count FROM kb_gap").fetchall() == [
        ("How long is parental leave?", 2)
    ]


async def test_a_model_that_finds_all_texts_alike_does_not_make_them_strong(make_kb, sql):
    class Alike(HashingEmbedder):
        def embed(self, texts):
            vectors = super().embed(texts)
            return vectors / np.linalg.norm(vectors, axis=1, keepdims=True) + 0.1

        embed_queries = embed

    kb = make_kb(embedding=Alike(dimensions=256))
    add(sql, "coat", "A coat of wool")
    await embed(kb)
    assert (await kb.search("When is payday?")).weak


async def test_min_score_leaves_out_what_scores_less(make_kb, sql):
    kb = make_kb(embedding=None)
    add(sql, "both", "wool coat")
    add(sql, "one", "wool hat")
    best, _ = (await kb.search("wool coat")).evidence
    enough = await kb.search("wool coat", min_score=best.score)
    assert (keys(enough), enough.weak) == (["both"], False)
    none = await kb.search("wool coat", min_score=0.99)
    assert (none.found, none.weak, none.evidence, none.context) == (True, True, (), "")


async def test_pages_follow_each_other_and_the_end_is_no_gap(kb, sql):
    for number in range(7):
        add(sql, f"doc{number}", "wool " * (number + 1))
    pages = [await kb.search("wool", top_k=3, offset=offset) for offset in (0, 3, 6, 9)]
    assert [key for page in pages for key in keys(page)] == keys(await kb.search("wool", top_k=7))
    assert (pages[-1].found, pages[-1].evidence) == (True, ())
    await kb.close()
    assert sql.execute("SELECT * FROM kb_gap").fetchall() == []


@pytest.mark.parametrize("options", [{"reranker": KeywordReranker("red")}, {"retrieval_mmr_lambda": 0.3}])
async def test_reordered_pages_give_each_entity_once(make_kb, sql, options):
    for number in range(30):
        add(sql, f"doc{number}", "wool " + ("grey coat" if number < 22 else f"red hat size{number}"))
    kb = make_kb(embedding=None, **options)
    pages = [await kb.search("wool", top_k=7, offset=offset) for offset in range(0, 30, 7)]
    assert sorted(key for page in pages for key in keys(page)) == sorted(f"doc{n}" for n in range(30))


async def test_a_document_is_read_whole_in_parts_or_around_a_passage(kb, sql):
    add(sql, "guide", *"abcde")

    async def read(**arguments):
        excerpt = await kb.read("guide", **arguments)
        return "".join(each.content for each in excerpt.passages), excerpt.next_offset

    assert await read() == ("abcde", None)
    assert [await read(limit=2, offset=n) for n in (0, 4, 9)] == [("ab", 2), ("e", None), ("", None)]
    assert [await read(around=n) for n in (1, 3, 5)] == [("abc", 3), ("bcd", 4), ("de", None)]
    with pytest.raises(PgfreshError, match="around or offset"):
        await read(around=1, offset=1)


async def test_reading_shows_only_what_search_could(kb, sql):
    add(sql, "draft", "wool", status="draft")
    sql.execute("INSERT INTO kb_blocked VALUES (%s)", [add(sql, "blocked", "wool")])
    add(sql, "north", "wool", tenant="north")
    assert [await kb.read(key) for key in ("draft", "blocked", "absent")] == [None] * 3
    assert await kb.read("north", filters={"tenant": "south"}) is None
    assert await kb.read("north", entity_types=["faq"]) is None
    assert (await kb.read("north", filters={"tenant": "north"})).attributes == {"tenant": "north"}
