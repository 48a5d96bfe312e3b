"""An application written against release 0.1, for the database in database.sql. Never edit it.

It must pass under that release, and under every later one. It takes the database from DATABASE_URL.
"""

import asyncio
import os
import pickle
import sys

import psycopg
import retrieval.cache
from alembic.migration import MigrationContext
from alembic.operations import Operations
from prometheus_client import CollectorRegistry
from retrieval.cache import cached
from sqlalchemy import MetaData, create_engine
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

import db_triggers
from db_triggers import Listener, ListenerStatus, TableStatus, Watch, install_sql, uninstall_sql
from db_triggers.alembic import declare
from retrieval import (
    CacheKey,
    Conversation,
    Document,
    Embedder,
    Evidence,
    IngestReport,
    KnowledgeBase,
    LanguageModel,
    LocalEmbedder,
    PgfreshError,
    Reranker,
    RetrievalService,
    SearchOutcome,
    SearchRecord,
    Settings,
    TtlCache,
    Weights,
    invalidate_cache,
)
from retrieval.graph import Answer, GraphReport, KnowledgeGraph, Plan
from retrieval.metrics import Collector

PRODUCTS = Watch("products", columns=["price"], scope="id")


class Topics(Embedder):
    name = "topics"

    def embed(self, texts):
        topics = (("coat", "jacket"), ("hat", "beret"), ("boot", "shoe"))
        return [[0.01 + any(word in text.lower() for word in topic) for topic in topics] for text in texts]


class Indifferent(Reranker):
    name = "indifferent"

    def score(self, query, passages):
        return [0.9] * len(passages)


class Brief(LanguageModel):
    name = "brief"

    def complete(self, system, user, *, max_tokens, temperature=0.0, json_schema=None):
        return "On looking after clothes."


def open_pickles(db):
    stored = {name: pickle.loads(value) for name, value in db.execute("SELECT name, value FROM pickles")}
    assert stored["watch"] == PRODUCTS
    assert install_sql(stored["watch"]) == install_sql(PRODUCTS)
    assert isinstance(stored["status"], TableStatus)
    assert isinstance(stored["error"], PgfreshError)
    assert stored["key"] == CacheKey(1, "wool", None, None, None, None, 5)
    assert stored["weights"] == Weights(0.5, 0.5)
    assert stored["document"] == Document("hats.md", "Hats", "A felt hat must dry slowly.")
    assert isinstance(stored["ingest report"], IngestReport)
    assert (stored["ingest report"].added, stored["ingest report"].ok) == (3, True)
    assert isinstance(stored["graph report"], GraphReport)
    assert isinstance(stored["record"], SearchRecord)
    assert isinstance(stored["record"].outcome, SearchOutcome)
    assert isinstance(stored["record"].outcome.evidence[0], Evidence)
    assert stored["record"].outcome.evidence[0].key == "coats.md"
    # These read every field, so they fail if one that was added later is missing from an old pickle.
    for value in stored.values():
        assert repr(pickle.loads(pickle.dumps(value)))
    assert isinstance(stored["answer"], Answer)
    assert isinstance(stored["answer"].plan, Plan)
    return stored


def cache_a_function(url, db):
    with Listener(url, max_staleness=30) as listener:

        @cached(listener, "products", ttl=600, max_entries=10, scope="id")
        def price(id):  # noqa: A002
            return db.execute("SELECT price FROM products WHERE id = %s", [id]).fetchone()[0]

        assert [price(1), price(1), price(2)] == [10, 10, 20]
        db.execute("UPDATE products SET price = 11 WHERE id = 1")
        listener.catch_up()
        assert [price(1), price(2)] == [11, 20]
        invalidate_cache()
        assert price(2) == 20
        assert (price.stats()["hits"], price.stats()["misses"]) == (2, 4)
        assert isinstance(listener.status(), ListenerStatus)
        assert listener.status().tables["products"].serving

        registry = CollectorRegistry()
        registry.register(Collector(listener, price))
        assert registry.get_sample_value("pgfresh_cache_hits_total", {"layer": price.__qualname__}) == 2


def manage_watches(url, db):
    def triggers():
        return db.execute("SELECT count(*) FROM pg_trigger WHERE tgrelid = 'products'::regclass").fetchone()[
            0
        ]

    db.execute(";".join(uninstall_sql(PRODUCTS)))
    assert not triggers()
    declare(MetaData(), PRODUCTS)
    engine = create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(url))
    with engine.begin() as connection:
        Operations(MigrationContext.configure(connection)).install_watch("products", scope="id")
    engine.dispose()
    assert triggers()


async def search(kb, records):
    outcome = await kb.search("jacket", filters={"season": "winter"}, top_k=1)  # found by its stored vector
    [evidence] = outcome.evidence
    assert (evidence.key, evidence.summary) == ("coats.md", "On looking after clothes.")
    assert evidence.content in outcome.context
    assert await kb.search("jacket", filters={"season": "winter"}, top_k=1) == outcome
    assert [record.layer for record in records] == ["database", "cache"]
    assert kb.stats()["results"]["hits"] == kb.cache.hits == 1

    conversation = Conversation()
    seen = [(await kb.search("felt hat", conversation=conversation)).already_seen for _ in range(2)]
    assert seen == [False, True]
    assert await kb.referrers("hats.md") == ["coats.md"]
    assert (await kb.derived("keywords", version=1).get_or_compute("Brush wool.", sys.exit)).value == ["wool"]

    assert not (await kb.search("boots")).found
    assert await kb.publish("boots.md") == 1
    assert (await kb.search("boots")).evidence[0].key == "boots.md"
    assert (await kb.ingest(Document("boots.md", "Boots", "Oil boots in May."), publish=True)).changed == 1
    assert "May" in (await kb.search("boots")).context


async def ask(kb, stored_answer):
    graph = KnowledgeGraph(kb)
    assert (await graph.ask("which fabric is a hat?")).values == ("felt",)  # "fabric" was taught
    assert await graph.ask(stored_answer.question) == stored_answer
    await graph.confirm(stored_answer)


async def search_on_a_session(url):
    engine = create_async_engine(url.replace("postgresql://", "postgresql+asyncpg://"))
    cache = TtlCache(max_entries=10, ttl_seconds=600)
    async with Listener(url, max_staleness=30) as listener, AsyncSession(engine) as session:
        service = RetrievalService(
            session, embedding=Topics(), weights=Weights(), top_k=1, cache=cache, listener=listener
        )
        for _ in range(2):
            assert (await service.search("beret")).evidence[0].key == "hats.md"
        assert cache.hits == 1
    await engine.dispose()


async def use_the_knowledge_base(url, stored):
    records = []
    settings = Settings(database_url=url, retrieval_max_staleness_seconds=30)
    async with KnowledgeBase(
        settings, embedding=Topics(), reranker=Indifferent(), language_model=Brief(), recorder=records.append
    ) as kb:
        await kb.listener.acatch_up()
        await search(kb, records)
        await ask(kb, stored["answer"])
    await search_on_a_session(url)


def main(url):
    assert db_triggers.PgfreshError is PgfreshError
    assert (retrieval.cache.CacheKey, retrieval.cache.TtlCache) == (CacheKey, TtlCache)
    assert retrieval.cache.invalidate_cache is invalidate_cache
    assert LocalEmbedder().name == "Xenova/all-MiniLM-L6-v2"
    with psycopg.connect(url, autocommit=True) as db:
        stored = open_pickles(db)
        cache_a_function(url, db)
        manage_watches(url, db)
    asyncio.run(use_the_knowledge_base(url, stored))
    print("Everything works.")


if __name__ == "__main__":
    main(os.environ["DATABASE_URL"])
