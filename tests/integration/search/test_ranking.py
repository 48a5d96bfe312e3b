from unittest import mock

import pytest

from retrieval import Conversation, Document
from retrieval.repo import gaps, statistics
from retrieval.runtime import runtime_of
from retrieval.search import candidates
from tests.support.knowledge import add, embed, keys, trace
from tests.support.models import HashingEmbedder, KeywordReranker
from tests.support.shop import connect, value


async def test_a_word_that_no_document_has_does_not_hide_the_others(kb, sql):
    add(sql, "coat", "wool coats", "a coat of wool")
    add(sql, "dress", "silk dress")
    add(sql, "draft", "wool", status="draft")
    add(sql, "old", "wool", status="archived")
    assert keys(await kb.search("wool xyzzy")) == ["coat"]


async def test_rare_words_weigh_more_once_there_are_statistics(make_kb):
    kb = make_kb(embedding=None)
    await kb.ingest(
        [Document(f"common{n}", "", "wool") for n in range(5)], Document("rare", "", "tweed"), publish=True
    )
    assert keys(await kb.search("wool tweed"))[0] == "rare"


async def test_a_chunk_is_found_by_meaning_once_embedded_and_never_through_its_old_vector(make_kb, sql):
    kb = make_kb(embedding=HashingEmbedder(dimensions=384, synonyms={"jacket": "coat"}))
    add(sql, "coat", "coat")
    assert not (await kb.search("jacket")).found
    await embed(kb)
    assert keys(await kb.search("jacket", strict=True)) == ["coat"]
    assert not (await kb.search("unrelated")).found
    sql.execute("UPDATE kb_chunk SET content = 'dress'")
    assert not (await kb.search("jacket", strict=True)).found


async def test_filters(kb, sql):
    add(sql, "a", "wool", entity_type="coat", body_shape="pear", occasion=["work", "party"], size=1)
    add(sql, "b", "wool", entity_type="hat", body_shape="apple", occasion="work", size=True)
    add(sql, "c", "wool", **{'it\'s "odd" :x %s': None})
    for arguments, expected in [
        ({"entity_types": ["hat", "coat"]}, "ab"),
        ({"entity_types": []}, ""),
        ({"body_shape": "pear"}, "a"),
        ({"occasion": "work"}, "ab"),
        ({"occasion": "party", "body_shape": "apple"}, ""),
        ({"filters": {"size": 1.0}}, "a"),
        ({"filters": {"size": "1"}}, ""),
        ({"filters": {"size": []}}, ""),
        ({"filters": {"body_shape": ["pear", "apple"], "size": True}}, "b"),
        ({"filters": {'it\'s "odd" :x %s': None}}, "c"),
    ]:
        assert "".join(keys(await kb.search("wool", **arguments))) == expected, arguments


@pytest.fixture
def crowd(sql):
    """1,200 entities close to the query `wool`, and five rare ones that are further from it."""
    sql.execute("""
        INSERT INTO kb_entity (key, status, attributes)
        SELECT n, 'published', jsonb_build_object('rare', n > 1200) FROM generate_series(1, 1205) AS n;
        INSERT INTO kb_chunk (entity_id, content)
        SELECT id, CASE WHEN id > 1200 THEN 'wool extra words ' ELSE 'wool wool wool ' END || 'n' || id
        FROM kb_entity
    """)


async def test_selective_filters_and_boosts_reach_past_the_index_and_pruned_postings(
    make_kb, crowd, monkeypatch
):
    monkeypatch.setattr(candidates, "POSTINGS_BUDGET", 200)
    kb = make_kb(embedding=HashingEmbedder(dimensions=256, synonyms={"fleece": "wool"}))
    await embed(kb)
    rare = {str(n) for n in range(1201, 1206)}
    assert set(keys(await kb.search("fleece", filters={"rare": True}))) == rare
    assert set(keys(await make_kb(embedding=None).search("wool", filters={"rare": True}))) == rare
    assert keys(await kb.search("wool", rule_boost={1203: 1.0}))[0] == "1203"
    assert keys(await kb.search("wool", top_k=1, rule_boost=dict.fromkeys(range(1, 1001), -1)))[0] > "1000"
    assert len((await kb.search("fleece", top_k=200)).evidence) == 200


async def test_a_filter_that_passes_little_is_scanned_after_one_try(make_kb, crowd, monkeypatch):
    monkeypatch.setattr(candidates, "POSTINGS_BUDGET", 200)
    kb = make_kb(embedding=HashingEmbedder(dimensions=256), retrieval_cache_enabled=False)
    await embed(kb)
    await statistics.refresh_if_due(runtime_of(kb).engine)
    propose = mock.AsyncMock(wraps=candidates.propose)
    monkeypatch.setattr(candidates, "propose", propose)
    for searcher in kb, make_kb(embedding=None, retrieval_cache_enabled=False):
        outcomes = []
        for share, scans in (0.05, True), (0.001, False):
            propose.reset_mock()
            monkeypatch.setattr(candidates, "SCANNED_SHARE", share)
            outcomes.append(await searcher.search("wool n1203", filters={"rare": True}))
            assert propose.call_args_list[1].args[-1].scan == scans
        assert outcomes[0] == outcomes[1]
        assert (keys(outcomes[0])[0], len(outcomes[0].evidence)) == ("1203", 5)


async def test_one_long_document_does_not_crowd_out_the_rest(make_kb, sql):
    kb = make_kb(embedding=HashingEmbedder(dimensions=256, synonyms={"fleece": "wool"}))
    add(sql, "long", *(f"wool wool wool n{n}" for n in range(250)))
    add(sql, "short", "wool and other words")
    await embed(kb)
    assert keys(await kb.search("fleece")) == ["long", "short"]
    assert keys(await make_kb(embedding=None).search("wool")) == ["long", "short"]


async def test_a_type_that_the_query_names_reorders_but_hides_nothing(make_kb, sql):
    kb = make_kb(embedding=None)
    add(sql, "refunds", "A refund takes five days.", title="Refund policy", entity_type="faq")
    add(sql, "travel", "Book early, as trains give no refund.", title="Travel policy", entity_type="policy")
    assert keys(await kb.search("What is the refund policy?")) == ["refunds", "travel"]
    assert keys(await kb.search("What is the refund policy?", top_k=1)) == ["refunds"]

    add(sql, "plain", "wool")
    add(sql, "typed", "wool", entity_type="guide")
    hinted = await kb.search("wool guide", strict=True)
    assert keys(hinted) == ["typed", "plain"]
    assert "a type that the query names moved typed from 2 to 1" in trace(hinted)


async def test_the_reranker_draws_on_a_wider_pool_and_its_scores_survive_a_publish(make_kb, sql):
    reranker, model = KeywordReranker("tweed"), HashingEmbedder()
    kb = make_kb(embedding=model, reranker=reranker)
    add(sql, "a", "wool wool")
    add(sql, "b", "wool or tweed")
    outcome = await kb.search("wool", top_k=1)
    assert keys(outcome) == ["b"]
    assert "the reranker moved b from 2 to 1" in trace(outcome)

    add(sql, "c", "wool socks")
    await kb.search("wool", top_k=1, strict=True)
    assert (reranker.passages, model.texts) == (["wool wool", "wool or tweed", "wool socks"], ["wool"])
    assert (kb.stats()["rerank_scores"]["hits"], kb.stats()["embeddings"]["hits"]) == (2, 1)

    reranker.error = OSError("gone")
    assert (await kb.search("socks")).degraded


async def test_mmr_is_a_setting(make_kb, sql):
    for key, content in ("a", "wool coat"), ("twin", "wool coat"), ("b", "wool socks knitted"):
        add(sql, key, content)
    kb = make_kb(retrieval_mmr_lambda=0.5)
    await embed(kb)
    assert keys(await kb.search("wool", top_k=2)) == ["a", "b"]


async def test_chinese_and_mixed_text(kb, sql):
    add(sql, "leave", "员工的育儿假为十六周。", title="育儿假")
    add(sql, "vpn", "请使用VPN连接公司的网络。")
    add(sql, "cat", "办公室不能养猫。")
    await embed(kb)
    assert keys(await kb.search("育儿假有多长？")) == ["leave"]
    assert keys(await kb.search("怎么用vpn")) == ["vpn"]
    assert keys(await kb.search("猫")) == ["cat"]
    assert "cannot read this query" in trace(await kb.search("猫"))


async def test_any_text_is_a_query(kb, sql):
    add(sql, "coat", "wool coat")
    await embed(kb)
    for query in [
        "wool\0",
        "🧥wool",
        "'wool\"",
        "!(wool & | <-> :*",
        "wool'; DROP TABLE kb_chunk; --",
        "wool \\ %s :x \ud83d",
    ]:
        assert keys(await kb.search(query)) == ["coat"], query
    assert keys(await kb.search("wool " + "".join(map(chr, range(0x4E00, 0x4E00 + 3900))))) == ["coat"]
    for query in ["", " \n", "\0", "🧥", "&|!", "the"]:
        assert not (await kb.search(query)).found, query
    counted = {row[0] for row in sql.execute("SELECT query_text FROM kb_gap WHERE query_text !~ 'wool'")}
    assert counted == {"🧥", "&|!", "the"}


async def test_a_conversation_is_applied_after_the_cache(kb, sql):
    add(sql, "coat", "wool coat")
    conversation = Conversation()
    assert keys(await kb.search("wool", conversation=conversation)) == ["coat"]
    assert (await kb.search("wool", conversation=conversation)).already_seen
    assert keys(await kb.search("wool")) == ["coat"]
    assert kb.cache.hits == 2
    sql.execute("UPDATE kb_chunk SET content = 'wool coat, lined'")
    assert keys(await kb.search("wool", conversation=conversation, strict=True)) == ["coat"]


async def test_gaps_are_counted_and_bounded(kb, sql, monkeypatch):
    monkeypatch.setattr(gaps, "MAX_GAPS", 2)
    for query in ("silk", "tweed", "长" * 4000, "tweed", "tweed"):
        await kb.search(query)
    assert sql.execute("SELECT left(query_text, 5), count FROM kb_gap ORDER BY 2").fetchall() == [
        ("长" * 5, 1),
        ("tweed", 3),
    ]


async def test_a_gap_that_cannot_be_written_does_not_fail_or_hold_up_the_search(
    kb, sql, kb_dsn, monkeypatch, caplog
):
    monkeypatch.setattr(gaps, "PATIENCE", 0.05)
    with connect(kb_dsn) as locker, locker.transaction():
        locker.execute("LOCK kb_gap")
        assert not (await kb.search("silk")).found
    await kb.close()
    assert value(sql, "SELECT count FROM kb_gap") == 1
    sql.execute("DROP TABLE kb_gap")
    assert not (await kb.search("silk")).found
    await kb.close()
    assert "not being counted" in caplog.text
