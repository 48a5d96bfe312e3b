"""A short chaos run, and proof that its check can fail."""

import pytest

from benchmarks import chaos
from benchmarks.chaos_faults import FAULTS, lag_the_standby, promote_the_standby
from benchmarks.chaos_history import UNCOMMITTED, Event, Kind, Route, check

BOUND = 0.3


def test_no_fault_breaks_the_promise(own_server):
    found, struck = chaos.run(
        own_server, processes=4, reads=10_000, faults=len(FAULTS), bound=BOUND, seed=1, cache="pgfresh"
    )

    assert found.worst_staleness <= BOUND
    assert (found.stale_strict, found.uncommitted_served, found.own_writes_missed) == (0, 0, 0)
    assert len(struck) == len(FAULTS)
    assert found.wakings
    # A cache that never hit would keep the promise too.
    assert all(found.hits[kind] for kind in (Kind.PLAIN, Kind.SCOPED, Kind.STRICT))
    assert all(found.hits[route, "logged"] for route in Route)


def histories(server, cache):
    """Of two processes with attached engines, one of them behind PgBouncer."""
    return chaos.run(server, processes=2, reads=2_000, faults=0, bound=1, seed=1, cache=cache)[0]


def test_no_history_tells_an_attached_engine_from_the_database(own_server):
    found = histories(own_server, "queries")

    assert (found.stale_strict, found.uncommitted_served, found.own_writes_missed) == (0, 0, 0)
    assert not found.violations
    assert found.hits[Route.DIRECT, "logged"] > 100 < found.hits[Route.POOLER, "logged"]


def test_without_its_catch_ups_one_does(own_server):
    assert histories(own_server, "queries-not-strict").stale_strict


def on_the_standby(server, cache, *faults):
    options = {"faults": len(faults), "among": faults, "routes": [Route.STANDBY], "bound": 0.5, "seed": 1}
    return chaos.run(server, processes=1, reads=2_000, cache=cache, **options)[0]


def test_none_tells_it_from_a_standby_that_lags_and_is_promoted(own_server):
    found = on_the_standby(own_server, "queries", lag_the_standby, promote_the_standby)

    assert (found.stale_strict, found.violations.total()) == (0, 0)
    assert found.hits[Route.STANDBY, "logged"] > 100


def test_a_cache_that_ignores_the_lag_is_caught(own_server):
    assert on_the_standby(own_server, "queries-ignoring-lag", *2 * [lag_the_standby]).stale_strict


def test_a_cache_with_only_a_ttl_is_caught(own_server):
    found, _ = chaos.run(
        own_server, processes=1, reads=30_000, faults=2, bound=BOUND, seed=1, cache="ttl-only"
    )

    assert found.past_the_bound > 0


COMMITS = [Event(Kind.COMMIT, 7, version, at) for version, at in [(1, 10.0), (2, 21.0), (3, 20.0)]]


@pytest.mark.parametrize(
    ("key", "version", "at", "staleness"),
    [
        pytest.param(7, 0, 9.0, 0, id="called before the commit returned"),
        pytest.param(7, 0, 25.0, 15, id="counted from the first commit that outdated it"),
        pytest.param(7, 1, 20.5, 0.5, id="commits noted out of order"),
        pytest.param(7, 3, 99.0, 0, id="the latest version"),
        pytest.param(8, 0, 99.0, 0, id="a key never written"),
    ],
)
def test_staleness_is_measured_from_the_outdating_commit(key, version, at, staleness):
    found = check(COMMITS, [Event(Kind.STRICT, key, version, at)], bound=1)

    assert found.worst_staleness == staleness
    assert (found.past_the_bound, found.stale_strict) == (staleness > 1, staleness > 0)


def test_uncommitted_data_is_for_its_own_transaction_alone():
    reads = [(Kind.OWN_WRITE, UNCOMMITTED), (Kind.OWN_WRITE, 3), (Kind.PLAIN, UNCOMMITTED)]
    found = check([], [Event(kind, 7, version, 30.0) for kind, version in reads], bound=1)

    assert (found.own_writes_missed, found.uncommitted_served) == (1, 1)


def test_of_what_a_standby_gives_only_hits_must_be_fresh():
    reads = [Event(Kind.PLAIN, 7, 0, 30.0, hit, Route.STANDBY) for hit in (False, True)]

    assert [check(COMMITS, [read], bound=1).past_the_bound for read in reads] == [0, 1]
