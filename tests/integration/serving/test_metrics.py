"""The collector, in a library user's own registry."""

import math

import pytest
from prometheus_client import CollectorRegistry, generate_latest

from db_triggers.errors import InputError
from pgfresh import Listener, cached
from retrieval.metrics import Collector
from tests.integration.serving.service import samples
from tests.support.knowledge import add
from tests.support.shop import reader, stock


def scraper(*arguments):
    registry = CollectorRegistry(auto_describe=True)
    registry.register(Collector(*arguments))
    return lambda: samples(generate_latest(registry).decode())


async def test_a_knowledge_base_reports_each_layer(make_kb, sql):
    add(sql, "leave", "Parental leave lasts sixteen weeks.")
    kb = make_kb(retrieval_cache_max_entries=1, retrieval_max_staleness_seconds=10)
    scrape = scraper(kb)
    assert scrape()["pgfresh_lease_age_seconds",] == math.inf
    for query in ("leave", "leave", "leave", "parental", "leave"):
        await kb.search(query)
    found = scrape()
    counts = [found[f"pgfresh_cache_{name}_total", "results"] for name in ("hits", "misses", "evictions")]
    assert counts == [2, 3, 2]
    assert found["pgfresh_cache_hits_total", "embeddings"] == 1
    assert found["pgfresh_lease_age_seconds",] < 10


def test_a_listener_reports_its_functions(dsn, db):
    stock(db)
    with Listener(dsn, max_staleness=10) as listener:
        skip = iter([False, False, True])
        price = reader(listener, db, bypass=lambda: next(skip))
        scrape, layer = scraper(listener, price), price.__qualname__
        assert [price(), price(), price()] == [10] * 3
        before = scrape()
        assert before["pgfresh_cache_hits_total", layer] == 1
        assert before["pgfresh_cache_bypasses_total", layer, "requested"] == 1
        assert before["pgfresh_cache_bypasses_total", layer, "listener"] == 0
        assert before["pgfresh_caching", "products"] == 1
        db.execute("UPDATE products SET price = 11")
        listener.catch_up()
        assert scrape()["pgfresh_invalidations_total",] == before["pgfresh_invalidations_total",] + 1
    assert scrape()["pgfresh_caching", "products"] == 0


def test_wrong_arguments_are_explained(dsn):
    listener = Listener(dsn)
    with pytest.raises(InputError, match="KnowledgeBase or a Listener"):
        Collector(len)
    with pytest.raises(InputError, match="is not one"):
        Collector(listener, len)
    with pytest.raises(InputError, match="Two layers"):
        Collector(listener, *(cached(listener, "products")(lambda: 1) for _ in range(2)))
