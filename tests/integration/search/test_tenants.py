"""Pinned views: what they show, what is closed to them, and what they share."""

import asyncio
import inspect
from contextvars import ContextVar

import pytest
from sqlalchemy import NullPool
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from pgfresh import cached
from retrieval import Conversation, KnowledgeBase, PgfreshError, RetrievalService, Settings
from retrieval.graph import KnowledgeGraph
from retrieval.metrics import Collector
from tests.support.knowledge import add, embed, keys, trace

ACME, GLOBEX = {"tenant": "acme"}, {"tenant": "globex"}


@pytest.fixture(autouse=True)
def ids(sql):
    return {
        "acme": add(sql, "acme", "Refunds take five days.", tenant="acme", team="sales", level=1),
        "globex": add(sql, "globex", "Refunds take ninety days.", tenant="globex", team="sales", level=2),
        "nobody": add(sql, "nobody", "Refunds are rare."),
    }


async def test_no_argument_widens_a_pin(kb, ids):
    await embed(kb)
    acme = kb.pinned(ACME)
    assert len(keys(await kb.search("refunds"))) == 3
    for arguments, expected in [
        ({}, ["acme"]),
        ({"filters": GLOBEX}, []),
        ({"filters": {"tenant": ["acme", "globex", None]}}, ["acme"]),
        ({"filters": {"level": {"gte": 0}}}, ["acme"]),
        ({"rule_boost": {ids["globex"]: 5}, "top_k": 200}, ["acme"]),
        ({"offset": 1}, []),
    ]:
        outcome = await acme.search("refunds", **arguments)
        assert keys(outcome) == expected, arguments
        assert "globex" not in repr(outcome)
        assert "ninety" not in repr(outcome)
    assert not (await acme.search("ninety")).found
    assert (await acme.read("acme")).key == "acme"
    assert [await acme.read("globex"), await acme.read("globex", filters=GLOBEX)] == [None, None]
    assert keys(await acme.pinned({"team": "sales"}).search("refunds")) == ["acme"]
    assert keys(await acme.pinned(GLOBEX).search("refunds")) == []


async def test_a_pin_does_not_follow_the_mapping_that_it_was_made_from(kb):
    filters = {"tenant": ["acme"]}
    acme = kb.pinned(filters)
    filters["tenant"].append("globex")
    assert keys(await acme.search("refunds")) == ["acme"]


async def test_views_share_the_caches_and_follow_a_move_between_tenants(kb, sql):
    for _ in range(2):
        for pin in (ACME, GLOBEX):
            async with kb.pinned(pin) as view:  # which must not close what the others use
                assert keys(await view.search("refunds")) == [pin["tenant"]]
    assert (kb.cache.hits, kb.stats()["embeddings"]["size"]) == (2, 1)
    sql.execute("""UPDATE kb_entity SET attributes = '{"tenant": "globex"}' WHERE key = 'acme'""")
    assert keys(await kb.pinned(ACME).search("refunds", strict=True)) == []
    assert sorted(keys(await kb.pinned(GLOBEX).search("refunds"))) == ["acme", "globex"]


async def test_all_that_is_not_filtered_is_closed(kb, sql):
    acme = kb.pinned(ACME)
    filtered = {
        "search",
        "read",
        "list_documents",
        "list_attributes",
        "semantic_cache",
        "pinned",
        "close",
        "listener",
    }
    arguments = {"stats": [], "is_blocked": [1]}

    async def use(name):
        result = getattr(acme, name)(*arguments.get(name, ["acme"]))
        return await result if inspect.isawaitable(result) else result

    for name in {name for name in dir(acme) if not name.startswith("_")} - filtered:
        with pytest.raises(PgfreshError, match="A pinned view can only"):
            await use(name)
    for user in (KnowledgeGraph, Collector):
        with pytest.raises(PgfreshError, match="A pinned view can only"):
            user(acme)
    assert sql.execute("SELECT count(*) FROM kb_entity WHERE status = 'published'").fetchone() == (3,)


@pytest.mark.parametrize("filters", [None, {}, "acme", {"tenant": None}, {"tenant": object()}])
def test_a_pin_that_says_nothing_is_refused(filters):
    with pytest.raises(PgfreshError, match=r"pin|filters"):
        KnowledgeBase(Settings(database_url="dbname=unused")).pinned(filters)


async def test_nothing_tells_of_another_callers_query(make_kb):
    records = []
    kb = make_kb(retrieval_semantic_search=True, retrieval_semantic_threshold=0.5, recorder=records.append)
    await kb.search("What about refunds?", filters=ACME | {"team": "sales"})
    await kb.pinned({"team": "sales"}).search("What about refunds?", filters=ACME)
    own = await kb.pinned(ACME).search("what about refunds", filters={"team": "sales"})
    await kb.pinned(ACME).search("What about refunds?", filters={"team": "sales"})
    assert [record.layer for record in records] == ["database"] * 3 + ["semantic"]
    assert "similar" not in trace(own)


async def test_a_conversation_does_not_tell_that_another_tenant_has_the_same_text(kb, sql):
    add(sql, "copy", "Refunds take five days.", tenant="globex")
    conversation = Conversation()
    await kb.pinned(ACME).search("five", conversation=conversation)
    assert keys(await kb.pinned(GLOBEX).search("five", conversation=conversation)) == ["copy"]
    assert (await kb.pinned(ACME).search("five", conversation=conversation)).already_seen


async def answer(cache, view, question="How long do refunds take?"):
    async def load():
        return keys(await view.search(question))

    return await cache.get_or_load(question, load)


async def test_each_pin_has_semantic_caches_of_its_own(kb):
    assert len(await answer(kb.semantic_cache("answers"), kb)) == 3
    for question in ("How long do refunds take?", "how long do refunds take"):
        for pin in (ACME, GLOBEX):
            view = kb.pinned(pin)
            assert await answer(view.semantic_cache("answers"), view, question) == [pin["tenant"]]
    assert kb.stats()["semantic"]["hits"] == 2


async def test_a_semantic_cache_stores_nothing_from_a_narrower_view(kb):
    for owner in (kb, kb.pinned({"team": "sales"})):
        for pin in (ACME, GLOBEX):
            assert await answer(owner.semantic_cache("answers"), owner.pinned(pin)) == [pin["tenant"]]
    assert kb.stats()["semantic"]["size"] == 0


@pytest.mark.parametrize("through", ["search", "semantic cache"])
@pytest.mark.parametrize("varies", [False, True])
async def test_a_cached_function_stores_a_pinned_result_only_with_vary(kb, caplog, through, varies):
    tenant = ContextVar("tenant")

    async def look_up():
        view = kb.pinned({"tenant": tenant.get()})
        if through == "search":
            return keys(await view.search("refunds"))
        return await answer(view.semantic_cache("answers"), view)

    async def ask(name, function):
        tenant.set(name)
        return await function()

    look_up.__qualname__ += through  # a warning is given once for a name
    function = cached(kb.listener, "kb_entity", vary=tenant.get if varies else None)(look_up)
    for called in (look_up, function, function):  # the first makes the inner lookups hits
        assert await asyncio.gather(ask("acme", called), ask("globex", called)) == [["acme"], ["globex"]]
    assert function.stats()["hits"] == 2 * varies
    assert ("it uses a pinned view" in caplog.text) != varies


async def test_a_service_can_be_pinned(kb_dsn):
    engine = create_async_engine(kb_dsn.replace("postgresql:", "postgresql+asyncpg:"), poolclass=NullPool)
    async with AsyncSession(engine) as session:
        service = RetrievalService.from_settings(session, Settings(retrieval_embedding_model="none"))
        acme = service.pinned(ACME)
        assert keys(await acme.search("refunds", filters={"tenant": ["acme", "globex"]})) == ["acme"]
        assert len(keys(await service.search("refunds"))) == 3
        with pytest.raises(PgfreshError, match="pinned"):
            acme.cache.clear()
