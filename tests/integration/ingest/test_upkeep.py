"""`embed`, `prune`, a change of model, and the corpus statistics."""

import asyncio
import json
import threading

import numpy as np
import pytest

from retrieval import Document
from retrieval.ingest.embedding import BATCH
from tests.support.knowledge import add, embed, keys
from tests.support.models import HashingEmbedder
from tests.support.openai_server import failure

MODELS = "SELECT model FROM kb_vector ORDER BY model"


def notes(numbers):
    return [Document(f"note{n}", "", f"note {n}") for n in numbers]


async def test_embed_gives_vectors_to_chunks_written_in_sql(run, sql, endpoint, column):
    add(sql, "a", "one", "two", "two", "")
    for embedded in (3, 0):
        assert json.loads((await run("embed", "--json", **endpoint)).stdout) == {"embedded": embedded}
    assert column("SELECT passages FROM kb_statistics") == [4]
    assert len(column("SELECT indexname FROM pg_indexes WHERE indexdef LIKE '%hnsw%'")) == 1


async def test_several_embed_at_once_and_none_repeats_another(make_kb, sql, column):
    both_working = threading.Barrier(2, timeout=10)

    class Meeting(HashingEmbedder):
        def embed(self, texts):
            if not self.texts:
                both_working.wait()
            return super().embed(texts)

    add(sql, "a", *(f"chunk {n}" for n in range(3 * BATCH)))
    first, second = Meeting(), Meeting()
    await asyncio.gather(embed(make_kb(embedding=first)), embed(make_kb(embedding=second)))
    assert sorted(first.texts + second.texts) == sorted(column("SELECT content FROM kb_chunk"))


async def test_the_end_of_a_long_chunk_written_in_sql_counts(make_kb, sql):
    class Narrow(HashingEmbedder):
        def fits(self, text):
            return len(text) <= 200

        def embed(self, texts):
            return super().embed([text[:200] for text in texts])

    add(sql, "a", "hello " * 50 + "car " * 200)
    kb = make_kb(embedding=Narrow(synonyms={"automobile": "car"}))
    assert await embed(kb) == 1
    assert keys(await kb.search("automobile")) == ["a"]


async def test_a_chunk_that_an_endpoint_refuses_goes_in_pieces(run, sql, server, endpoint, column):
    usual = server.reply
    server.reply = lambda r: failure(400) if max(map(len, r.body["input"])) > 500 else usual(r)
    add(sql, "a", "short", "hello " * 50 + "car " * 200, "brief")
    await run("embed", **endpoint)
    vectors = column("SELECT embedding FROM kb_vector")
    assert np.linalg.norm(vectors, axis=1) == pytest.approx([1, 1, 1])

    server.reply = lambda request: failure(400, "no such model")
    add(sql, "b", "other " * 100)
    assert "no such model" in (await run("embed", status=1, **endpoint)).stderr


async def test_another_model_never_meets_the_old_vectors(kb, make_kb):
    await kb.ingest(Document("car", "", "car"), Document("bike", "", "bike"), publish=True)
    # In the old model's space, the new model's word for "car" lies on "bike".
    new = make_kb(embedding=HashingEmbedder("new", synonyms={"car": "bike", "auto": "bike", "bike": "x"}))
    assert keys(await new.search("car")) == ["car"]
    assert keys(await new.search("auto")) == []
    assert await embed(new) == 2
    assert keys(await new.search("auto", strict=True)) == ["car"]
    assert keys(await kb.search("bike")) == ["bike"]


async def test_prune_keeps_what_is_in_use(kb, run, sql, column):
    async def value():
        return 1

    await kb.ingest(notes(range(3)))
    await kb.remove("note0")
    step = kb.derived("mine")
    for content in ("old", "used"):
        await step.get_or_compute(content, value)
    sql.execute("UPDATE kb_derived SET used_at = now() - interval '31 days' WHERE kind = 'mine'")
    sql.execute("UPDATE kb_vector SET created_at = now() - interval '1 year'")
    await step.get_or_compute("used", pytest.fail)

    for flags in (["--dry-run"], []):
        removed = json.loads((await run("prune", "--json", *flags)).stdout)["removed"]
        assert removed == {"vectors": 1, "orphaned": 1, "unused": 1}
    assert column("SELECT kind FROM kb_derived ORDER BY kind") == ["links", "links", "mine"]
    await run("prune", "--kind", "mine")
    await run("prune", "--kind", "vectors")
    assert column("SELECT DISTINCT kind FROM kb_derived") == ["links"]
    assert await embed(kb) == 0


async def test_pruned_summaries_are_made_again(run, docs, server, column):
    env = {"RETRIEVAL_LANGUAGE_MODEL": "chat", "RETRIEVAL_LANGUAGE_MODEL_BASE_URL": server.url}
    docs.write("a.md", "text")
    await run("ingest", docs, "--summarize", **env)
    assert "orphaned: 0" in (await run("prune")).stdout
    await run("prune", "--kind", "summary")
    assert column("SELECT summary FROM kb_summary") == []
    assert "1 summarised" in (await run("ingest", docs, "--summarize", **env)).stdout


async def test_prune_retires_a_model_but_not_the_one_in_use(kb, run, endpoint, column):
    await kb.ingest(notes([1]))
    await run("embed", **endpoint)
    assert "in use" in (await run("prune", "--model", "openai:words", status=1, **endpoint)).stderr
    assert "hashing, openai:words" in (await run("prune", "--model", "typo", status=1)).stderr
    assert column(MODELS) == ["hashing", "openai:words"]
    await run("prune", "--model", "hashing", **endpoint)
    assert column(MODELS) == ["openai:words"]
    assert len(column("SELECT indexname FROM pg_indexes WHERE indexdef LIKE '%hnsw%'")) == 1


async def test_statistics_are_refreshed_once_a_tenth_has_changed(kb, column):
    for documents, known in ((30, 30), (32, 30), (33, 33)):
        await kb.ingest(notes(range(documents)))
        assert column("SELECT passages FROM kb_term WHERE term = 'note'") == [known]
    await kb.ingest(notes(range(20)), prune=True)
    assert column("SELECT passages FROM kb_statistics") == [20]
    assert column("SELECT term FROM kb_term WHERE term = '25'") == []


async def test_without_pgvector_words_go_in_and_the_remedy_is_named(run, dsn, docs, endpoint, server):
    env = {"DATABASE_URL": dsn, **endpoint}
    docs.write("a.md", "parental leave")
    assert "pgfresh migrate" in (await run("ingest", docs, status=1, **env)).stderr
    await run("migrate", **env)
    assert "CREATE EXTENSION" in (await run("ingest", docs, "--publish", **env)).stderr
    assert "CREATE EXTENSION" in (await run("embed", status=1, **env)).stderr
    assert "parental leave" in (await run("search", "leave", DATABASE_URL=dsn)).stdout
    assert not server.requests
