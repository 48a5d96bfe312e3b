"""No order of events breaks the promise, and each guard is needed for that."""

from contextlib import contextmanager
from dataclasses import replace

import pytest
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

from db_triggers.freshness import tables, waiting
from db_triggers.freshness.generations import UNCHECKED, Freshness, tick
from db_triggers.freshness.rounds import Rounds
from db_triggers.names import TableName
from pgfresh.connections.guard import Guard
from pgfresh.connections.usage import Usage
from pgfresh.core import hit
from pgfresh.core.loads import Load
from pgfresh.core.memo import Memo
from pgfresh.core.stamp import Stamp, _Several
from tests.support.machine import Promise, around, walk
from tests.support.world import BrokenPromiseError

SEEDS = range(500)


@pytest.fixture(autouse=True)
def few_scopes(monkeypatch):
    monkeypatch.setattr(tables, "MAX_SCOPES", 1)


def test_no_order_of_events_breaks_the_promise():
    run_state_machine_as_test(Promise, settings=settings(max_examples=100, stateful_step_count=40))


def test_nor_do_the_walks_that_find_each_missing_guard():
    walk(Promise, SEEDS)


@around(Load, "stamp")
def stamp_after_the_load(stamp, load):
    load.dependencies = {each: each.feed.freshness.generation for each in load.dependencies}
    return stamp(load)


@around(Freshness, "judged")
def trust_any_verdict(judged, freshness, table, verdict, fingerprint):
    judged(freshness, table, verdict if verdict is UNCHECKED else replace(verdict, problem=None), fingerprint)


@around(Load, "read")
def trust_added_tables(read, load, table, pins):
    spoiled = [(outer, outer.spoiled) for outer in load.lineage()]
    read(load, table, pins)
    if isinstance(table, TableName):
        for outer, was in spoiled:
            outer.spoiled = was


@around(Load, "read")
def stamp_a_table_when_it_is_added(read, load, table, pins):
    vars(load)["_generation"] = load.feed.freshness.generation
    read(load, table, pins)


@around(Load, "depend_on")
def keep_dependencies_to_itself(depend_on, load, read, **options):
    parent, load.parent = load.parent, None
    depend_on(load, read, **options)
    load.parent = parent


@around(Freshness, "suspects")
def ignore_the_fingerprint(suspects, freshness, fingerprints):
    return suspects(freshness, {t: f for t, f in fingerprints.items() if t.verdict is UNCHECKED})


@around(Freshness, "connected")
def keep_verdicts_over_a_gap(connected, freshness, server):
    freshness.server, freshness.outage = server, None


@around(Freshness, "_bump")
def forget_scopes_silently(bump, freshness, table, scope, **how):
    flushed_at = table.flushed_at
    bump(freshness, table, scope, **how)
    if scope is not None:
        table.flushed_at = flushed_at


def heed_only_one_listener(name, *, best):
    return _Several, name, property(lambda several: best(getattr(each, name) for each in several._each))  # noqa: SLF001


def rule_without(clause):
    assert clause in hit.RULE
    return hit, "RULE", hit.RULE.replace(clause, "")


@around(Memo, "_serve")
def leave_other_listeners_behind(serve, memo, entry, call, load):
    for feed in entry.stamp.generations.keys() - {memo.feed} if entry else ():
        feed.freshness.caught_up_to(tick())
    return serve(memo, entry, call, load)


@around(Stamp, "renew")
def renew_regardless(_, stamp):
    stamp.generations = {feed: feed.freshness.generation for feed in stamp.generations}
    return True


@around(Rounds, "round")
@contextmanager
def share_a_round_already_sent(round_, rounds):
    yield
    with round_(rounds):
        pass


async def claim_to_have_caught_up(feed, _):
    feed.freshness.caught_up_to(tick())


async def keep_the_key(guard, key, tables):
    guard.key = key
    return key


async def approve_anything(guard, load):
    return guard.key


WITHOUT = {
    "generation read first": stamp_after_the_load,
    "taking only loads that stand, or began later": (Load, "may_take", lambda *_: True),
    "notifications": (Freshness, "changed", lambda *_: None),
    "remembering forgotten scopes": forget_scopes_silently,
    "lease": rule_without("and _pg_now < _pg_heard.lease"),
    "lease of an entry's other listeners": heed_only_one_listener("lease", best=max),
    "generation": renew_regardless,
    "lease from the time of sending": (Freshness, "renew", lambda f, _: setattr(f, "lease", f.clock() + 1)),
    "flush after a gap": [(Freshness, "flush", lambda _: None), keep_verdicts_over_a_gap],
    "fingerprint": ignore_the_fingerprint,
    "verdict": trust_any_verdict,
    "checking the triggers of an added table": trust_added_tables,
    "an added table's generation, from the start of the load": stamp_a_table_when_it_is_added,
    "catch-up": (waiting, "catch_up", claim_to_have_caught_up),
    "catch-up sent after the call": share_a_round_already_sent,
    "catch-up with an entry's other listeners": leave_other_listeners_behind,
    "catch-up in a unit": (hit.Context, "due", lambda *_: 0),
    "generations of an entry's other listeners": heed_only_one_listener("generation", best=max),
    "passing dependencies up": keep_dependencies_to_itself,
    "passing a bypass up": (Load, "spoil", lambda load: setattr(load, "spoiled", True)),
    "passing a hit up": (Load, "took", lambda *_: None),
    "connection judged before a hit": [
        (Guard, "complete", keep_the_key),
        (Usage, "quick_key", lambda _, key, __: key),
    ],
    "connection judged after a load": (Guard, "approve", approve_anything),
}


@pytest.mark.parametrize("guard", WITHOUT)
def test_without_any_one_guard_the_promise_breaks(monkeypatch, guard):
    patches = WITHOUT[guard]
    for patch in patches if isinstance(patches, list) else [patches]:
        monkeypatch.setattr(*patch)
    with pytest.raises(BrokenPromiseError):
        walk(Promise, SEEDS)
