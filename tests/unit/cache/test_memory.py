"""`max_bytes`, and the freeing of entries that can never be served again."""

import gc
import weakref

import pytest

from db_triggers.listener import chores
from pgfresh import cached, invalidate_cache
from tests.support.shop import is_hit, logged
from tests.support.waiting import wait_until

MB = 10**6


@pytest.fixture
def blob(listener):
    return cached(listener, "products", max_bytes=5 * MB)(lambda name, size=2 * MB: bytes(size))


def sweep(listener):
    list(chores.steps(listener.feed.freshness))


def test_the_least_recently_used_make_room(blob):
    assert [is_hit(blob, name) for name in "abacab"] == [False, False, True, False, True, False]
    stats = blob.stats()
    assert (stats["size"], stats["evictions"], stats["bytes"]) == (2, 2, pytest.approx(4 * MB, rel=0.01))
    blob.clear()
    assert blob.stats()["bytes"] == 0


def test_a_replaced_entry_is_counted_once_and_with_its_key(blob):
    for _ in range(3):
        blob("k" * MB)
        invalidate_cache()
    assert blob.stats()["bytes"] == pytest.approx(3 * MB, rel=0.01)


def test_a_result_past_the_bound_is_returned_and_pushes_nothing_out(blob, caplog):
    blob("a")
    assert [len(blob("b", 6 * MB)) for _ in range(2)] == [6 * MB, 6 * MB]
    assert (is_hit(blob, "a"), blob.stats()["size"]) == (True, 1)
    [warning] = logged(caplog)
    assert "max_bytes" in warning


def test_a_sweep_frees_what_is_outdated_and_nothing_else(listener, blob):
    freshness = listener.feed.freshness
    blob("old")
    invalidate_cache()
    blob("new")
    lease, freshness.lease = freshness.lease, 0  # as during a slow heartbeat
    sweep(listener)
    freshness.lease = lease
    assert (blob.stats()["bytes"], is_hit(blob, "new")) == (pytest.approx(2 * MB, rel=0.01), True)


def test_a_sweep_frees_what_has_expired(listener):
    brief = cached(listener, "products", ttl=0.01)(lambda: bytes(MB))
    brief()
    wait_until(lambda: sweep(listener) or brief.stats()["bytes"] == 0)


def test_sweeping_keeps_no_cache_alive(listener):
    function = cached(listener, "products", copy=False)(lambda: {1})
    result = weakref.ref(function())
    del function
    gc.collect()
    assert result() is None
