"""A knowledge base whose event loop ends, whose link freezes, or whose server ends idle transactions."""

import asyncio
import time

import pytest

from pgfresh import UnavailableError
from retrieval import Document, KnowledgeBase, Settings
from tests.support.knowledge import add, keys
from tests.support.models import HashingEmbedder
from tests.support.proxy import Proxy


def test_each_call_may_have_an_event_loop_of_its_own(kb_dsn, sql):
    add(sql, "coat", "wool coat")
    kb = KnowledgeBase(Settings(database_url=kb_dsn, retrieval_embedding_model="none"))
    try:
        assert [keys(asyncio.run(kb.search(query))) for query in ("wool", "coat")] == [["coat"]] * 2
    finally:
        asyncio.run(kb.close())


@pytest.fixture
def proxy(kb_dsn):
    with Proxy(kb_dsn) as running:
        yield running


async def test_a_search_on_a_frozen_link_times_out_and_the_next_one_works(proxy, make_kb, sql):
    add(sql, "coat", "wool coat")
    kb = make_kb(database_url=proxy.url, retrieval_search_timeout_seconds=1.5)
    await kb.search("wool")
    proxy.freeze()
    with pytest.raises(UnavailableError, match=r"did not answer within 1\.5 s"):
        await asyncio.wait_for(kb.search("coat"), 20)
    proxy.thaw()
    assert keys(await kb.search("coat")) == ["coat"]


async def test_a_model_may_take_longer_than_a_transaction_may_idle(make_kb, sql):
    class Slow(HashingEmbedder):
        def embed(self, texts):
            time.sleep(0.8)
            return super().embed(texts)

    sql.execute(f"ALTER DATABASE {sql.info.dbname} SET idle_in_transaction_session_timeout = 600")
    kb = make_kb(embedding=Slow())
    report = await kb.ingest(Document("coat", "", "wool coat"), publish=True)
    assert (report.ok, report.embedded) == (True, 1)
    assert "similarity of meaning" in (await kb.search("wool")).context
