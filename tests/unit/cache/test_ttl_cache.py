"""The store: least recently used first, a fixed lifetime, and exact counters."""

import tracemalloc
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given
from hypothesis import strategies as st

from pgfresh.core.store import Store
from tests.support.simulation import Clock

# Keys that cannot be ordered, as the heap must never need to.
keys = st.sampled_from([0, "a", None, (1,), ("a",)])
operations = st.tuples(st.sampled_from(4 * ["get", "set"] + ["wait", "clear"]), keys)


@given(st.integers(1, 4), st.lists(operations, min_size=30, max_size=60))
def test_it_agrees_with_an_ordered_dict(size, script):
    clock, model = Clock(), OrderedDict()
    cache = Store(max_entries=size, ttl=2, clock=clock)
    hits = misses = evictions = 0
    for value, (operation, key) in enumerate(script):
        if operation == "get":
            expected, expires = model.pop(key, (None, 0))
            if clock.now < expires:
                model[key] = expected, expires
            hits, misses = hits + (key in model), misses + (key not in model)
            assert cache.get(key) == (expected if key in model else None)
        elif operation == "set":
            cache.set(key, value)
            model.pop(key, None)
            model[key] = value, clock.now + 2
            if len(model) > size:
                model.popitem(last=False)
                evictions += 1
        elif operation == "wait":
            clock.now += 1
        else:
            cache.clear()
            model.clear()
        assert (cache.hits, cache.misses, cache.evictions) == (hits, misses, evictions)
        assert cache.stats()["size"] == len(model)


def test_reading_does_not_prolong_an_entry():
    clock = Clock()
    cache = Store(max_entries=1, ttl=60, clock=clock)
    cache.set("key", "value")
    clock.now = 59.9
    assert cache.get("key") == "value"
    clock.now = 60
    assert cache.get("key") is None
    assert cache.stats() == {
        "hits": 1,
        "misses": 1,
        "evictions": 0,
        "bypasses": 0,
        "size": 0,
        "max_entries": 1,
    }


def test_threads_lose_no_count_and_keep_it_bounded(eager_threads):
    cache = Store(max_entries=8, ttl=600)

    def work(worker):
        found = 0
        for turn in range(3000):
            key = (turn * worker) % 13
            if (value := cache.get(key)) is None:
                cache.set(key, str(key))
            else:
                found += 1
                assert value == str(key)
        return found

    with ThreadPoolExecutor(4) as pool:
        found = sum(pool.map(work, range(4)))
    assert (cache.hits, cache.misses, cache.stats()["size"]) == (found, 12000 - found, 8)


def test_replacing_one_key_leaves_nothing_behind():
    cache = Store(max_entries=100, ttl=600)
    tracemalloc.start()
    try:
        for _ in range(10_000):
            cache.set("key", None)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 100_000  # a trace of each would take ten times that
