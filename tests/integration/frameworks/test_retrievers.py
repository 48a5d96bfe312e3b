"""The retrievers, inside the real frameworks. Those are slow to import, so only these tests do so."""

import runpy
import sys
from pathlib import Path

import pytest

from retrieval import PgfreshError
from tests.support import articles

ACME = {"tenant": "acme"}
TEXT = "Money\n\nRefunds take five days.\n\nRefunds go to the card."


def keys(results):
    return [result.metadata["key"] for result in results]


@pytest.fixture(params=["langchain", "llama_index"])
def retriever(request):
    """Makes a retriever, and gives its blocking and its async method."""
    if request.param == "langchain":
        from retrieval.langchain import PgfreshRetriever

        methods = ("invoke", "ainvoke")
    else:
        from retrieval.llama_index import PgfreshRetriever

        methods = ("retrieve", "aretrieve")
    return lambda **arguments: [getattr(PgfreshRetriever(**arguments), name) for name in methods]


async def test_every_option_reaches_the_search_and_a_withdrawal_shows(retriever, sync_kb, sql):
    for options, expected in [
        ({}, ["acme", "globex"]),
        ({"top_k": 1}, ["acme"]),
        ({"filters": {"tenant": "globex"}}, ["globex"]),
        ({"entity_types": ["faq"]}, []),
        ({"min_score": 0.99}, []),
        ({"kb": sync_kb.pinned(ACME), "filters": {"tenant": ["acme", "globex"]}}, ["acme"]),
    ]:
        blocking, awaited = retriever(**{"kb": sync_kb, "strict": True} | options)
        assert keys(blocking("refunds")) == keys(await awaited("refunds")) == expected, options
    sql.execute("UPDATE kb_entity SET status = 'draft'")
    assert blocking("refunds") == []


def test_a_chain_is_told_when_an_answer_is_hidden(retriever, sync_kb, sql):
    sql.execute(f"{articles.TABLE}; {articles.ROWS}")
    sync_kb.sources.add("articles", **articles.SOURCE)
    sync_kb.sources.sync()
    retrieve, _ = retriever(kb=sync_kb, strict=True, context_characters=500)
    sql.execute("UPDATE articles SET tenant = 'south' WHERE id = 1")
    [other], [notice] = retrieve("wool"), retrieve("warm coat")
    assert [(each.metadata["key"], each.metadata["incomplete"]) for each in (other, notice)] == [
        ("articles/2", True),
        ("", True),
    ]
    assert notice.metadata.keys() == other.metadata.keys()
    assert "incomplete" in (getattr(notice, "page_content", None) or notice.text)


async def test_an_async_knowledge_base_serves_async_calls(retriever, settings, kb):
    blocking, awaited = retriever(kb=kb)
    assert keys(await awaited("five")) == ["acme"]
    with pytest.raises(PgfreshError, match="Give it a SyncKnowledgeBase"):
        blocking("five")


def test_mistakes_are_refused_and_results_may_be_changed(retriever, sync_kb):
    with pytest.raises(ValueError, match="Pass a SyncKnowledgeBase"):
        retriever(kb="postgresql://localhost/shop")
    with pytest.raises((TypeError, ValueError), match="filter"):
        retriever(kb=sync_kb, filter=ACME)
    retrieve, _ = retriever(kb=sync_kb)
    retrieve("five")[0].metadata["attributes"]["tags"].append("changed")
    assert retrieve("five")[0].metadata["attributes"] == ACME | {"tags": ["internal"]}
    assert retrieve("Do refunds cover a stolen bicycle or a lost umbrella?")[0].metadata["weak"]


def test_langchain_passes_options_by_call_and_by_configuration(sync_kb):
    from langchain_core.runnables import ConfigurableField

    from retrieval.langchain import PgfreshRetriever

    retriever = PgfreshRetriever(kb=sync_kb)
    [document] = retriever.invoke("refunds", filters=ACME)
    assert (document.id, document.page_content) == ("acme#1,2", TEXT)
    assert 0 < document.metadata["score"] < 1
    with pytest.raises(PgfreshError, match="no argument 'filter'"):
        retriever.invoke("refunds", filter=ACME)
    for_any_tenant = retriever.configurable_fields(kb=ConfigurableField("kb"))
    configs = [{"configurable": {"kb": sync_kb.pinned({"tenant": name})}} for name in ("acme", "globex")]
    assert list(map(keys, for_any_tenant.batch(["refunds"] * 2, configs))) == [["acme"], ["globex"]]


def test_a_query_engine_shows_its_model_the_text_and_no_attributes(sync_kb):
    from llama_index.core.llms import MockLLM
    from llama_index.core.query_engine import RetrieverQueryEngine

    from retrieval.llama_index import PgfreshRetriever

    engine = RetrieverQueryEngine.from_args(PgfreshRetriever(sync_kb.pinned(ACME)), llm=MockLLM())
    response = engine.query("refunds")  # this model repeats its prompt
    assert f"key: acme\n\n{TEXT}" in str(response)
    assert "internal" not in str(response)
    [source] = response.source_nodes
    assert (source.node.ref_doc_id, 0 < source.score < 1) == ("acme", True)


def test_the_langchain_example(kb_dsn, monkeypatch, capsys):
    monkeypatch.setenv("DATABASE_URL", kb_dsn)
    monkeypatch.setenv("RETRIEVAL_EMBEDDING_MODEL", "none")

    def ask(*arguments):
        monkeypatch.setattr(sys, "argv", ["example", *arguments])
        runpy.run_path(str(Path(__file__).parents[3] / "examples/langchain_chain.py"), run_name="__main__")
        return capsys.readouterr().out

    prompt = ask("acme", "How long do refunds take?")
    assert "five working days" in prompt
    assert "month" not in prompt
    assert ask("acme", "store credit") == "The documents do not say.\n"
