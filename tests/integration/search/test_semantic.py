import itertools

import pytest

from retrieval.models.local import LocalEmbedder
from tests.support.knowledge import add, embed, keys, trace
from tests.support.models import HashingEmbedder

PATIENT = {"retrieval_max_staleness_seconds": 30}


def asker(kb, name="answers"):
    """Each load gives the next number."""
    numbers = itertools.count()

    async def load():
        return next(numbers)

    return lambda text, scope=None: kb.semantic_cache(name).get_or_load(text, load, scope)


async def test_with_the_real_model_rewordings_hit_and_lookalikes_do_not(make_kb):
    ask = asker(make_kb(embedding=LocalEmbedder(), **PATIENT))
    for a, b in [
        ("How do I reset my password?", "How can I reset my password?"),
        ("How long is parental leave?", "how long does parental leave last"),
        ("What is the refund policy?", "What's your refund policy?"),
    ]:
        assert await ask(a) == await ask(b), b
    for a, b in [
        ("Paris to Rome", "Rome to Paris"),
        ("refund policy 2023", "refund policy 2024"),
        ("How do I enable two-factor authentication?", "How do I disable two-factor authentication?"),
        ("如何申请退款？", "怎样修改密码？"),
    ]:
        assert await ask(a) != await ask(b), b


async def test_the_real_model_finds_by_meaning_and_has_a_floor(make_kb, sql):
    kb = make_kb(embedding=LocalEmbedder())
    add(sql, "holidays", "Everyone has 28 days of paid holiday a year.")
    add(sql, "laptop", "Report a missing laptop to the help desk at once.")
    await embed(kb)
    assert keys(await kb.search("my computer was stolen")) == ["laptop"]
    assert not (await kb.search("sourdough bread recipe")).found


async def test_names_and_scopes_partition_the_cache(make_kb):
    kb = make_kb(**PATIENT)
    ask = asker(kb)
    assert [await ask(text, scope) for scope in (1, True, None, 1) for text in ("wool", "Wool?")] == [
        0,
        0,
        1,
        1,
        2,
        2,
        0,
        0,
    ]
    tenant = object()
    assert [await ask("wool", scope) for scope in (tenant, object(), tenant)] == [3, 4, 3]
    assert await asker(kb, "other")("Wool?", True) == 0


async def test_any_write_outdates_every_answer(make_kb, sql):
    kb = make_kb(**PATIENT)
    ask = asker(kb)
    await ask("wool")
    add(sql, "dress", "silk")
    await kb.listener.acatch_up()
    assert [await ask("Wool?"), await ask("wool")] == [1, 1]


async def test_entries_are_evicted_one_at_a_time(make_kb):
    kb = make_kb(retrieval_semantic_cache_max_entries=2, **PATIENT)
    ask = asker(kb)
    assert [await ask(text) for text in ("wool", "silk", "Wool?", "linen", "Wool!", "Silk?")] == [
        0,
        1,
        0,
        2,
        0,
        3,
    ]
    assert kb.stats()["semantic"]["evictions"] == 2


@pytest.mark.parametrize("model", ["none", "failing"])
async def test_without_a_working_model_only_the_same_text_hits(make_kb, model):
    failing = HashingEmbedder()
    failing.error = OSError()
    ask = asker(make_kb(embedding=None if model == "none" else failing, **PATIENT))
    assert [await ask(text) for text in ("wool", "wool", "Wool?")] == [0, 0, 1]


async def test_nothing_is_served_once_the_listener_is_gone_or_caching_is_off(make_kb):
    kb = make_kb(**PATIENT)
    ask = asker(kb)
    await ask("wool")
    kb.listener.close()
    assert [await ask("wool"), await ask("Wool?")] == [1, 2]
    ask = asker(make_kb(retrieval_cache_enabled=False))
    assert [await ask("wool"), await ask("wool")] == [0, 1]


async def test_a_mutable_answer_is_copied(make_kb):
    async def load():
        return {"sources": ["coat"]}

    cache = make_kb(**PATIENT).semantic_cache("answers")
    for text in ("wool", "Wool?", "wool"):
        answer = await cache.get_or_load(text, load)
        assert answer["sources"].pop() == "coat"


async def test_in_search_it_is_opt_in_partitioned_and_marked(make_kb, sql):
    add(sql, "coat", "wool coat")
    records = []
    plain = make_kb(recorder=records.append, **PATIENT)
    kb = make_kb(recorder=records.append, retrieval_semantic_search=True, **PATIENT)
    for searcher in (plain, kb):
        await searcher.search("wool")
        reworded = await searcher.search("Wool?")
    await kb.search("Wool?", top_k=1)
    assert [record.layer for record in records] == ["database"] * 3 + ["semantic", "database"]
    assert keys(reworded) == ["coat"]
    assert "semantic cache: answered with the result for a similar query: wool" in trace(reworded)
    assert "semantic" not in trace(await kb.search("wool"))
    kb.cache.clear()
    assert "semantic" not in trace(await kb.search("Wool?"))
    for word in "saml", "SAML":
        assert (await kb.search(f"wool {word}")).unknown_terms == (word,)


async def test_values_made_from_triples_or_links_stay_fresh(make_kb, sql):
    kb = make_kb(**PATIENT)
    ask, links = asker(kb), kb.semantic_cache("links")
    assert [await ask("how many facts"), await ask("how many facts")] == [0, 0]
    sql.execute("INSERT INTO kb_triple VALUES ('a', 'b', 'c')")
    await kb.listener.acatch_up()
    assert await ask("how many facts") == 1

    add(sql, "a", "text")
    await kb.listener.acatch_up()
    assert await links.get_or_load("who links to b", lambda: kb.referrers("b")) == []
    sql.execute("INSERT INTO kb_link SELECT id, 'b' FROM kb_entity")
    assert await links.get_or_load("who links to b", lambda: kb.referrers("b")) == ["a"]
