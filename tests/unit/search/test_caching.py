import asyncio
import dataclasses

import pytest

from retrieval import Weights, invalidate_cache
from retrieval.search.search_key import CacheKey, hash_rule_boost
from tests.support.knowledge import keys
from tests.support.models import HashingEmbedder, KeywordReranker


async def test_a_repeat_calls_neither_the_database_nor_the_model(make_service, database, cache):
    model = HashingEmbedder()
    service = make_service(embedding=model)
    first = await service.search("wool coat")
    calls = database.calls

    assert await service.search("wool coat") is first
    assert await make_service(embedding=model).search("  wool\tcoat ") is first
    assert (database.calls, model.texts) == (calls, ["wool coat"])
    assert (cache.hits, cache.misses) == (2, 1)


@pytest.mark.parametrize(
    ("service", "arguments"),
    [
        ({}, {"query_text": "silk"}),
        ({}, {"body_shape": "pear"}),
        ({}, {"occasion": "pear"}),
        ({}, {"entity_types": ["coat"]}),
        ({}, {"entity_types": []}),
        ({}, {"filters": {"size": 1}}),
        ({}, {"rule_boost": {1: 0.1}}),
        ({}, {"top_k": 1}),
        ({}, {"offset": 1}),
        ({}, {"min_score": 0.1}),
        ({}, {"filters": {"size": {"gte": 1}}}),
        ({"top_k": 2}, {}),
        ({"weights": Weights(0.5, 0.5)}, {}),
        ({"embedding": HashingEmbedder()}, {}),
        ({"reranker": KeywordReranker("red")}, {}),
    ],
    ids=lambda changes: "".join(changes),
)
async def test_each_input_changes_the_key(make_service, cache, service, arguments):
    await make_service().search("wool")
    await make_service(**service).search(**{"query_text": "wool"} | arguments)
    assert (cache.hits, cache.stats()["size"]) == (0, 2)


async def test_values_that_python_takes_as_equal_are_different_filters(make_service, cache):
    for value in (1, True, "1"):
        await make_service().search("wool", filters={"size": value})
    assert cache.hits == 0


async def test_the_order_of_types_filters_and_boosts_does_not_matter(make_service, cache):
    service = make_service()
    await service.search(
        "wool", entity_types=["a", "b"], filters={"x": [1, 2], "y": 3}, rule_boost={1: 1, 2: 2}
    )
    await service.search(
        "wool", entity_types={"b", "a"}, filters={"y": 3, "x": (2, 1)}, rule_boost={"2": 2, 1: 1.0}
    )
    assert cache.hits == 1


def test_every_field_of_a_key_takes_part_in_equality():
    key = CacheKey(1, "coat", None, None, ["b", "a"], hash_rule_boost({1: 0.5, 2: 0.1}), 5)
    assert {key} == {CacheKey(1, "coat", None, None, ("a", "b"), hash_rule_boost({2: 0.1, 1: 0.5}), 5)}
    for field in dataclasses.fields(key):
        assert dataclasses.replace(key, **{field.name: "other"}) != key


async def test_an_entry_expires_after_its_ttl_however_often_it_is_hit(make_service, cache, clock):
    service = make_service()
    for clock.now in (0, 30, 59.9, 60):
        await service.search("wool")
    assert (cache.hits, cache.misses, cache.evictions) == (2, 2, 0)


async def test_the_least_recently_used_search_is_evicted(make_service, cache):
    service = make_service()
    for query in ("wool", "silk", "wool", "linen", "wool", "silk"):
        await service.search(query)
    assert (cache.hits, cache.misses, cache.evictions) == (2, 4, 2)


async def test_finding_nothing_is_never_cached_and_is_a_gap_every_time(make_service, database, cache):
    service = make_service()
    outcomes = [
        await service.search("tweed"),
        *await asyncio.gather(*(make_service().search("tweed") for _ in "ab")),
    ]
    assert [(o.found, o.evidence, o.context) for o in outcomes] == [(False, (), "")] * 3
    assert (database.gaps, cache.stats()["size"]) == ({"tweed": 3}, 0)


async def test_invalidate_cache_outdates_every_result(make_service, database):
    service = make_service()
    await service.search("wool")
    database.texts.append("grey wool scarf")
    assert keys(await service.search("wool")) == ["doc0"]
    invalidate_cache()
    assert keys(await service.search("wool")) == ["doc0", "doc3"]


async def test_without_a_cache_every_search_reads_and_gives_the_same(make_service, database):
    uncached = make_service(cache=None)
    first = await uncached.search("wool")
    calls = database.calls
    assert await uncached.search("wool") == first
    assert database.calls == 2 * calls
    assert await make_service().search("wool") == first


async def test_a_failing_model_degrades_the_search_which_is_not_cached(make_service, cache):
    model = HashingEmbedder()
    model.error = RuntimeError("out of memory")
    service = make_service(embedding=model)
    outcome = await service.search("wool")
    assert (outcome.degraded, keys(outcome), cache.stats()["size"]) == (True, ["doc0"], 0)

    model.error = None
    assert not (await service.search("wool")).degraded
    assert not (await make_service(embedding=None).search("wool")).degraded


async def test_an_outcome_is_immutable_all_the_way_down(make_service):
    outcome = await make_service().search("wool")
    assert {outcome: "hashable"}[outcome] == "hashable"
    for part, field in ((outcome, "found"), (outcome.evidence[0], "score"), (outcome.trace[0], "stage")):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(part, field, None)


async def test_the_recorder_gets_every_search_and_cannot_fail_one(make_service, caplog):
    records = []

    async def recorder(record):
        records.append(record)
        raise OSError("the collector is away")

    service = make_service(recorder=recorder)
    outcomes = [await service.search(query) for query in ("wool", "wool", "tweed")]
    assert [(r.query_text, r.layer) for r in records] == [
        ("wool", "database"),
        ("wool", "cache"),
        ("tweed", "database"),
    ]
    assert [r.outcome for r in records] == outcomes
    assert all(r.seconds > 0 for r in records)
    assert "the collector is away" in caplog.text
